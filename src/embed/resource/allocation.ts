import { randomUUID } from "node:crypto";
import * as z from "zod/mini";
import type { CallOptions } from "../../base/call.js";
import { DroverError, type Problem } from "../../base/errors.js";
import { sameJson } from "../../base/json.js";
import { check, fields } from "../../base/schema.js";
import { suggest } from "../../base/text.js";
import type { Registry } from "../../identity/index.js";
import { claim, describeStacks, isOwnedBy, judgeSharing, letGo, type Ownership, ownersOf } from "../../model/owners.js";
import { type OwnerBook, ownerBook } from "./allocation-owners.js";
import { type ClusterConfig, type RegistryConfig, registryConfigSchema } from "./config.js";
import { valuesInUse } from "./in-use.js";
import { assertValid, certainProblems, checkForFunctions, findUnknowns } from "./inputs.js";
import {
  assertReadable,
  type Lifecycle,
  NEW_OWNER,
  type ResourceContext,
  type ResourceState,
  STATE_FORMAT,
  toJson,
} from "./lifecycle.js";
import { withRegistry } from "./open.js";

/** What an allocation resource is given. */
export interface AllocationInputs {
  /** With a whole cluster's configuration, a new value is one that none of its guests has. */
  cluster: RegistryConfig;
  pool: string;
  /** Who has the value, among all that share the store. The same key gets the same value. */
  key: string;
  /** For a key that another stack has: `true` takes it outright, and `false` refuses. By default they share it. */
  takeOver?: boolean;
}

/** What a host saves of an allocation resource. */
export interface AllocationState extends AllocationInputs, ResourceState {
  value: string;
}

interface Held {
  value: string | undefined;
  ownership: Ownership;
}

const text = z.string().check(z.minLength(1));
const inputsSchema = fields({
  cluster: registryConfigSchema,
  pool: text,
  key: text,
  takeOver: z.optional(z.boolean()),
});

function checkInputs(inputs: unknown): Problem[] {
  const { value, problems } = check(inputsSchema, inputs);
  const pools = Object.keys(value?.cluster.pools ?? {});
  if (value && !pools.includes(value.pool)) {
    problems.push({ path: "pool", message: `The cluster has no such pool. ${suggest(value.pool, pools)}` });
  }
  return [...checkForFunctions(inputs), ...certainProblems(problems, findUnknowns(inputs))];
}

/** Runs `work` under the lock of one key. */
function withKey<T>(
  { cluster, pool, key }: AllocationInputs,
  context: ResourceContext,
  work: (registry: Registry, owners: OwnerBook, call: CallOptions) => Promise<T>,
): Promise<T> {
  return withRegistry(cluster, context, (registry, store) => {
    const owners = ownerBook(registry, store, pool, key);
    return registry.withLock(owners.name, ({ signal }) => work(registry, owners, { signal }), {
      signal: context.signal,
    });
  });
}

const look = ({ cluster, pool, key }: AllocationInputs, { signal, ...context }: ResourceContext): Promise<Held> =>
  withRegistry(cluster, context, async (registry, store) => ({
    value: await registry.lookup(pool, key, { signal }),
    ownership: await ownerBook(registry, store, pool, key).read({ signal }),
  }));

function checkSharing(
  owner: string,
  { key, takeOver }: AllocationInputs,
  ownership: Ownership,
  { stack, warn }: ResourceContext,
): void {
  const sharing = judgeSharing(`The allocation "${key}"`, ownership, { owner, stack, takeOver });
  if (sharing?.isRefused) throw new DroverError("not-owned", sharing.message);
  if (sharing) warn?.(sharing.message);
}

/** Stamps the key with `owner`, and gives it `value` if there is one to keep, or else the pool's choice. */
async function take(
  owner: string,
  inputs: AllocationInputs,
  context: ResourceContext,
  kept?: string,
): Promise<AllocationState> {
  assertValid(checkInputs(inputs), findUnknowns(inputs));
  const { cluster, pool, key, takeOver } = inputs;
  const { drivers = [] }: Partial<ClusterConfig> = cluster;
  const mayClash = kept === undefined && drivers.length > 0 && (await look(inputs, context)).value === undefined;
  const avoid = mayClash ? await valuesInUse({ ...cluster, drivers }, pool, context) : undefined;
  return withKey(inputs, context, async (registry, owners, call) => {
    const ownership = await owners.read(call);
    checkSharing(owner, inputs, ownership, context);
    if (kept !== undefined) await registry.reserve(pool, key, kept, call);
    const value = kept ?? (await registry.allocate(pool, key, { ...call, avoid }));
    await owners.write(claim(ownership, { owner, stack: context.stack, takeOver }), call);
    return toJson({ cluster, pool, key, takeOver, version: STATE_FORMAT, owner, value });
  });
}

const movedFields = (state: AllocationState, inputs: AllocationInputs): string[] =>
  (["pool", "key"] as const).filter((field) => state[field] !== inputs[field]);

/** One value from a pool, such as a VMID or an address for a VM that another provider makes. It never changes. */
export const allocationResource: Lifecycle<AllocationInputs, AllocationState> = {
  check: checkInputs,

  async diff(state, inputs, context = {}) {
    assertValid(checkInputs(inputs));
    if (state) assertReadable(state);
    const replaces = state ? movedFields(state, inputs) : [];
    if (findUnknowns(inputs).length > 0) return { changes: true, replaces };
    const isSettled = state && replaces.length === 0 && sameJson(state.cluster, inputs.cluster);
    const held = await look(inputs, context).catch((error: unknown) => {
      // The same run may be about to make the store.
      if (isSettled) throw error;
    });
    const owner = state && replaces.length === 0 ? state.owner : NEW_OWNER;
    if (held) checkSharing(owner, inputs, held.ownership, context);
    return { changes: !isSettled || held?.value !== state.value || state.takeOver !== inputs.takeOver, replaces };
  },

  create: async (inputs, context = {}) => take(context.owner ?? randomUUID(), inputs, context),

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
    await withKey(state, context, async (registry, owners, call) => {
      const ownership = await owners.read(call);
      if (ownership.owner !== undefined && !isOwnedBy(ownership, owner)) return;
      const rest = letGo(ownership, owner);
      if (rest.owner !== undefined) {
        context.warn?.(`The value of "${key}" is not freed, because ${describeStacks(ownersOf(rest))} still has it.`);
      } else if ((await registry.lookup(pool, key, call)) === value) await registry.release(pool, key, call);
      await owners.write(rest, call);
    });
  },
};
