import * as z from "zod/mini";
import { mapLimited } from "../../base/concurrency.js";
import { DroverError, ValidationError } from "../../base/errors.js";
import type { DesiredFleet } from "../../model/desired.js";
import { expandFleet } from "../../model/expand.js";
import type { HostWork } from "../../plan/hosts/moves.js";
import { planUnfinished } from "../../plan/hosts/recover.js";
import { Roster } from "../../plan/hosts/roster.js";
import type { Plan } from "../../plan/plan.js";
import type { Guest, World } from "../../plan/state/world.js";
import { type Proposal, perform, rehearse } from "../execute/run.js";
import { survey } from "../observe/world.js";
import { ApplyError, type Result } from "../result.js";
import type { Runtime } from "../runtime.js";
import { type Session, type SessionScope, withSession } from "../session.js";
import type { MoveOptions } from "./host-types.js";
import { assessMove } from "./plan-fleet.js";

const READS_AT_ONCE = 16;
// Past this many plans that each turned up new VMs to ask about, asking about all is cheaper.
const MOST_GUESSES = 4;

export const moveOptionsShape = (): z.core.$ZodLooseShape => ({
  fleets: z.optional(z.array(z.unknown())),
  movesPerHost: z.optional(z.int().check(z.positive())),
});

export function declareFleets(inputs: readonly unknown[] = []): DesiredFleet[] {
  const read = inputs.map((input) => expandFleet(input));
  const problems = read.flatMap(({ problems }, index) =>
    problems.map(({ path, message }) => ({ path: `fleets[${index}]${path && "."}${path}`, message })),
  );
  const fleets = read.flatMap(({ fleet }) => fleet ?? []);
  for (const [index, { name }] of fleets.entries()) {
    if (fleets.findIndex((it) => it.name === name) < index)
      problems.push({ path: "fleets", message: `"${name}" is listed twice.` });
  }
  if (problems.length > 0) throw new ValidationError("The option fleets", problems);
  return fleets;
}

/** An operation that finds out from the hosts which fleets it concerns. */
export interface HostOperation<Planned extends HostWork, Extra> extends Omit<MoveOptions, "fleets" | "plan"> {
  declared: readonly DesiredFleet[];
  dryRun?: boolean | undefined;
  /** It does not bind the repair of moves that were cut off. */
  reviewed?: Plan | undefined;
  /** The fleets that are known to be concerned before any look. */
  fleets?: readonly string[];
  /** The further fleets that a look shows to be concerned. It may throw to refuse the call. */
  fleetsIn(world: World, session: Session): readonly string[] | Promise<readonly string[]>;
  plan(roster: Roster): Planned;
  /** What the result says beyond its steps, as far as the plan tells. */
  describe(work: Planned, world: World): Extra;
  /** Runs before the first write, while no other runner can place a VM. It may throw to refuse the plan. */
  begin?(session: Session, work: Planned): Promise<void>;
  /** Runs once every step is done, still under the locks. */
  finish?(session: Session, result: Result & Extra): Promise<Result & Extra>;
}

export async function askMobility(session: Session, roster: Roster, guests: readonly Guest[]): Promise<void> {
  const unasked = guests.filter((guest) => !roster.mobility.has(guest));
  await mapLimited(unasked, READS_AT_ONCE, async (guest) =>
    roster.mobility.set(guest, await assessMove(session, guest)),
  );
}

/** Plans until the drivers have been asked about every VM that the plan moves. */
async function planAssessed<Planned extends HostWork>(
  session: Session,
  roster: Roster,
  plan: (roster: Roster) => Planned,
): Promise<Planned> {
  for (let guess = 1; ; guess++) {
    const work = plan(roster);
    if (work.concerns.every((guest) => roster.mobility.has(guest))) return work;
    const guests = guess < MOST_GUESSES ? new Set(work.concerns) : roster.present.map(({ guest }) => guest);
    await askMobility(session, roster, [...guests]);
  }
}

