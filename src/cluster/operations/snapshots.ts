import { randomUUID } from "node:crypto";
import * as z from "zod/mini";
import type { CallOptions, WriteOptions } from "../../base/call.js";
import { mapLimited } from "../../base/concurrency.js";
import { DroverError, isDroverError } from "../../base/errors.js";
import { canonicalJson } from "../../base/json.js";
import { listed } from "../../base/text.js";
import type { FoundSnapshot, SnapshotIntent } from "../../drivers/capabilities.js";
import type { Fleet } from "../../model/fleet.js";
import { LIMITS } from "../../model/limits.js";
import { nameSelection } from "../../plan/fleet/restart.js";
import { tasksOf } from "../../plan/graph.js";
import { type Present, Roster } from "../../plan/hosts/roster.js";
import { type AllowDataLoss, allowDataLossSchema } from "../../plan/permission.js";
import { readRehearsal } from "../../plan/review.js";
import { assertAny, type Selected, selectMembers } from "../../plan/snapshots/select.js";
import {
  type Examined,
  isOutstanding,
  planSnapshots,
  type SnapshotRun,
  whyNotNow,
} from "../../plan/snapshots/snapshots.js";
import type { SnapshotStep, VmSnapshot } from "../../plan/snapshots/types.js";
import type { Census } from "../../plan/state/census.js";
import { noteRestart } from "../execute/restart-progress.js";
import { type Proposal, perform } from "../execute/run.js";
import { updateState } from "../execute/sync.js";
import { snapshotsOf } from "../execute/tasks/snapshot.js";
import { logged } from "../history/logged.js";
import { survey } from "../observe/world.js";
import type { Result, StepResult } from "../result.js";
import type { Runtime } from "../runtime.js";
import { type Session, withSession } from "../session.js";
import { checkOptions, type ReviewOptions, reviewShape, word } from "./call-options.js";
import { readFleet } from "./plan-fleet.js";

const READS_AT_ONCE = 16;

/** Which VMs a snapshot call is about. With neither `group` nor `keys`, the whole fleet. */
export interface SnapshotListOptions extends CallOptions {
  group?: string | undefined;
  keys?: readonly string[] | undefined;
}

/** The options of `snapshots.take`. */
export interface SnapshotOptions extends SnapshotListOptions, WriteOptions, ReviewOptions {
  name: string;
  dryRun?: boolean | undefined;
}

/** The options of `snapshots.restore` and `snapshots.delete`. */
export interface SnapshotLossOptions extends SnapshotOptions {
  /** A restore needs it for each disk that goes back, and a deletion for anything but the snapshot that it names. */
  allowDataLoss?: AllowDataLoss | undefined;
}

/** What a snapshot operation did. */
export interface SnapshotResult extends Result {
  steps: (SnapshotStep & StepResult)[];
  /** The snapshots of this name that the chosen VMs have now. */
  snapshots: VmSnapshot[];
}

/** Snapshots of VMs' disks. Given the declaration in place of the fleet's name, a restart runs its hooks and probe. */
export interface Snapshots {
  /**
   * Takes a snapshot of each VM. After a failure, the same call does only what is left.
   *
   * @example
   * ```ts
   * import type { Cluster, Fleet } from "drover";
   * declare const cluster: Cluster, fleet: Fleet;
   *
   * await cluster.snapshots.take(fleet, { name: "before-upgrade", group: "db" });
   * ```
   */
  take(fleet: Fleet | string, options: SnapshotOptions): Promise<SnapshotResult>;
  /** Each VM's snapshots, oldest first. It rejects with `blocked` if a VM cannot be seen. */
  list(fleet: Fleet | string, options?: SnapshotListOptions): Promise<VmSnapshot[]>;
  /**
   * Takes the VMs' disks back, under their groups' floors. They keep today's identity.
   *
   * @example
   * ```ts
   * import type { Cluster, Fleet } from "drover";
   * declare const cluster: Cluster, fleet: Fleet;
   *
   * await cluster.snapshots.restore(fleet, { name: "before-upgrade", keys: ["db"], allowDataLoss: ["db"] });
   * ```
   */
  restore(fleet: Fleet | string, options: SnapshotLossOptions): Promise<SnapshotResult>;
  /** Deletes the snapshot of this name from each VM that has one. */
  delete(fleet: Fleet | string, options: SnapshotLossOptions): Promise<SnapshotResult>;
}

