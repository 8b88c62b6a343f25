import { randomUUID } from "node:crypto";
import * as z from "zod/mini";
import { DroverError, type Problem, ValidationError } from "../../base/errors.js";
import { isPlainObject, sameJson } from "../../base/json.js";
import { check, fields } from "../../base/schema.js";
import type { Cluster } from "../../cluster/cluster.js";
import { type ApplyOptions, planWithWorld } from "../../cluster/operations/apply.js";
import { ApplyError, type Result } from "../../cluster/result.js";
import { expandFleet } from "../../model/expand.js";
import type { Fleet } from "../../model/fleet.js";
import { fleetSchema } from "../../model/fleet-schema.js";
import type { Vm } from "../../model/vm.js";
import { allowDataLossSchema, type LossPermission } from "../../plan/permission.js";
import { PLAN_FORMAT, type Plan } from "../../plan/plan.js";
import { silencesOf } from "../../plan/state/world.js";
import { type ClusterConfig, clusterConfigSchema } from "./config.js";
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
import { withCluster, withRuntime } from "./open.js";

/** What a fleet resource is given. */
export interface FleetInputs {
  cluster: ClusterConfig;
  /** Its name cannot change. */
  fleet: Fleet;
  /** The data that an update may destroy, as for `cluster.apply`. Deleting the resource needs no permission. */
  allowDataLoss?: boolean | (string | LossPermission)[];
  /** Whether deleting the resource also deletes the disks that are marked `keep`. */
  deleteKeptDisks?: boolean;
  /** For VMs that another stack has: `true` takes them outright, and `false` refuses. By default they share them. */
  takeOver?: boolean;
}

/** What a host saves of a fleet resource. */
export interface FleetState extends FleetInputs, ResourceState {
  /** By key. */
  vms: Record<string, Vm>;
  /** `false` after a create or update that failed part of the way. The next diff then has changes. */
  finished: boolean;
}

/** A create or update that failed part of the way. The host should save `state` and report the error. */
export class UnfinishedError extends ApplyError {
  override readonly name: string = "UnfinishedError";
  readonly state: FleetState;

  constructor(cause: ApplyError, state: FleetState) {
    super(cause.code, cause.message, cause.result, { cause, vm: cause.vm, host: cause.host, step: cause.step });
    this.state = state;
  }
}

const inputsSchema = fields({
  cluster: clusterConfigSchema,
  fleet: z.looseObject({}),
  allowDataLoss: z.optional(allowDataLossSchema),
  takeOver: z.optional(z.boolean()),
  deleteKeptDisks: z.optional(z.boolean()),
});

function checkInputs(inputs: unknown): Problem[] {
  const functions = checkForFunctions(inputs);
  if (functions.length > 0) return functions;
  const { fleet }: { fleet?: unknown } = Object(inputs);
  // Rules across VMs, such as that keys differ, have to wait until every value is known.
  const isKnown = findUnknowns(fleet).length === 0;
  const inFleet = isPlainObject(fleet) ? (isKnown ? expandFleet(fleet) : check(fleetSchema, fleet)).problems : [];
  const problems = inFleet.map(({ path, message }) => ({ path: path ? `fleet.${path}` : "fleet", message }));
  return certainProblems([...check(inputsSchema, inputs).problems, ...problems], findUnknowns(inputs));
}

const inputsOf = ({ cluster, fleet, allowDataLoss, deleteKeptDisks, takeOver }: FleetInputs): FleetInputs =>
  toJson({ cluster, fleet, allowDataLoss, deleteKeptDisks, takeOver });

const byKey = (vms: Vm[]): Record<string, Vm> => toJson(Object.fromEntries(vms.map((vm) => [vm.key, vm])));

// As a replacement, a new name would delete every VM, and no host can make that wait for allowDataLoss.
function assertSameFleet(state: FleetState, { fleet }: FleetInputs): void {
  assertReadable(state);
  if (findUnknowns(fleet.name ?? fleet).length > 0 || fleet.name === state.fleet.name) return;
  const message = `The VMs belong to "${state.fleet.name}". Restore that name, or declare a second resource for a new fleet.`;
  throw new ValidationError("The resource", [{ path: "fleet.name", message }]);
}

function passOnWarnings({ warnings, blocked }: Plan | Result, { warn }: ResourceContext): void {
  for (const warning of warnings) warn?.(warning);
  for (const { key, reason } of blocked) warn?.(`${key} is left as it is for now. ${reason}`);
}

function optionsFor(
  owner: string,
  { allowDataLoss = false, takeOver }: FleetInputs,
  context: ResourceContext,
): ApplyOptions {
  return { owner, stack: context.stack, takeOver, allowDataLoss, signal: context.signal };
}

