import { labelOf } from "./build-model.js";
import { type Demands, hasRoom, type Membership, type Node, type Tally, type Unit, zoneOf } from "./model.js";

// Sharing a rack outweighs any sharing of hosts inside one.
const LABEL_WEIGHT = 2 ** 20;

const weightOf = (tally: Tally): number => (tally.zoning.label === undefined ? 1 : LABEL_WEIGHT);

/** Whether the pins and labels hold on `node`. These bind a VM that is there already, too. */
export function suits({ pins, labels }: Demands, node: Node): boolean {
  for (const pin of pins) if (pin !== node.name) return false;
  for (const [label, value] of labels) if (labelOf(node.host, label) !== value) return false;
  return true;
}

/** Whether `node` is open to units with these demands, whatever is on it. */
export function admits(demands: Demands, node: Node): boolean {
  if (node.closed !== undefined || !suits(demands, node)) return false;
  for (const excluded of demands.excluded) if (Object.hasOwn(excluded, node.name)) return false;
  return true;
}

/** The members of the group in the zone of `node`, apart from the unit's own. */
export function othersNear(unit: Unit, { tally, own }: Membership, node: Node): number {
  const zone = zoneOf(tally, node);
  return (tally.counts.get(zone) ?? 0) - (unit.node && zoneOf(tally, unit.node) === zone ? own : 0);
}

/** A hard spread over a label cannot be vouched for on a host without that label. */
export function lacksZone({ hard, zoning }: Tally, node: Node): boolean {
  return hard && zoning.label !== undefined && labelOf(node.host, zoning.label) === undefined;
}

export function breaksSpread(unit: Unit, membership: Membership, node: Node): boolean {
  return (
    othersNear(unit, membership, node) + membership.own > membership.tally.limit || lacksZone(membership.tally, node)
  );
}

export const isSettled = ({ node }: Unit): boolean => node !== undefined && node.closed !== "being drained";

export function leavesKin(unit: Unit, node: Node): boolean {
  return unit.kin.length > 0 && unit.kin.some(isSettled) && !unit.kin.some((other) => other.node === node);
}

/** How much company of its own groups `unit` would have on `node`: 0 is none, and Infinity breaks a hard rule. */
export function crowding(unit: Unit, node: Node): number {
  if (leavesKin(unit, node)) return Number.POSITIVE_INFINITY;
  let total = 0;
  for (const membership of unit.memberships) {
    const { tally, own } = membership;
    const others = othersNear(unit, membership, node);
    if (others + own > tally.limit || lacksZone(tally, node)) return Number.POSITIVE_INFINITY;
    total += others * own * weightOf(tally);
  }
  return total;
}

/** A bound below which no open host's crowding lies, for a unit without a node. It lets a search stop early. */
export function leastCrowding(unit: Unit): number {
  let total = 0;
  for (const { tally, own } of unit.memberships) {
    const { label, openZones } = tally.zoning;
    if (label === undefined || tally.hard || tally.counts.size < openZones.size) continue;
    let least = Number.POSITIVE_INFINITY;
    for (const zone of openZones) least = Math.min(least, tally.counts.get(zone) ?? 0);
    if (openZones.size > 0) total += least * own * LABEL_WEIGHT;
  }
  return total;
}

/** The crowding if every hard rule lets `unit` go to `node`, and otherwise Infinity. */
export function costOf(unit: Unit, node: Node): number {
  return hasRoom(node, unit) && admits(unit.demands, node) ? crowding(unit, node) : Number.POSITIVE_INFINITY;
}

export const accepts = (node: Node, unit: Unit): boolean => costOf(unit, node) < Number.POSITIVE_INFINITY;

export const isBound = (unit: Unit): boolean => unit.demands.pins.length > 0 || unit.kin.length > 0;

export const isFree = (unit: Unit): boolean => unit.movable && !isBound(unit);

/** Whether every rule lets `unit` go to `node`, the preferred spread included. */
export function welcomes(node: Node, unit: Unit): boolean {
  const cost = costOf(unit, node);
  return (
    cost === 0 || (cost < Number.POSITIVE_INFINITY && unit.node !== undefined && cost <= crowding(unit, unit.node))
  );
}
