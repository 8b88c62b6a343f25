import * as z from "zod/mini";
import { parse } from "../../base/schema.js";
import { plural, printable } from "../../base/text.js";
import type { DesiredFleet } from "../../model/desired.js";
import { pendingMove } from "../../model/pending.js";
import { type DrainWork, guestsOn, type Itinerary, mayRun, planDrain } from "../../plan/hosts/drain.js";
import { readRehearsal } from "../../plan/review.js";
import { isMarked } from "../../plan/state/presence.js";
import { guestsOf, type World } from "../../plan/state/world.js";
import { rehearse } from "../execute/run.js";
import { hostsOf } from "../observe/views.js";
import { observeWorld } from "../observe/world.js";
import { ApplyError, type Result } from "../result.js";
import type { Runtime } from "../runtime.js";
import type { Session } from "../session.js";
import { checkOptions, flag, reviewShape, word } from "./call-options.js";
import { assertAnswering, setCordon } from "./cordon.js";
import { declareFleets, moveOptionsShape, operate } from "./host-operation.js";
import type { DrainOptions, DrainResult } from "./host-types.js";

const REFUSALS_SHOWN = 20;

export const drainOptionsShape = (): z.core.$ZodLooseShape => ({
  ...moveOptionsShape(),
  unmovable: z.optional(z.enum(["refuse", "stop", "leave"])),
  relaxSpread: flag,
});

export function readHosts(hosts: unknown): string[] {
  const list = z.array(word).check(z.minLength(1));
  return [...new Set(parse(list, typeof hosts === "string" ? [hosts] : hosts, "The list of hosts"))];
}

/** The fleets with a VM on the hosts, on its way there, or not yet wholly away. */
export async function fleetsOn(
  hosts: readonly string[],
  world: World,
  { runtime, signal }: Session,
): Promise<string[]> {
  const isHere = (host: string | null | undefined): boolean => host != null && hosts.includes(host);
  const marked = guestsOf(world)
    .filter(isMarked)
    .filter(({ host, mark }) => [host, pendingMove(mark)?.from, pendingMove(mark)?.to].some(isHere));
  // A reservation names its fleet only in the store. One that was withdrawn since the look has left a VM's record.
  const arriving = new Set(world.reservations.filter(({ host }) => isHere(host)).map(({ uid }) => uid));
  const fleets = marked.map(({ mark }) => mark.fleet);
  if (arriving.size === 0) return fleets;
  for (const [fleet, held] of await runtime.books.reservations.list({ signal })) {
    if (held.some(({ uid }) => arriving.has(uid))) fleets.push(fleet);
  }
  for (const { mark } of (await runtime.books.vms().list({ signal })).values()) {
    if (arriving.has(mark.uid)) fleets.push(mark.fleet);
  }
  return fleets;
}

function occupancy(hosts: readonly string[], world: World): Pick<DrainResult, "empty" | "remaining"> {
  const remaining = guestsOn(world, hosts)
    .filter(mayRun)
    .map(({ name }) => name);
  const up = new Set(hostsOf(world).flatMap(({ name, state }) => (state === "up" ? name : [])));
  return { empty: remaining.length === 0 && hosts.every((host) => up.has(host)), remaining };
}

export function refusal(hosts: readonly string[], result: Result): ApplyError {
  const { blocked } = result;
  const lines = blocked.slice(0, REFUSALS_SHOWN).map(({ key, reason }) => `\n  ${printable(`${key}: ${reason}`)}`);
  if (blocked.length > REFUSALS_SHOWN) lines.push(`\n  and ${blocked.length - REFUSALS_SHOWN} more`);
  const message =
    `${hosts.join(", ")} cannot be emptied of ${plural(blocked.length, "guest")}, so nothing was moved. Remove the cause, ` +
    `or see the options unmovable ("stop" or "leave") and relaxSpread.${lines.join("")}`;
  return new ApplyError("blocked", message, result, { host: hosts[0] });
}

/** What a maintenance run adds to a drain. */
export interface DrainRun {
  id: string;
  itinerary: Itinerary;
  /** Called before the first write. */
  note(work: DrainWork): Promise<void>;
}

export function drainHosts(
  runtime: Runtime,
  hosts: readonly string[],
  options: DrainOptions & { declared: readonly DesiredFleet[] },
  run?: DrainRun,
): Promise<DrainResult> {
  const { unmovable = "refuse", relaxSpread = false, declared, dryRun, movesPerHost, signal } = options;
  const { placement } = runtime.settings;
  return operate(runtime, {
    declared,
    // A maintenance run checks all its waves at the start.
    reviewed: run ? undefined : readRehearsal(options.plan),
    dryRun,
    movesPerHost,
    signal,
    fleetsIn(world, session) {
      assertAnswering("drain", hosts, world);
      return fleetsOn(hosts, world, session);
    },
    plan: (roster) => planDrain(roster, { hosts, unmovable, relaxSpread, placement, itinerary: run?.itinerary }),
    describe: ({ verdicts }, world) => ({ verdicts, ...occupancy(hosts, world) }),
    async begin(session, work) {
      if (work.plan.blocked.length > 0) throw refusal(hosts, rehearse(session, work));
      await run?.note(work);
      for (const host of hosts) await setCordon(session, host, run?.id);
    },
    async finish(session, planned) {
      const world = await observeWorld(session);
      const result = { ...planned, ...occupancy(hosts, world) };
      const isAnswering = hosts.every((host) =>
        hostsOf(world).some(({ name, state }) => name === host && state === "up"),
      );
      if (result.empty || (unmovable === "leave" && isAnswering)) return result;
      const found = isAnswering ? `${result.remaining.join(", ")} came to run there meanwhile` : "it no longer answers";
      const message = `${hosts.join(", ")} is not known to be empty: ${found}. Drain it again.`;
      throw new ApplyError(isAnswering ? "blocked" : "unreachable", printable(message), result, { host: hosts[0] });
    },
  });
}

export async function drain(
  runtime: Runtime,
  hosts: string | readonly string[],
  options: DrainOptions = {},
): Promise<DrainResult> {
  checkOptions("drain", options, { ...drainOptionsShape(), ...reviewShape });
  return drainHosts(runtime, readHosts(hosts), { ...options, declared: declareFleets(options.fleets) });
}
