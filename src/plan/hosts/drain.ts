import { openLedger } from "../../placement/ledger.js";
import { planRebalance } from "../../placement/rebalance.js";
import type { Move, PlaceOptions, Rebalance } from "../../placement/types.js";
import type { WorkNode } from "../graph.js";
import { describeShortfall } from "../state/resilience.js";
import { appendTo, type Guest, guestsOf, type World } from "../state/world.js";
import { type PowerTask, stepFor } from "../task.js";
import { afterMoves, type Board, boardOf, describeRefusals, type Leg, legsOf } from "./board.js";
import { gatedRollout, type HostWork, moveNodes, workOf } from "./moves.js";
import { groupKey, type Present, type Roster } from "./roster.js";

/** What a drain does about a guest that runs and cannot move. */
export type Unmovable = "refuse" | "stop" | "leave";

/** What a drain does with one guest. */
export interface GuestVerdict {
  name: string;
  id: string;
  /** With `key`, `null` for a guest that Drover does not manage. */
  fleet: string | null;
  key: string | null;
  host: string;
  /** A single `refuse` keeps the whole drain from starting. */
  verdict: "migrate" | "stop" | "leave" | "refuse";
  /** Where it migrates to. */
  to: string | null;
  /** Whether a guest that runs goes down, if only for a restart. */
  downtime: boolean;
  reason: string;
}

/** Hosts by uid, in an order in which the moves there are safe. */
export type Itinerary = ReadonlyMap<string, string>;

export interface DrainRequest {
  hosts: readonly string[];
  /** The moves that an earlier plan chose. They are made if they are all still possible. */
  itinerary?: Itinerary | undefined;
  unmovable: Unmovable;
  relaxSpread: boolean;
  placement: PlaceOptions;
}

export interface DrainWork extends HostWork {
  verdicts: GuestVerdict[];
  /** The members that run now and do not move. */
  staying: Present[];
  itinerary: Itinerary;
}

/** A guest whose state cannot be read may well be running. */
export const mayRun = ({ state }: Guest): boolean => state !== "stopped";

export const guestsOn = (world: World, hosts: readonly string[]): Guest[] =>
  guestsOf(world).filter(
    ({ host, phase }) => host !== null && hosts.includes(host) && phase !== "retained" && phase !== "remnant",
  );

function followItinerary(board: Board, { hosts, itinerary }: DrainRequest): Move[] {
  if (!itinerary?.size) return [];
  const ledger = openLedger(board, board.constraints);
  const names = new Map([...board.members].map(([name, { uid }]) => [uid, name]));
  const moves: Move[] = [];
  for (const [uid, to] of itinerary) {
    const name = names.get(uid) ?? "";
    const guest = board.members.get(name)?.guest;
    if (!guest?.host || !hosts.includes(guest.host)) continue;
    const isOpen = !hosts.includes(to) && board.hosts.some((host) => host.name === to);
    if (!isOpen || board.fixed.has(guest) || ledger.whyNot(name, to) !== undefined) return [];
    ledger.record(name, to);
    moves.push({ name, from: guest.host, to });
  }
  return moves;
}

/** Gives way only as far as the running guests need: first stopped ones stay, and then spread is relaxed. */
function evacuate(board: Board, request: DrainRequest, warnings: string[]): Rebalance {
  const drain = board.hosts.map(({ name }) => name).filter((name) => request.hosts.includes(name));
  const runs = (name: string): boolean => board.members.has(name) && board.members.get(name)?.guest.state !== "stopped";
  const stranded = ({ stuck }: Rebalance): string[] => stuck.map(({ name }) => name).filter(runs);
  let vms = board.vms;
  const plan = (list: typeof vms): Rebalance =>
    planRebalance({ hosts: board.hosts, vms: list }, { ...board.constraints, effort: request.placement.effort, drain });
  let best = plan(vms);
  const improve = (next: typeof vms): boolean => {
    const attempt = stranded(best).length > 0 ? plan(next) : best;
    if (stranded(attempt).length >= stranded(best).length) return false;
    [best, vms] = [attempt, next];
    return true;
  };
  improve(vms.map((vm) => (runs(vm.name) || vm.together !== undefined ? vm : { ...vm, movable: false })));
  if (!request.relaxSpread) return best;
  const stuck = new Set(stranded(best));
  const groups = new Set(
    vms.flatMap(({ name, spread, group }) => (stuck.has(name) && spread === "require" && group) || []),
  );
  if (improve(vms.map((vm) => (vm.group && groups.has(vm.group) ? { ...vm, spread: "prefer" } : vm)))) {
    warnings.push(`The required spread of ${[...groups].join(", ")} is relaxed. Rebalance afterwards to restore it.`);
  }
  return best;
}

