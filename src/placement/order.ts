import { bulkOf, type Demands, type Model, type Unit } from "./model.js";
import { admits } from "./rules.js";

function groupBy<Key>(units: readonly Unit[], keyOf: (unit: Unit) => Key): Map<Key, Unit[]> {
  const groups = new Map<Key, Unit[]>();
  for (const unit of units) {
    const key = keyOf(unit);
    const group = groups.get(key);
    if (group) group.push(unit);
    else groups.set(key, [unit]);
  }
  return groups;
}

export const isBound = (unit: Unit): boolean => unit.demands.pins.length > 0 || unit.kin.length > 0;

export const boundFirst = (units: readonly Unit[]): Unit[] => [
  ...units.filter(isBound),
  ...units.filter((unit) => !isBound(unit)),
];

function largestFirst(units: readonly Unit[], sizeOf: (unit: Unit) => number): Unit[] {
  // Real fleets have few sizes, so this sorts far fewer things than there are units.
  return [...groupBy(units, sizeOf)].sort(([a], [b]) => b - a).flatMap(([, alike]) => alike);
}

// A group that is placed piecemeal makes the host tree find out again, for each piece, where its members are.
const LARGE_GROUP = 32;

function withLargeGroupsInRuns(units: readonly Unit[]): Unit[] {
  const grouped = units.filter((unit) => unit.memberships.length > 0);
  const large = new Map(
    [...groupBy(grouped, (unit) => unit.memberships)].filter(([, { length }]) => length >= LARGE_GROUP),
  );
  return large.size === 0
    ? [...units]
    : [...[...large.values()].flat(), ...units.filter((unit) => !large.has(unit.memberships))];
}

/** Units with the fewest hosts to choose from go first, and among those the largest, while there is most room. */
export function hardestFirst(model: Model, units: readonly Unit[]): Unit[] {
  const sizeOf = (unit: Unit): number => bulkOf(unit, model.typical);
  const choices = (demands: Demands): number =>
    model.nodes.reduce((sum, node) => sum + Number(admits(demands, node)), 0);
  const free = largestFirst(
    units.filter((unit) => !isBound(unit)),
    sizeOf,
  );
  const runs = [...groupBy(free, (unit) => unit.demands)]
    .map(([demands, run]) => ({ run, choices: choices(demands) }))
    .sort((a, b) => a.choices - b.choices);
  return [...units.filter(isBound), ...runs.flatMap(({ run }) => withLargeGroupsInRuns(run))];
}
