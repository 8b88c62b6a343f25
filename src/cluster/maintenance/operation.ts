import * as z from "zod/mini";
import { mapLimited } from "../../base/concurrency.js";
import { DroverError, ValidationError } from "../../base/errors.js";
import type { DesiredFleet } from "../../model/desired.js";
import { expandFleet } from "../../model/expand.js";
import { planUnfinished } from "../../plan/maintenance/recover.js";
import { Roster } from "../../plan/maintenance/roster.js";
import type { HostWork } from "../../plan/maintenance/schedule.js";
import type { World } from "../../plan/world.js";
import { beginWork, type Execution, endWork, rehearse } from "../execute/execute.js";
import { whilePlacing } from "../execute/reserve.js";
import { type Survey, survey } from "../observe/world.js";
import { assessMove } from "../operations/plan-fleet.js";
import { ApplyError, type Result } from "../result.js";
import type { Runtime } from "../runtime.js";
import { type Session, withSession } from "../session.js";
import { runHostLanes } from "./run-lanes.js";
import type { MoveOptions } from "./types.js";

const READS_AT_ONCE = 16;
const MOVES_PER_HOST = 2;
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
export interface HostOperation<Planned extends HostWork, Extra> extends Omit<MoveOptions, "fleets"> {
  declared: readonly DesiredFleet[];
  dryRun?: boolean | undefined;
  /** The fleets that are known to be concerned before any look. */
  fleets?: readonly string[];
  /** The further fleets that a look shows to be concerned. It may throw to refuse the call. */
  fleetsIn(world: World, session: Session): readonly string[] | Promise<readonly string[]>;
  plan(roster: Roster): Planned;
  /** What the result says beyond its steps, as far as the plan tells. */
  describe(work: Planned, world: World): Extra;
  /** Runs before the first write, while no other runner can place a VM. It may throw to refuse the plan. */
  begin?(session: Session, work: Planned, rehearsal: Result & Extra): Promise<void>;
  /** Runs once every step is done, still under the locks. */
  finish?(session: Session, result: Result & Extra): Promise<Result & Extra>;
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
    const unasked = [...guests].filter((guest) => !roster.mobility.has(guest));
    await mapLimited(unasked, READS_AT_ONCE, async (guest) =>
      roster.mobility.set(guest, await assessMove(session, guest)),
    );
  }
}

/** The steps of `earlier` and then those of `later`, with the VMs as they were last seen. */
export function joinResults<Later extends Result>(earlier: Result | undefined, later: Later): Later {
  if (!earlier) return later;
  const vms = new Map([...earlier.vms, ...later.vms].map((vm) => [JSON.stringify([vm.fleet, vm.key]), vm]));
  const warnings = [...new Set([...earlier.warnings, ...later.warnings])];
  return { ...later, vms: [...vms.values()], steps: [...earlier.steps, ...later.steps], warnings };
}

type Outcome<T> = { result: T } | { needs: readonly string[] };

async function underLocks<Planned extends HostWork, Extra>(
  session: Session,
  operation: HostOperation<Planned, Extra>,
): Promise<Outcome<Result & Extra>> {
  const run = async (execution: Execution, { lanes }: HostWork): Promise<Result> => {
    await runHostLanes(execution, lanes, operation.movesPerHost ?? MOVES_PER_HOST);
    return endWork(execution);
  };
  let earlier: Result | undefined;

  // Decides under the placement lock, and returns what is to be done once that is released.
  const decide = async (seen: Survey): Promise<() => Promise<Outcome<Result & Extra>>> => {
    const needs = await operation.fleetsIn(seen.world, session);
    if (needs.some((fleet) => !session.fleets.includes(fleet))) return async () => ({ needs });
    const roster = new Roster(seen.world, seen.censuses, operation.declared);
    const unfinished = planUnfinished(roster);
    if (unfinished.lanes.length + unfinished.plan.blocked.length > 0 && !earlier) {
      if (session.isReadOnly) earlier = rehearse(session, unfinished);
      else {
        const execution = await beginWork(session, seen, unfinished);
        return async () => {
          earlier = await run(execution, unfinished);
          return round();
        };
      }
    }
    const work = await planAssessed(session, roster, operation.plan);
    const complete = (result: Result): Result & Extra => ({
      ...joinResults(earlier, result),
      ...operation.describe(work, seen.world),
    });
    const rehearsal = complete(rehearse(session, work));
    if (session.isReadOnly)
      return async () => ({ result: { ...rehearsal, blocked: [...unfinished.plan.blocked, ...rehearsal.blocked] } });
    await operation.begin?.(session, work, rehearsal);
    const execution = await beginWork(session, seen, work);
    return async () => {
      const result = await run(execution, work).then(complete, (error: unknown) => {
        if (error instanceof ApplyError) Object.assign(error.result, complete(error.result));
        throw error;
      });
      return { result: (await operation.finish?.(session, result)) ?? result };
    };
  };
  const round = async (): Promise<Outcome<Result & Extra>> =>
    (await whilePlacing(session, async () => decide(await survey(session))))();
  return round();
}

const MOST_LOCKINGS = 20;

/** Locks are taken in sorted order, so on finding a further fleet it lets go of all and starts again. */
export async function operate<Planned extends HostWork, Extra>(
  runtime: Runtime,
  operation: HostOperation<Planned, Extra>,
): Promise<Result & Extra> {
  let fleets = operation.fleets ?? [];
  for (let locking = 0; locking < MOST_LOCKINGS; locking++) {
    const scope = { fleets, readOnly: operation.dryRun, signal: operation.signal };
    const outcome = await withSession(runtime, scope, (session) => underLocks(session, operation));
    if ("result" in outcome) return outcome.result;
    fleets = [...fleets, ...outcome.needs];
  }
  throw new DroverError("busy", "New fleets keep arriving on the hosts. Cordon them, and run it again.", {
    retryable: true,
  });
}