const selectionShape = { group: z.optional(word), keys: z.optional(z.array(word)) };
const nameSchema = word.check(
  z.maxLength(LIMITS.nameLength),
  z.regex(/^[^\p{Cc}\p{Cs}]*$/u, { error: "Remove the control character." }),
);

const listOf = (session: Session, member: Present): Promise<FoundSnapshot[]> => {
  const snapshots = snapshotsOf(session, member);
  return session.read(member.driver, `the list of snapshots of ${member.key}`, (_, context) =>
    snapshots.list(member.guest, context),
  );
};

const publish = (key: string, { name, createdAt, consistency }: FoundSnapshot): VmSnapshot => ({
  key,
  name,
  createdAt,
  consistency,
});

async function list(runtime: Runtime, fleet: Fleet | string, options: SnapshotListOptions = {}): Promise<VmSnapshot[]> {
  checkOptions("snapshots.list", options, selectionShape);
  const { name, declared } = readFleet(fleet);
  const scope = { fleets: [name], readOnly: true, needsAddresses: () => false, signal: options.signal };
  return withSession(runtime, scope, async (session) => {
    const { world, censuses } = await survey(session);
    const roster = new Roster(world, censuses, []);
    const { members, blocked } = selectMembers(
      roster,
      censuses.get(name) as Census,
      declared,
      options,
      "snapshots.list",
    );
    if (blocked[0]) {
      const keys = listed(blocked.map(({ key }) => key));
      const message = `The snapshots of ${keys} cannot be listed. ${blocked[0].reason} Name the others in keys.`;
      throw new DroverError("blocked", message, { vm: blocked[0].key });
    }
    const lists = await mapLimited(members, READS_AT_ONCE, async (member) =>
      (await listOf(session, member)).map((it) => publish(member.key, it)),
    );
    return lists.flat();
  });
}

/** Asks the drivers about each VM that may be worked on. The others go into `blocked` or `warnings`. */
async function examine(
  session: Session,
  roster: Roster,
  run: SnapshotRun,
  { members, blocked }: Selected,
  warnings: string[],
): Promise<Examined[]> {
  const results = await mapLimited(members, READS_AT_ONCE, async (member): Promise<Examined[]> => {
    const { key, driver, guest } = member;
    const reason = whyNotNow(member, run.intent);
    try {
      if (roster.isHandsOff(member)) warnings.push(`${key} is hands off, so it is left out.`);
      else if (reason) blocked.push({ key, reason });
      else {
        const examined: Examined = { member, snapshots: await listOf(session, member) };
        if (!isOutstanding(examined, run)) return [examined];
        const cost = await session.read(driver, `the check of a snapshot of ${key}`, (_, context) =>
          snapshotsOf(session, member).assess(guest, run.intent, context),
        );
        return [{ ...examined, cost }];
      }
    } catch (error) {
      if (!isDroverError(error, "unreachable")) throw error;
      blocked.push({ key, reason: error.message });
    }
    return [];
  });
  return results.flat();
}

/** The run that the same call began earlier, or a new one. */
async function findRun(
  { runtime: { books }, signal }: Session,
  fleet: string,
  intent: SnapshotIntent,
  call: string,
): Promise<SnapshotRun> {
  const noted = (await books.fleets.get(fleet, { signal }))?.snapshotRun;
  if (noted?.call !== call) return { intent, id: randomUUID(), isRerun: false, restored: new Set() };
  const through = [...(await books.restarted(fleet).list({ signal }))].filter(([, id]) => id === noted.id);
  return { intent, id: noted.id, isRerun: true, restored: new Set(through.map(([uid]) => uid)) };
}

