import { bulkOf, checkpoint, hasRoom, type Model, type Node, put, RESOURCES, roomOf, type Unit } from "./model.js";
import { hardestFirst } from "./order.js";
import type { Random } from "./random.js";
import { admits, crowding } from "./rules.js";
import { Squeeze } from "./squeeze.js";
import { leastCrowded, placeByRank } from "./strategies.js";
import type { Effort } from "./types.js";

/** The work that a search may do. A few units have few arrangements, so they get less. */
function budgetFor(units: readonly Unit[], effort: Effort): number {
  return effort === "quick" ? Math.min(1e6, 2000 * units.length) : Math.min(6e7, 6000 * units.length ** 2);
}

/** First-fit decreasing: hosts in use come first, fullest first, and then empty ones, largest first. */
export function firstFit(model: Model, units: readonly Unit[]): void {
  const rank = (node: Node): number =>
    node.units.length > 0 ? -1e6 - bulkOf(node, node.capacity) : -bulkOf(node.capacity, model.typical);
  const ranks = new Map([...model.nodes].sort((a, b) => rank(a) - rank(b)).map((node, index) => [node, index]));
  placeByRank(model, hardestFirst(model, units), (node) => ranks.get(node) ?? 0);
}

/** Whether the sums allow `units`, which are on none of `nodes`, to be added to them. */
function sumsAllow(units: readonly Unit[], nodes: readonly Node[]): boolean {
  return RESOURCES.every(
    (resource) =>
      units.reduce((sum, unit) => sum + unit[resource], 0) <=
      nodes.reduce((sum, node) => sum + roomOf(node.capacity[resource], node[resource]), 0),
  );
}

/** A search heeds only limits, so this gives back the preferred spread that it cost without need. */
function spreadAgain(nodes: readonly Node[], units: readonly Unit[]): void {
  for (let changed = true; changed; ) {
    changed = false;
    for (const unit of units) {
      const now = unit.node ? crowding(unit, unit.node) : 0;
      const roomier = now > 0 ? leastCrowded(nodes, unit) : [];
      const to = roomier.find((node) => node.units.length > 0) ?? roomier[0];
      if (!to || crowding(unit, to) >= now) continue;
      put(unit, to);
      changed = true;
    }
  }
}

const countPlaced = (units: readonly Unit[]): number =>
  units.reduce((sum, unit) => sum + (unit.node ? unit.vms.length : 0), 0);

/** Those of `waiting` that some host could take if none of `units` were placed. */
function withHope(nodes: readonly Node[], units: readonly Unit[], waiting: readonly Unit[]): Unit[] {
  const restore = checkpoint(units);
  for (const unit of units) put(unit, undefined);
  const hopeful = waiting.filter((unit) => nodes.some((node) => hasRoom(node, unit) && admits(unit.demands, node)));
  restore();
  return hopeful;
}

/** A strategy can strand a unit that another arrangement would fit. This rearranges `units` if that places more VMs. */
export function fitTheRest(model: Model, units: readonly Unit[], effort: Effort, random: Random): void {
  if (units.every((unit) => unit.node) || !units.some((unit) => unit.node)) return;
  const nodes = model.nodes.filter((node) => !node.closed);
  const waiting = (): Unit[] =>
    withHope(
      nodes,
      units,
      units.filter((unit) => !unit.node),
    );
  const stranded = waiting();
  if (stranded.length === 0 || (effort === "quick" && !sumsAllow(stranded, nodes))) return;
  const before = countPlaced(units);
  const restore = checkpoint(units);
  const search = new Squeeze(units, model.typical, random);
  const budget = budgetFor(units, effort);
  if (!search.fit(stranded, nodes, budget / 2)) {
    // Too much may be out of place for single exchanges, so start again from a tight packing.
    const searched = countPlaced(units);
    const restoreSearched = checkpoint(units);
    for (const unit of units) put(unit, undefined);
    firstFit(model, units);
    search.fit(waiting(), nodes, budget);
    if (countPlaced(units) <= searched) restoreSearched();
  }
  if (countPlaced(units) > before) spreadAgain(nodes, units);
  else restore();
}

/** Runs `work` while no zone may hold more of a group than the group's fullest zone does now. */
function withSpreadHeld(units: readonly Unit[], work: () => void): void {
  const soft = new Set(units.flatMap((unit) => unit.memberships.flatMap(({ tally }) => (tally.hard ? [] : tally))));
  for (const tally of soft) tally.limit = [...tally.counts.values()].reduce((most, count) => Math.max(most, count), 1);
  work();
  for (const tally of soft) tally.limit = Number.POSITIVE_INFINITY;
}

/** Empties one host after another by squeezing its units into the other hosts in use. */
export function closeHosts(model: Model, units: readonly Unit[], effort: Effort, random: Random): void {
  const open = model.nodes.filter((node) => !node.closed);
  const inUse = (): Node[] => open.filter((node) => node.units.length > 0);
  const before = inUse().length;
  const restoreAll = checkpoint(units);
  const search = new Squeeze(units, model.typical, random);
  const budget = budgetFor(units, effort);
  const tried = new Set<Node>();
  withSpreadHeld(units, () => {
    while (search.work < budget) {
      search.work += units.length + open.length;
      const used = inUse();
      const [lightest] = used
        .map((node) => ({ node, weight: search.weightOn(node) }))
        .filter(({ node, weight }) => Number.isFinite(weight) && !tried.has(node))
        .sort((a, b) => a.weight - b.weight);
      if (!lightest) return;
      const others = used.filter((node) => node !== lightest.node);
      const leaving = [...lightest.node.units];
      const couldGo = (unit: Unit): boolean => others.some((node) => admits(unit.demands, node));
      const restore = checkpoint(units);
      if (sumsAllow(leaving, others) && leaving.every(couldGo)) {
        for (const unit of leaving) put(unit, undefined);
        // Some work is kept back, since among unlike hosts another may be easier to empty.
        if (search.fit(leaving, others, search.work + (budget - search.work) * 0.8)) continue;
      }
      restore();
      tried.add(lightest.node);
    }
  });
  if (inUse().length < before) spreadAgain(open, units);
  if (inUse().length >= before) restoreAll();
}