/** Stops wait for every move, so that a drain that fails has powered nothing off. */
function stopNodes(roster: Roster, stops: ReadonlyMap<string, Present[]>, moves: readonly WorkNode[]): WorkNode[] {
  const moved: WorkNode = { needs: moves };
  return [...stops.values()].flatMap((members) => {
    let last = moved;
    return members.map((member) => {
      const changes = [{ field: "state", from: member.guest.state, to: "stopped" }];
      const step = stepFor(member, { action: "update", changes, downtime: "stop", reason: "it cannot leave its host" });
      const task: PowerTask = { kind: "power", change: "stop", step, member, disruptive: true, hooks: true };
      const rollout = gatedRollout(roster, task);
      // `after` would put a VM that is down back in service. It runs when the VM is started again.
      last = { needs: [last], rollout: { ...rollout, policy: { ...rollout.policy, after: undefined } }, halts: true };
      return last;
    });
  });
}

/** Gives every guest of the hosts a verdict. If one is `refuse`, the plan has it as blocked and must not be run. */
export function planDrain(roster: Roster, request: DrainRequest): DrainWork {
  const { hosts, unmovable, placement } = request;
  const warnings: string[] = [];
  const legs: Leg[] = [];
  const obstacles = new Map<Guest, string>();
  for (const platform of roster.world.platforms.values()) {
    if (!platform.hosts.some(({ name }) => hosts.includes(name))) continue;
    const board = boardOf(platform, roster, placement, true);
    const chosen = followItinerary(board, request);
    const { stuck, ...rest } = evacuate({ ...board, vms: afterMoves(board.vms, chosen) }, request, warnings);
    const moves = [...chosen, ...rest.moves];
    legs.push(...legsOf(board, roster, moves, [...chosen.map(({ from }) => `${from} is being drained`), ...rest.why]));
    const inService = {
      hosts: board.hosts.filter(({ name }) => !hosts.includes(name)),
      vms: afterMoves(board.vms, moves).filter(
        ({ host, pin }) => !hosts.includes(host ?? "") && !hosts.includes(pin ?? ""),
      ),
    };
    warnings.push(...describeShortfall(inService, platform, placement));
    const refusals = new Map(stuck.map(({ name, reasons }) => [name, reasons]));
    for (const [guest, { name }] of board.entries) {
      const reasons = refusals.get(name);
      if (reasons) obstacles.set(guest, board.fixed.get(guest) ?? describeRefusals(reasons));
    }
  }

  const legOf = new Map<Guest, Leg>(legs.map((leg) => [leg.member.guest, leg]));
  const stops = new Map<string, Present[]>();
  const judge = (guest: Guest, member: Present | undefined): Pick<GuestVerdict, "verdict" | "reason"> => {
    const leg = legOf.get(guest);
    const how = leg?.disruptive ? "with a restart" : mayRun(guest) ? "while it runs" : "as it is, stopped";
    if (leg) return { verdict: "migrate", reason: `it moves ${how}` };
    const reason = obstacles.get(guest) ?? roster.whyNotOurs(guest);
    if (!mayRun(guest)) return { verdict: "leave", reason: `it is stopped, and stays: ${reason}` };
    if (unmovable !== "stop" || !member) return { verdict: unmovable === "leave" ? "leave" : "refuse", reason };
    const obstacle = roster.whyStaysUp(member, stops.get(groupKey(member))?.length);
    if (obstacle)
      return {
        verdict: "refuse",
        reason: reason.includes(obstacle) ? reason : `${reason}; it cannot be stopped, as ${obstacle}`,
      };
    appendTo(stops, groupKey(member), member);
    return { verdict: "stop", reason };
  };
  const guests = guestsOn(roster.world, hosts);
  const verdicts = guests.map((guest): GuestVerdict => {
    const member = roster.memberOf(guest);
    const leg = legOf.get(guest);
    const { verdict, reason } = judge(guest, member);
    const who = { name: guest.name, id: guest.id, fleet: member?.fleet ?? null, key: member?.key ?? null };
    const downtime = verdict === "stop" || leg?.disruptive === true;
    return { ...who, host: guest.host ?? "", verdict, to: leg?.to ?? null, downtime, reason };
  });

  const blocked = verdicts
    .filter(({ verdict }) => verdict === "refuse")
    .map(({ key, name, reason }) => ({ key: key ?? name, reason }));
  for (const { name, host, verdict, reason } of verdicts)
    if (verdict === "leave") warnings.push(`${name} is left on ${host}: ${reason}`);
  const moves = moveNodes(roster, legs);
  const members = guests.flatMap((guest) => roster.memberOf(guest) ?? []);
  const concerns = members.map(({ guest }) => guest);
  const staying = members.filter(({ guest }) => guest.state === "running" && !legOf.has(guest));
  return {
    ...workOf(roster, [...moves, ...stopNodes(roster, stops, moves)], { blocked, warnings, concerns }),
    verdicts,
    staying,
    itinerary: new Map(legs.map(({ member, to }) => [member.uid, to])),
  };
}