function snapshotsAfter(
  examined: readonly Examined[],
  { action, name }: SnapshotIntent,
  steps: SnapshotResult["steps"],
): VmSnapshot[] {
  const done = new Map(steps.filter(({ outcome }) => outcome === "done").map(({ key, snapshot }) => [key, snapshot]));
  return examined.flatMap(({ member: { key }, snapshots }) => {
    if (action === "delete" && done.has(key)) return [];
    const { createdAt, consistency } = done.get(key) ?? snapshots.find((it) => it.name === name) ?? {};
    return createdAt !== undefined && consistency !== undefined ? [{ key, name, createdAt, consistency }] : [];
  });
}

/** A deletion is its own permission for the snapshot that it names. */
function permissionOf(
  { action, name }: SnapshotIntent,
  examined: readonly Examined[],
  given: AllowDataLoss = false,
): AllowDataLoss {
  if (action !== "delete" || given === true) return given;
  return [...(given || []), ...examined.map(({ member: { key } }) => ({ key, snapshots: [name] }))];
}

async function change(
  runtime: Runtime,
  action: SnapshotIntent["action"],
  fleet: Fleet | string,
  options: SnapshotLossOptions,
): Promise<SnapshotResult> {
  const operation = `snapshots.${action}`;
  const permission = action === "take" ? {} : { allowDataLoss: z.optional(allowDataLossSchema) };
  checkOptions(operation, options, { ...selectionShape, ...permission, name: nameSchema, ...reviewShape });
  const reviewed = readRehearsal(options.plan);
  const { name, declared } = readFleet(fleet);
  const intent = { action, name: options.name };
  const call = canonicalJson([intent, nameSelection(options)]);

  return withSession(runtime, { fleets: [name], readOnly: options.dryRun, signal: options.signal }, async (session) => {
    const run = await findRun(session, name, intent, call);
    let examined: Examined[] = [];
    let isRestarting = false;
    const propose = async (): Promise<Proposal> => {
      const seen = await survey(session);
      const roster = new Roster(seen.world, seen.censuses, declared ? [declared] : []);
      const selected = selectMembers(roster, seen.censuses.get(name) as Census, declared, options, operation);
      assertAny(selected, name, operation);
      const { blocked, missing } = selected;
      const reason = "It does not exist. Apply the fleet first, or leave it out with keys.";
      if (action !== "delete") blocked.push(...missing.map((key) => ({ key, reason })));
      const warnings: string[] = [];
      examined = await examine(session, roster, run, selected, warnings);
      isRestarting = seen.world.fleets.get(name)?.state.restart !== undefined;
      const work = planSnapshots({ fleet: name, declared, roster, run, examined, blocked, warnings });
      const begin = async (): Promise<void> => {
        if (tasksOf(work).length > 0) await updateState(session, name, () => ({ snapshotRun: { call, id: run.id } }));
      };
      return {
        seen,
        work,
        begin,
        consent: { declared, reviewed, allowDataLoss: permissionOf(intent, examined, options.allowDataLoss) },
      };
    };
    const result = (await perform(session, propose, { places: false })) as Omit<SnapshotResult, "snapshots">;
    if (!session.isReadOnly) {
      await updateState(session, name, () => ({ snapshotRun: undefined }));
      if (action === "restore" && !isRestarting) await noteRestart(session, name, undefined);
    }
    return { ...result, snapshots: snapshotsAfter(examined, intent, result.steps) };
  });
}

export function openSnapshots(runtime: Runtime): Snapshots {
  const writing = (action: SnapshotIntent["action"]) => (fleet: Fleet | string, options: SnapshotLossOptions) =>
    logged(runtime, { operation: `snapshots.${action}`, fleet }, options, (it, own) => change(it, action, fleet, own));
  return {
    take: writing("take"),
    list: (...args) => list(runtime, ...args),
    restore: writing("restore"),
    delete: writing("delete"),
  };
}
