import { bulkOf, type Demands, type Model, ROUNDING, type Unit } from "./model.js";
import { admits, isBound } from "./rules.js";
import type { Resources } from "./types.js";

function groupBy<Key>(units: readonly Unit[], keyOf: (unit: Unit) => Key): Map<Key, readonly Unit[]> {
  // Copies of a very long list are what make the collector run, so none is made without need.
  const [first] = units;
  if (first && units.every((unit) => keyOf(unit) === keyOf(first))) return new Map([[keyOf(first), units]]);
  const groups = new Map<Key, Unit[]>();
  for (const unit of units) {
    const key = keyOf(unit);
    const group = groups.get(key);
    if (group) group.push(unit);
    else groups.set(key, [unit]);
  }
  return groups;
}

export const boundFirst = (units: readonly Unit[]): Unit[] => [
  ...units.filter(isBound),
  ...units.filter((unit) => !isBound(unit)),
];

// `flat` takes several times as long.
function joined(lists: readonly (readonly Unit[])[]): readonly Unit[] {
  if (lists.length === 1) return lists[0] ?? [];
  const all = new Array<Unit>(lists.reduce((sum, { length }) => sum + length, 0));
  let next = 0;
  for (const list of lists) for (const unit of list) all[next++] = unit;
  return all;
}

function largestFirst(units: readonly Unit[], scale: Resources): readonly Unit[] {
  // Real fleets have few sizes, so this sorts far fewer things than there are units.
  const bySize = [...groupBy(units, (unit) => Math.round(bulkOf(unit, scale) / ROUNDING))].sort(([a], [b]) => b - a);
  return joined(bySize.map(([, alike]) => alike));
}

// A group that is placed piecemeal makes the host tree find out again, for each piece, where its members are.
const LARGE_GROUP = 32;

const inLargeGroup = (unit: Unit): boolean => (unit.memberships[0]?.tally.members ?? 0) >= LARGE_GROUP;

/** Units with the fewest hosts to choose from go first, and among those the largest, while there is most room. */
export function hardestFirst({ nodes, typical }: Model, units: readonly Unit[]): readonly Unit[] {
  const choices = (demands: Demands): number => nodes.reduce((sum, node) => sum + Number(admits(demands, node)), 0);
  const byDemands = groupBy(units, (unit) => (isBound(unit) ? undefined : unit.demands));
  const runs = [...byDemands]
    .map(([demands, run]) => ({ run, choices: demands ? choices(demands) : -1 }))
    .sort((a, b) => a.choices - b.choices)
    .map(({ run }) => {
      const byGroup = groupBy(largestFirst(run, typical), (unit) =>
        inLargeGroup(unit) ? unit.memberships : undefined,
      );
      const rest = byGroup.get(undefined) ?? [];
      byGroup.delete(undefined);
      return joined([...byGroup.values(), rest]);
    });
  return joined(runs);
}
