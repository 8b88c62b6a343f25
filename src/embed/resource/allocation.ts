import { randomUUID } from "node:crypto";
import * as z from "zod/mini";
import { DroverError, type Problem } from "../../base/errors.js";
import { sameJson } from "../../base/json.js";
import { check, fields } from "../../base/schema.js";
import { suggest } from "../../base/text.js";
import type { Registry } from "../../identity/index.js";
import { type RegistryConfig, registryConfigSchema } from "./config.js";
import { assertValid, certainProblems, checkForFunctions, findUnknowns } from "./inputs.js";
import {
  assertReadable,
  type Lifecycle,
  type ResourceContext,
  type ResourceState,
  STATE_FORMAT,
  toJson,
} from "./lifecycle.js";
import { withRegistry } from "./open.js";

/** What an allocation resource is given. */
export interface AllocationInputs {
  /** A cluster's configuration will do. Its drivers are not opened. */
  cluster: RegistryConfig;
  pool: string;
  /** Who has the value, among all that share the store. The same key gets the same value. */
  key: string;
}

/** What a host saves of an allocation resource. */
export interface AllocationState extends AllocationInputs, ResourceState {
  value: string;
}

const text = z.string().check(z.minLength(1));
const inputsSchema = fields({ cluster: registryConfigSchema, pool: text, key: text });

function checkInputs(inputs: unknown): Problem[] {
  const { value, problems } = check(inputsSchema, inputs);
  const pools = Object.keys(value?.cluster.pools ?? {});
  if (value && !pools.includes(value.pool)) {
    problems.push({ path: "pool", message: `The cluster has no such pool. ${suggest(value.pool, pools)}` });
  }
  return [...checkForFunctions(inputs), ...certainProblems(problems, findUnknowns(inputs))];
}

/** Runs `work` under the lock of one key, with the name under which that key's owner token is kept. */
function withKey<T>(
  { cluster, pool, key }: AllocationInputs,
  context: ResourceContext,
  work: (registry: Registry, name: string, call: { signal: AbortSignal }) => Promise<T>,
): Promise<T> {
  const name = `allocation-owner/${encodeURIComponent(pool)}/${key}`;
  return withRegistry(cluster, context, (registry) =>
    registry.withLock(name, ({ signal }) => work(registry, name, { signal }), { signal: context.signal }),
  );
}

/** Stamps the key with `owner`, and gives it `value` if there is one to keep, or else the pool's choice. */
function take(
  owner: string,
  inputs: AllocationInputs,
  context: ResourceContext,
  kept?: string,
): Promise<AllocationState> {
  assertValid(checkInputs(inputs), findUnknowns(inputs));
  const { cluster, pool, key } = inputs;
  return withKey(inputs, context, async (registry, name, call) => {
    if (kept !== undefined) await registry.reserve(pool, key, kept, call);
    const value = kept ?? (await registry.allocate(pool, key, call));
    await registry.forget(name, call);
    await registry.once(name, () => owner, call);
    return toJson({ cluster, pool, key, version: STATE_FORMAT, owner, value });
  });
}

const movedFields = (state: AllocationState, inputs: AllocationInputs): string[] =>
  (["pool", "key"] as const).filter((field) => state[field] !== inputs[field]);

/** One value from a pool, such as a VMID or an address for a VM that another provider makes. It never changes. */
export const allocationResource: Lifecycle<AllocationInputs, AllocationState> = {
  check: checkInputs,

  async diff(state, inputs, context = {}) {
    assertValid(checkInputs(inputs));
    if (!state) return { changes: true, replaces: [] };
    assertReadable(state);
    const replaces = movedFields(state, inputs);
    if (replaces.length > 0 || !sameJson(state.cluster, inputs.cluster)) return { changes: true, replaces };
    if (findUnknowns(inputs).length > 0) return { changes: true, replaces };
    const held = await withRegistry(inputs.cluster, context, (registry) =>
      registry.lookup(state.pool, state.key, { signal: context.signal }),
    );
    return { changes: held !== state.value, replaces };
  },

  create: async (inputs, context = {}) => take(randomUUID(), inputs, context),

  // Something uses the value, so a store that has lost it is to be corrected by the next update, not believed.
  async read(state) {
    assertReadable(state);
    return state;
  },

  async update(state, inputs, context = {}) {
    assertReadable(state);
    const [moved] = movedFields(state, inputs);
    if (moved) throw new DroverError("invalid-input", `An allocation's ${moved} cannot change. Replace the resource.`);
    return take(state.owner, inputs, context, state.value);
  },

  async delete(state, context = {}) {
    assertReadable(state);
    const { pool, key, owner, value } = state;
    await withKey(state, context, async (registry, name, call) => {
      if (((await registry.get(name, call)) ?? owner) !== owner) return;
      if ((await registry.lookup(pool, key, call)) === value) await registry.release(pool, key, call);
      await registry.forget(name, call);
    });
  },
};