async function destroy(state: FleetState, context: ResourceContext, dryRun: boolean): Promise<Result> {
  const { owner, deleteKeptDisks } = state;
  const options = { owner, deleteKeptDisks, dryRun, plan: context.plan, signal: context.signal };
  return withCluster(state.cluster, context, async (cluster) => {
    const result = await cluster.destroy(state.fleet.name, options);
    passOnWarnings(result, context);
    // A token that outlived its resource would keep the other stack from ever deleting the VM.
    const mayRemain = !dryRun && result.vms.length > 0;
    const [held] = mayRemain ? await cluster.vms({ fleet: state.fleet.name, owner, signal: context.signal }) : [];
    if (held)
      throw new DroverError("busy", `This stack could not let go of ${held.key}. Run it again.`, { vm: held.key });
    return result;
  });
}

async function apply(owner: string, inputs: FleetInputs, context: ResourceContext): Promise<FleetState> {
  const stateOf = ({ vms }: Result, finished: boolean): FleetState => ({
    ...inputsOf(inputs),
    version: STATE_FORMAT,
    owner,
    vms: byKey(vms),
    finished,
  });
  try {
    const options = { ...optionsFor(owner, inputs, context), plan: context.plan };
    const result = await withCluster(inputs.cluster, context, (cluster) => cluster.apply(inputs.fleet, options));
    passOnWarnings(result, context);
    // Failures within maxFailures do not reject, and still leave work for the next run.
    const failures = result.steps.filter(({ outcome }) => outcome !== "done");
    for (const { key, outcome, error } of failures) context.warn?.(`${key}: ${error?.message ?? outcome}`);
    return stateOf(result, failures.length === 0);
  } catch (error) {
    throw error instanceof ApplyError ? new UnfinishedError(error, stateOf(error.result, false)) : error;
  }
}

/** A store that is new at each run cannot name the VMs of a silent host, so the saved state does. */
async function observe(cluster: Cluster, state: FleetState, signal?: AbortSignal): Promise<Record<string, Vm>> {
  const seen = await cluster.vms({ fleet: state.fleet.name, owner: state.owner, signal });
  const ids = new Set(seen.map(({ id }) => id));
  const unseen = Object.values(state.vms).filter(({ id }) => !ids.has(id));
  const mayExist = unseen.length > 0 && (await cluster.hosts({ signal })).some((host) => host.state !== "up");
  return byKey(mayExist ? [...unseen.map((vm): Vm => ({ ...vm, state: "unknown" })), ...seen] : seen);
}

/** A whole fleet as one resource, so that its floors hold however many resources the host works on at once. */
export const fleetResource: Required<Lifecycle<FleetInputs, FleetState>> = {
  check: checkInputs,

  async diff(state, inputs, context = {}) {
    assertValid(checkInputs(inputs));
    if (state) assertSameFleet(state, inputs);
    const [unknown] = findUnknowns(inputs);
    if (unknown !== undefined) {
      context.warn?.(`The fleet's steps cannot be shown, because ${unknown} is not known yet. VMs may be restarted.`);
      return { changes: true, replaces: [] };
    }
    const options = optionsFor(state?.owner ?? context.owner ?? NEW_OWNER, inputs, context);
    const { plan, world } = await withRuntime(inputs.cluster, context, (it) =>
      planWithWorld(it, inputs.fleet, options),
    );
    for (const { host, reason } of silencesOf(world)) {
      context.warn?.(`${host === null ? "The platform" : `The host ${host}`} does not answer: ${reason}`);
    }
    passOnWarnings(plan, context);
    const isSettled = state?.finished === true && sameJson(inputsOf(state), inputsOf(inputs));
    return { changes: !isSettled || plan.steps.length > 0, replaces: [], plan };
  },

  async create(inputs, context = {}) {
    assertValid(checkInputs(inputs), findUnknowns(inputs));
    return apply(context.owner ?? randomUUID(), inputs, context);
  },

  // It is never gone: a missing VM shows in the diff, and the owner token still guards kept disks and silent hosts.
  async read(state, context = {}) {
    assertReadable(state);
    if (findUnknowns(state.cluster).length > 0) return state;
    const vms = await withCluster(state.cluster, context, (cluster) => observe(cluster, state, context.signal));
    return { ...state, vms };
  },

  async update(state, inputs, context = {}) {
    assertValid(checkInputs(inputs), findUnknowns(inputs));
    assertSameFleet(state, inputs);
    return apply(state.owner, inputs, context);
  },

  async planDelete(state, context = {}) {
    assertReadable(state);
    if (findUnknowns(state.cluster).length > 0) return undefined;
    const { steps, blocked, warnings } = await destroy(state, context, true);
    return { version: PLAN_FORMAT, steps: steps.map(({ outcome, ...step }) => step), blocked, warnings, rollouts: [] };
  },

  async delete(state, context = {}) {
    assertReadable(state);
    const { keptDisks } = await destroy(state, context, false);
    for (const { key, name, id } of keptDisks) context.warn?.(`The disk ${name} of ${key} was kept, as ${id}.`);
  },
};
