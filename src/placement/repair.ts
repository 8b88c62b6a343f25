import { Evenness } from "./evenness.js";
import type { Itinerary } from "./itinerary.js";
import { bulkOf, checkpoint, loadOf, type Model, type Node, put, RESOURCES, ROUNDING, type Unit } from "./model.js";
import { brokenRules, excesses } from "./reasons.js";
import { accepts, admits, breaksSpread, costOf, crowding, leavesKin, suits } from "./rules.js";

// These bound the work of one step in a cluster where much is wrong.
const MOST_RIVALS = 32;
const MOST_HOSTS_TO_CLEAR = 16;
const MOST_EVICTIONS = 4;

export interface Target {
  node: Node;
  crowding: number;
  score: number;
}

const isBetter = (a: Target, b: Target | undefined): boolean =>
  !b || a.crowding < b.crowding || (a.crowding === b.crowding && a.score < b.score);

/** The least crowded host that can take `unit` from `from`, and among those the one that leaves the load most even. */
export function bestTarget(evenness: Evenness, unit: Unit, from: Node, plan?: Itinerary): Target | undefined {
  const source = evenness.gaugeOf(from);
  let best: Target | undefined;
  for (const gauge of evenness.gauges) {
    const cost =
      gauge.node === from || plan?.bars(unit, gauge.node) ? Number.POSITIVE_INFINITY : costOf(unit, gauge.node);
    if (cost === Number.POSITIVE_INFINITY) continue;
    const target = {
      node: gauge.node,
      crowding: cost,
      score: evenness.scoreAfter(source, gauge, unit.cpus, unit.memoryMiB),
    };
    if (isBetter(target, best)) best = target;
  }
  return best;
}

/** How much of what `node` is over by, with `extra` added, would go with `unit`: from 0 to 1. */
function relief(unit: Unit, node: Node, extra?: Unit): number {
  let overfull = 0;
  let relieved = 0;
  for (const resource of RESOURCES) {
    const excess = node[resource] + (extra?.[resource] ?? 0) - node.capacity[resource];
    if (excess <= ROUNDING) continue;
    overfull++;
    relieved += Math.min(1, unit[resource] / excess);
  }
  return overfull && relieved / overfull;
}

/** How much that is wrong would be put right by moving `unit` away, for each VM moved. */
function hardGain(unit: Unit, node: Node): number {
  // Only this unit's own move can mend a pin or a label, whereas either member of a clash can mend that.
  let gain = relief(unit, node) + (suits(unit.demands, node) ? 0 : 4) + (leavesKin(unit, node) ? 1 : 0);
  for (const membership of unit.memberships) if (breaksSpread(unit, membership, node)) gain++;
  return gain / unit.vms.length;
}

const softGain = (unit: Unit, node: Node): number => (unit.kin.length > 0 ? 0 : crowding(unit, node));

interface Offender {
  unit: Unit;
  from: Node;
  gain: number;
}

function offenders(model: Model, plan: Itinerary, gainOf: (unit: Unit, node: Node) => number): Offender[] {
  const found: Offender[] = [];
  for (const unit of model.units) {
    const gain = unit.node && plan.allows(unit) ? gainOf(unit, unit.node) : 0;
    if (unit.node && gain > 0) found.push({ unit, from: unit.node, gain });
  }
  return found.sort((a, b) => b.gain - a.gain);
}

function purpose({ unit, from }: Offender): string {
  const [reason] = [...brokenRules(unit, from), ...(relief(unit, from) > 0 ? excesses(from) : [])];
  return reason ? `repairs ${from.name}: ${reason}` : `spreads group ${unit.memberships[0]?.tally.group}`;
}

