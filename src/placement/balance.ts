import { Evenness, type Gauge } from "./evenness.js";
import type { Itinerary, Leg } from "./itinerary.js";
import { type Model, type Node, put, ROUNDING, type Unit } from "./model.js";
import { refine } from "./refine.js";
import { isFree, welcomes } from "./rules.js";
import type { Effort } from "./types.js";

// Divided by the number of hosts, since one move matters less among more. At 20 hosts it is 0.01 of a point.
const LEAST_GAIN = 0.002;
// How many of the most and least loaded hosts, by CPU and by memory, are searched. It bounds the work of a step.
const MOVE_WIDTH = 48;
const EXCHANGE_WIDTHS = [3, 24];
const WHY = "evens the load";

/** The score that a step must get below to be worth its migrations. */
const barOf = ({ score, gauges }: Evenness): number => score - LEAST_GAIN / gauges.length;

function extremes(gauges: readonly Gauge[], width: number, sign: 1 | -1): readonly Gauge[] {
  if (gauges.length <= 2 * width) return gauges;
  const top = (load: "cpus" | "memory"): Gauge[] =>
    gauges.toSorted((a, b) => sign * (b[load] - a[load])).slice(0, width);
  return [...new Set([...top("cpus"), ...top("memory")])];
}

function bestMove(evenness: Evenness, plan: Itinerary, bar: number): Leg[] | undefined {
  const targets = extremes(evenness.gauges, MOVE_WIDTH, -1);
  let best: Leg[] | undefined;
  let lowest = bar;
  for (const from of extremes(evenness.gauges, MOVE_WIDTH, 1)) {
    for (const unit of from.node.units) {
      if (!isFree(unit) || !plan.allows(unit)) continue;
      for (const to of targets) {
        const score = evenness.scoreAfter(from, to, unit.cpus, unit.memoryMiB);
        if (score >= lowest || to === from || plan.bars(unit, to.node) || !welcomes(to.node, unit)) continue;
        lowest = score;
        best = [[unit, to.node]];
      }
    }
  }
  return best;
}

/** An exchange is two moves, and the first must fit before the second has made room. */
function inTurn(first: Unit, home: Node, second: Unit, away: Node): Leg[] | undefined {
  if (!welcomes(away, first)) return undefined;
  put(first, away);
  const safe = welcomes(home, second);
  put(first, home);
  return safe
    ? [
        [first, away],
        [second, home],
      ]
    : undefined;
}

function bestExchange(evenness: Evenness, plan: Itinerary, bar: number, width: number): Leg[] | undefined {
  const withUnits = (sign: 1 | -1): { gauge: Gauge; units: Unit[] }[] =>
    extremes(evenness.gauges, width, sign).map((gauge) => ({
      gauge,
      units: distinct(gauge.node.units.filter(isFree)),
    }));
  const targets = withUnits(-1);
  let best: Leg[] | undefined;
  let lowest = bar;
  for (const { gauge: from, units } of withUnits(1)) {
    for (const { gauge: to, units: others } of targets) {
      for (const unit of to === from ? [] : units) {
        for (const other of others) {
          const score = evenness.scoreAfter(from, to, unit.cpus - other.cpus, unit.memoryMiB - other.memoryMiB);
          if (score >= lowest || unit.vms.length + other.vms.length > plan.movesLeft) continue;
          if (plan.bars(unit, to.node) || plan.bars(other, from.node)) continue;
          const legs = inTurn(unit, from.node, other, to.node) ?? inTurn(other, to.node, unit, from.node);
          if (legs) [best, lowest] = [legs, score];
        }
      }
    }
  }
  return best;
}

/** One of each kind: units of one size with the same rules are interchangeable. */
function distinct(units: readonly Unit[]): Unit[] {
  const kinds = new Map<string, Unit>();
  return units.filter((unit) => {
    const size = `${unit.cpus} ${unit.memoryMiB} ${unit.diskGiB} ${unit.vms.length}`;
    const twin = kinds.get(size);
    kinds.set(size, unit);
    return twin?.demands !== unit.demands || twin.memberships !== unit.memberships;
  });
}

/** Whether each host is off its fair share by no more than a middling VM, and by no more than a quarter. */
function isNearlyEven(model: Model): boolean {
  const nodes = model.nodes.filter((node) => !node.closed);
  return (["cpus", "memoryMiB"] as const).every((resource) => {
    const sizes = Float64Array.from(nodes.flatMap((node) => node.units.map((unit) => unit[resource]))).sort();
    const middling = sizes[(sizes.length - 1) >> 1] ?? 0;
    const capacity = nodes.reduce((sum, node) => sum + node.capacity[resource], 0);
    const used = nodes.reduce((sum, node) => sum + node[resource], 0);
    return nodes.every((node) => {
      const fair = capacity > 0 ? (used * node.capacity[resource]) / capacity : node[resource];
      return Math.abs(node[resource] - fair) <= Math.min(middling, fair / 4) + ROUNDING;
    });
  });
}

/** Adds the move that evens the load most, again and again, until none is worth making. */
export function balance(model: Model, plan: Itinerary, effort: Effort): void {
  // Otherwise each repair, which leaves one host a VM up and another a VM down, would drag a second move after it.
  if (effort === "quick" && isNearlyEven(model)) return;
  const repairs = plan.trips.length;
  while (plan.movesLeft > 0) {
    const evenness = new Evenness(model.nodes);
    const bar = barOf(evenness);
    let legs = bestMove(evenness, plan, bar);
    for (const width of effort === "thorough" ? EXCHANGE_WIDTHS : []) legs ??= bestExchange(evenness, plan, bar, width);
    if (!legs) return;
    plan.propose(legs, WHY);
  }
  if (!plan.isGuarded) refine(model, plan, plan.trips.length - repairs, WHY);
}
