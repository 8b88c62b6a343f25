import { type Node, put, RESOURCES, roomOf, type Tally, type Unit, zoneOf } from "./model.js";
import { accepts } from "./rules.js";

/** Work that searches may still do, counted in hosts tried, so that the answer is the same on every machine. */
export interface Budget {
  left: number;
}

type Choices = Map<Unit, Node[]>;

const hardTallies = (unit: Unit): Tally[] => unit.memberships.flatMap(({ tally }) => (tally.hard ? tally : []));

const hasRules = (unit: Unit): boolean =>
  unit.kin.length > 0 || hardTallies(unit).length > 0 || Object.values(unit.demands).some(({ length }) => length > 0);

/** Whether either could stand in the other's place. */
export const areAlike = (a: Unit, b: Unit): boolean =>
  RESOURCES.every((resource) => a[resource] === b[resource]) &&
  a.demands === b.demands &&
  a.kin.length + b.kin.length === 0 &&
  (a.memberships === b.memberships || hardTallies(a).length + hardTallies(b).length === 0);

/** A resource that the units need more of than is free on the hosts that could take any of them. */
export function scarceResource(
  choices: Choices,
): { resource: (typeof RESOURCES)[number]; need: number; room: number } | undefined {
  const usable = new Set([...choices.values()].flat());
  for (const resource of RESOURCES) {
    let [need, room] = [0, 0];
    for (const unit of choices.keys()) need += unit[resource];
    for (const node of usable) room += roomOf(node.capacity[resource], node[resource]);
    if (need > room) return { resource, need, room };
  }
  return undefined;
}

/** A group that must be spread, and has more members to place than zones to put them in. */
export function crampedGroup(choices: Choices): Tally | undefined {
  const groups = new Map<Tally, { members: number; zones: Set<number> }>();
  for (const [unit, nodes] of choices) {
    for (const tally of hardTallies(unit)) {
      const group = groups.get(tally) ?? { members: 0, zones: new Set() };
      groups.set(tally, group);
      group.members++;
      for (const node of nodes) group.zones.add(zoneOf(tally, node));
    }
  }
  return [...groups].find(([, { members, zones }]) => members > zones.size)?.[0];
}

export const choicesFor = (units: readonly Unit[], nodes: readonly Node[]): Choices =>
  new Map(units.map((unit) => [unit, nodes.filter((node) => accepts(node, unit))]));

/**
 * Tries every arrangement of `units`, which have no host. It gives `true` with them placed, `false` if there is no
 * arrangement, and `undefined` if the budget ran out first.
 */
export function searchExactly(units: readonly Unit[], nodes: readonly Node[], budget: Budget): boolean | undefined {
  const areHostsAlike = !units.some(hasRules);

  // A host that refuses a unit goes on refusing it as others are placed, so the choices only shrink. Kin are the
  // exception: a host that gains one of them may take the next.
  function descend(earlier: Choices): boolean | undefined {
    const choices: Choices = new Map();
    let tightest: [Unit, Node[]] | undefined;
    for (const [unit, before] of earlier) {
      if (unit.node) continue;
      const open = (unit.kin.length > 0 ? nodes : before).filter((node) => accepts(node, unit));
      budget.left -= before.length + 1;
      choices.set(unit, open);
      if (!tightest || open.length < tightest[1].length) tightest = [unit, open];
    }
    if (!tightest) return true;
    if (scarceResource(choices) || crampedGroup(choices)) return false;
    if (budget.left <= 0) return undefined;

    const [unit, open] = tightest;
    const twins = [...choices.keys()].filter((other) => other !== unit && areAlike(unit, other));
    const tried = new Set<string>();
    for (const node of open) {
      const room = RESOURCES.map((resource) => roomOf(node.capacity[resource], node[resource])).join();
      const signature = `${room} ${[...choices.values()].map((list) => Number(list.includes(node))).join("")}`;
      if (!areHostsAlike || !tried.has(signature)) {
        tried.add(signature);
        put(unit, node);
        const outcome = descend(choices);
        if (outcome) return true;
        put(unit, undefined);
        if (outcome === undefined) return undefined;
      }
      // With a twin here in its place, the same arrangements would only be tried again.
      for (const twin of twins) choices.set(twin, choices.get(twin)?.filter((other) => other !== node) ?? []);
    }
    return false;
  }

  return descend(new Map(units.map((unit) => [unit, [...nodes]])));
}
