import type { Budget } from "./exact.js";
import { Itinerary, type Trip } from "./itinerary.js";
import {
  bulkOf,
  checkpoint,
  loadOf,
  type Model,
  type Node,
  put,
  RESOURCES,
  ROUNDING,
  roomOf,
  shareOf,
  type Unit,
} from "./model.js";
import { brokenFloor, duringOutage, isAnchored } from "./outage.js";
import { rehouse } from "./rehouse.js";
import { costOf, crowding } from "./rules.js";
import type { MaintenanceOptions } from "./types.js";

const MOST_WORK = 20_000;
// More than any load, so that a host that is still to be patched ranks behind every other.
const UNPATCHED = 1e3;
const MOST_TRADES_TRIED = 50_000;

/** Where a round of maintenance stands. */
export interface Round {
  model: Model;
  options: MaintenanceOptions;
  /** The hosts that are still to be emptied. */
  waiting: ReadonlySet<Node>;
  /** Whether the unit stays on its host, and is down for that host's wave. */
  stays(unit: Unit): boolean;
  budget: Budget;
}

function fitsBySums({ nodes }: Model, units: readonly Unit[]): boolean {
  return RESOURCES.every((resource) => {
    let room = 0;
    for (const node of nodes) if (!node.closed) room += roomOf(node.capacity[resource], node[resource]);
    return units.reduce((sum, unit) => sum + unit[resource], 0) <= room;
  });
}

/** Finds hosts for the wave's units, and leaves them there. It gives the reason if it cannot. */
function findTargets(round: Round, homes: ReadonlyMap<Unit, Node>): string | undefined {
  const { model, waiting, budget, stays } = round;
  const staying = [...homes].filter(([unit]) => stays(unit));
  const units = [...homes.keys()].filter((unit) => !stays(unit));
  const anchor = units.find((unit) => isAnchored(model, unit));
  if (anchor) return `${anchor.vms[0].name} ${anchor.movable ? "is pinned to it" : "cannot be moved"}`;
  for (const [unit, node] of staying) put(unit, node);
  const down = staying.flatMap(([{ vms }]) => vms);
  const floor = brokenFloor(model, down, round.options.floors, (unit) => unit.node !== undefined || homes.has(unit));
  if (floor !== undefined) return floor;
  if (new Set(homes.values()).size > 1 && !fitsBySums(model, units)) return "the other hosts are too full";
  const rankOf = (node: Node): number => loadOf(node) + (waiting.has(node) ? UNPATCHED : 0);
  return rehouse(model, units, { budget, most: MOST_WORK, rankOf })?.reason;
}

/** Each VM on a host that is still to be patched must move again. So a large one takes the place of several small ones. */
function spareSecondMoves({ model, waiting }: Round, units: readonly Unit[]): void {
  const patched = model.nodes.filter((node) => !node.closed && !waiting.has(node));
  const unpatched = model.nodes.filter((node) => !node.closed && waiting.has(node));
  const bySize = units.toSorted((a, b) => bulkOf(a, model.typical) - bulkOf(b, model.typical));
  const isStranded = ({ node }: Unit): boolean => node !== undefined && waiting.has(node);
  let tries = 0;
  const moveTo = (unit: Unit, nodes: readonly Node[]): boolean => {
    const now = unit.node ? crowding(unit, unit.node) : 0;
    const to = nodes.find((node) => costOf(unit, node) <= now);
    tries += nodes.length;
    if (to) put(unit, to);
    return to !== undefined;
  };
  for (const unit of bySize.filter(isStranded)) moveTo(unit, patched);
  for (const large of bySize.filter((unit) => !isStranded(unit)).reverse()) {
    const [home, stranded] = [large.node, bySize.filter(isStranded)];
    if (!home || stranded.length < 2 || tries > MOST_TRADES_TRIED) return;
    const restore = checkpoint([large, ...stranded]);
    const gained = moveTo(large, unpatched) ? stranded.filter((unit) => moveTo(unit, [home])) : [];
    if (gained.flatMap(({ vms }) => vms).length <= large.vms.length) restore();
  }
}

/** CPUs beside full memory are of no use to later waves, so this trades VMs until hosts run short of both alike. */
function unstrandRoom({ waiting }: Round, units: readonly Unit[]): void {
  const lean = (node: Node, cpus = 0, memoryMiB = 0): number =>
    (shareOf(node.cpus + cpus, node.capacity.cpus) - shareOf(node.memoryMiB + memoryMiB, node.capacity.memoryMiB)) ** 2;
  const trade = (a: Unit, here: Node, b: Unit, there: Node): void => {
    const [cpus, memoryMiB] = [b.cpus - a.cpus, b.memoryMiB - a.memoryMiB];
    if (lean(here, cpus, memoryMiB) + lean(there, -cpus, -memoryMiB) >= lean(here) + lean(there) - ROUNDING) return;
    const crowded = crowding(a, here) + crowding(b, there);
    put(a, undefined);
    put(b, undefined);
    const costOfA = costOf(a, there);
    put(a, there);
    const isAllowed = costOfA + costOf(b, here) <= crowded;
    put(a, isAllowed ? there : here);
    put(b, isAllowed ? here : there);
  };
  for (let pass = 0; pass < 2 && units.length ** 2 < MOST_TRADES_TRIED; pass++) {
    for (const a of units) {
      for (const b of units) {
        const isSameCost =
          a.vms.length === b.vms.length || (a.node && b.node && waiting.has(a.node) === waiting.has(b.node));
        if (a.node && b.node && a.node !== b.node && isSameCost) trade(a, a.node, b, b.node);
      }
    }
  }
}

/** Puts the moves in an order in which each keeps every rule: a VM may have to wait for another to leave its rack. */
function inSafeOrder(hosts: readonly Node[], targets: ReadonlyMap<Unit, Node>): Trip[] | undefined {
  const restore = checkpoint([...targets.keys()]);
  const before = hosts.map(({ closed }) => closed);
  for (const node of hosts) node.closed = "being drained";
  const plan = new Itinerary(Number.POSITIVE_INFINITY);
  const isSafe = plan.addInSafeOrder([...targets], "");
  restore();
  for (const [index, node] of hosts.entries()) node.closed = before[index];
  return isSafe ? plan.trips : undefined;
}

const targetsOf = (units: readonly Unit[]): Map<Unit, Node> =>
  new Map(units.flatMap((unit) => (unit.node ? [[unit, unit.node] as const] : [])));

/** The moves that empty these hosts at one time, or the reason why there are none. The model is left as it was. */
export function planWave(round: Round, hosts: readonly Node[]): Trip[] | string {
  const targets = duringOutage(
    hosts,
    (homes) => findTargets(round, homes) ?? targetsOf([...homes.keys()].filter((unit) => !round.stays(unit))),
  );
  if (typeof targets === "string") return targets;
  return inSafeOrder(hosts, targets) ?? "its VMs cannot leave one by one without breaking a rule";
}

/** The same wave, with targets that leave the later waves less to move and more room. */
export function polishWave(round: Round, hosts: readonly Node[], trips: Trip[]): Trip[] {
  const units = trips.map(({ unit }) => unit);
  const targets = duringOutage(hosts, (homes) => {
    for (const [unit, home] of homes) if (round.stays(unit)) put(unit, home);
    for (const { unit, to } of trips) put(unit, to);
    spareSecondMoves(round, units);
    unstrandRoom(round, units);
    spareSecondMoves(round, units);
    return targetsOf(units);
  });
  return inSafeOrder(hosts, targets) ?? trips;
}