/** The steps of `earlier` and then those of `later`, with the VMs as they were last seen. */
export function joinResults<Later extends Result>(earlier: Result | undefined, later: Later): Later {
  if (!earlier) return later;
  const vms = new Map([...earlier.vms, ...later.vms].map((vm) => [JSON.stringify([vm.fleet, vm.key]), vm]));
  const warnings = [...new Set([...earlier.warnings, ...later.warnings])];
  const blocked = [...earlier.blocked, ...later.blocked];
  return { ...later, vms: [...vms.values()], steps: [...earlier.steps, ...later.steps], blocked, warnings };
}

/** Ends an attempt that has found fleets whose locks it does not hold. */
class FurtherFleets extends Error {
  constructor(readonly fleets: readonly string[]) {
    super("Further fleets are concerned.");
  }
}

/** Within {@link withFleetsFound}, starts over unless the session has all of these fleets. */
export function requireFleets(session: Session, fleets: readonly string[]): void {
  if (fleets.some((fleet) => !session.fleets.includes(fleet))) throw new FurtherFleets(fleets);
}

/** Runs the operation. If moves were cut off, a first run finishes those, and `repairs` is its result. */
async function underLocks<Planned extends HostWork, Extra>(
  session: Session,
  operation: HostOperation<Planned, Extra>,
  repairs?: Result,
): Promise<Result & Extra> {
  // Unset while only repairs are planned.
  let complete: ((result: Result) => Result & Extra) | undefined;
  const propose = async (): Promise<Proposal> => {
    const seen = await survey(session);
    requireFleets(session, await operation.fleetsIn(seen.world, session));
    const roster = new Roster(seen.world, seen.censuses, operation.declared);
    const unfinished = planUnfinished(roster);
    const needsRepair = !repairs && unfinished.nodes.length + unfinished.plan.blocked.length > 0;
    if (needsRepair && !session.isReadOnly) return { seen, work: unfinished };

    const earlier = needsRepair ? rehearse(session, unfinished) : repairs;
    const work = await planAssessed(session, roster, operation.plan);
    const describe = (result: Result): Result & Extra => ({
      ...joinResults(earlier, result),
      ...operation.describe(work, seen.world),
    });
    complete = describe;
    return {
      seen,
      work,
      consent: { reviewed: operation.reviewed },
      begin: async () => operation.begin?.(session, work),
    };
  };
  const result = await perform(session, propose, operation).catch((error: unknown) => {
    if (complete && error instanceof ApplyError) Object.assign(error.result, complete(error.result));
    throw error;
  });
  if (!complete) return underLocks(session, operation, result);
  return session.isReadOnly || !operation.finish ? complete(result) : operation.finish(session, complete(result));
}

const MOST_LOCKINGS = 20;

/** Locks are taken in sorted order, so on finding a further fleet it lets go of all and starts again. */
export async function withFleetsFound<T>(
  runtime: Runtime,
  scope: SessionScope,
  work: (session: Session) => Promise<T>,
): Promise<T> {
  let { fleets } = scope;
  for (let locking = 0; locking < MOST_LOCKINGS; locking++) {
    try {
      return await withSession(runtime, { ...scope, fleets }, work);
    } catch (error) {
      if (!(error instanceof FurtherFleets)) throw error;
      fleets = [...fleets, ...error.fleets];
    }
  }
  throw new DroverError("busy", "New fleets keep arriving on the hosts. Cordon them, and run it again.", {
    retryable: true,
  });
}

export function operate<Planned extends HostWork, Extra>(
  runtime: Runtime,
  operation: HostOperation<Planned, Extra>,
): Promise<Result & Extra> {
  const { fleets = [], dryRun, signal } = operation;
  return withFleetsFound(runtime, { fleets, readOnly: dryRun, signal }, (session) => underLocks(session, operation));
}