/** Makes the one move that mends most. `mustThin` asks that it also leave the unit with less company. */
function moveWorst(model: Model, plan: Itinerary, list: readonly Offender[], mustThin: boolean): boolean {
  if (list.length === 0) return false;
  const evenness = new Evenness(model.nodes);
  let best: { offender: Offender; target: Target } | undefined;
  let rivals = 0;
  for (const offender of list) {
    if (best && (offender.gain < best.offender.gain || ++rivals > MOST_RIVALS)) break;
    const target = bestTarget(evenness, offender.unit, offender.from, plan);
    if (!target || (mustThin && target.crowding >= offender.gain)) continue;
    if (isBetter(target, best?.target)) best = { offender, target };
  }
  if (best) plan.propose([[best.offender.unit, best.target.node]], purpose(best.offender));
  return best !== undefined;
}

const clashes = (a: Unit, b: Unit): boolean =>
  a.memberships.some(({ tally }) => tally.hard && b.memberships.some((other) => other.tally === tally));

/** The moves off `node` after which it accepts `unit`, if a few will do. The model is left as it was. */
function evictions(
  model: Model,
  unit: Unit,
  node: Node,
  canLeave: (unit: Unit) => boolean,
): Map<Unit, Node> | undefined {
  const candidates = node.units.filter(canLeave);
  const restore = checkpoint(candidates);
  const moves = new Map<Unit, Node>();
  const use = (other: Unit): number => Number(clashes(unit, other)) * 2 + relief(other, node, unit);
  while (!accepts(node, unit) && moves.size < MOST_EVICTIONS) {
    const other = candidates
      .sort((a, b) => use(a) - use(b) || bulkOf(b, model.typical) - bulkOf(a, model.typical))
      .pop();
    if (!other || use(other) === 0) break;
    const to = bestTarget(new Evenness(model.nodes), other, node)?.node;
    if (!to) continue;
    moves.set(other, to);
    put(other, to);
  }
  const cleared = accepts(node, unit);
  restore();
  return cleared ? moves : undefined;
}

/** For when no host can take an offender as things stand: moves others out of its way first. */
function clearWay(model: Model, plan: Itinerary, list: readonly Offender[]): boolean {
  if (list.length === 0) return false;
  const hasExit = (unit: Unit): boolean => model.nodes.some((node) => node !== unit.node && accepts(node, unit));
  const mobile = new Set(
    model.units.filter((unit) => unit.node && unit.movable && unit.kin.length === 0 && hasExit(unit)),
  );
  const hosts = model.nodes
    .filter((node) => node.units.some((unit) => mobile.has(unit)))
    .sort((a, b) => loadOf(a) - loadOf(b));
  const sizeOf = (moves: Map<Unit, Node>): number => [...moves.keys()].reduce((sum, unit) => sum + unit.vms.length, 0);
  for (const offender of list) {
    const { unit, from } = offender;
    const [way] = hosts
      .filter((node) => node !== from && admits(unit.demands, node) && !leavesKin(unit, node))
      .slice(0, MOST_HOSTS_TO_CLEAR)
      .flatMap((node) => {
        const moves = evictions(model, unit, node, (other) => mobile.has(other));
        return moves ? { node, moves } : [];
      })
      .sort((a, b) => sizeOf(a.moves) - sizeOf(b.moves));
    if (!way || sizeOf(way.moves) + unit.vms.length > plan.movesLeft) continue;
    const why = purpose(offender);
    for (const [other, to] of way.moves) plan.add(other, to, `makes way for ${unit.vms[0].name}`);
    plan.add(unit, way.node, why);
    return true;
  }
  return false;
}

/** Mends broken hard rules, each time with the move that mends most. */
export function repairRules(model: Model, plan: Itinerary): void {
  for (;;) {
    const list = offenders(model, plan, hardGain);
    if (!moveWorst(model, plan, list, false) && !clearWay(model, plan, list)) break;
  }
}

/** The same for the preferred spread. */
export function repairSpread(model: Model, plan: Itinerary): void {
  while (moveWorst(model, plan, offenders(model, plan, softGain), true));
}
