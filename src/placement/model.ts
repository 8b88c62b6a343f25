import type { PlacementHost, PlacementVm, Resources } from "./types.js";

/** A host and what is on it. The amounts are what is used. */
export interface Node extends Resources {
  readonly index: number;
  readonly name: string;
  readonly host: PlacementHost;
  readonly capacity: Resources;
  /** Why it takes nothing new, if so. */
  closed: "cordoned" | "being drained" | undefined;
  readonly units: Unit[];
}

/** The hosts as a group is spread over them: each alone, or in zones that share a label's value. */
export interface Zoning {
  readonly label: string | undefined;
  /** By node index. A host without the label is a zone of its own. */
  readonly zoneOf: readonly number[];
  /** The zones that have a host that is open. */
  readonly openZones: ReadonlySet<number>;
}

/** How many members of one group each zone holds. */
export interface Tally {
  readonly group: string;
  readonly zoning: Zoning;
  hard: boolean;
  /** How many VMs asked for this spread. */
  members: number;
  /** The most members that a zone may hold. */
  limit: number;
  readonly counts: Map<number, number>;
}

export interface Membership {
  readonly tally: Tally;
  /** How many of the unit's VMs the tally counts. */
  own: number;
}

/** Which hosts will do, whatever is on them. Units with the same demands share one. */
export interface Demands {
  readonly pins: readonly string[];
  readonly labels: readonly (readonly [string, string])[];
  readonly excluded: readonly Readonly<Record<string, string>>[];
}

/** What is placed or moved as one: a VM, or the VMs on one host that are kept together. */
export interface Unit extends Resources {
  readonly vms: readonly [PlacementVm, ...PlacementVm[]];
  readonly demands: Demands;
  readonly memberships: readonly Membership[];
  /** The units that it should share a host with, if they are not all one yet. */
  kin: readonly Unit[];
  readonly movable: boolean;
  node: Node | undefined;
}

/** The working copy of a snapshot. */
export interface Model {
  readonly nodes: readonly Node[];
  readonly nodeByName: ReadonlyMap<string, Node>;
  readonly units: readonly Unit[];
  /** The capacity of the average host, which makes amounts of different kinds comparable. */
  readonly typical: Resources;
}

export const RESOURCES = ["cpus", "memoryMiB", "diskGiB"] as const;
export type Resource = (typeof RESOURCES)[number];

// Forgives the rounding in sums of fractions, so that three VMs of 0.1 fit 0.3.
export const ROUNDING = 1e-9;

/** Never negative, so that a VM that takes no disk still fits a host whose disk is overfull. */
export const roomOf = (capacity: number, used: number): number => Math.max(0, capacity - used) + ROUNDING;

export const shareOf = (amount: number, capacity: number): number => (capacity > 0 ? amount / capacity : 0);

export const zoneOf = (tally: Tally, node: Node): number => tally.zoning.zoneOf[node.index] ?? node.index;

export function hasRoom(node: Node, size: Resources): boolean {
  return (
    size.memoryMiB <= roomOf(node.capacity.memoryMiB, node.memoryMiB) &&
    size.cpus <= roomOf(node.capacity.cpus, node.cpus) &&
    size.diskGiB <= roomOf(node.capacity.diskGiB, node.diskGiB)
  );
}

/** The sum of the three amounts, each as a share of `scale`. */
export function bulkOf(size: Resources, scale: Resources): number {
  return (
    shareOf(size.cpus, scale.cpus) + shareOf(size.memoryMiB, scale.memoryMiB) + shareOf(size.diskGiB, scale.diskGiB)
  );
}

/** Squares make the scarcer of CPU and memory count for more. The number of VMs only breaks ties. */
export function loadOf(node: Node): number {
  const cpus = shareOf(node.cpus, node.capacity.cpus);
  const memory = shareOf(node.memoryMiB, node.capacity.memoryMiB);
  return cpus * cpus + memory * memory + node.units.length * 1e-12;
}

function count(unit: Unit, node: Node, sign: 1 | -1): void {
  node.cpus += sign * unit.cpus;
  node.memoryMiB += sign * unit.memoryMiB;
  node.diskGiB += sign * unit.diskGiB;
  for (const { tally, own } of unit.memberships) {
    const zone = zoneOf(tally, node);
    const members = (tally.counts.get(zone) ?? 0) + sign * own;
    if (members === 0) tally.counts.delete(zone);
    else tally.counts.set(zone, members);
  }
}

/** Takes `unit` off its node, if it has one, and puts it on `node`, if one is given. Checks nothing. */
export function put(unit: Unit, node: Node | undefined): void {
  if (unit.node) {
    unit.node.units.splice(unit.node.units.lastIndexOf(unit), 1);
    count(unit, unit.node, -1);
  }
  unit.node = node;
  if (node) {
    node.units.push(unit);
    count(unit, node, 1);
  }
}

/** Notes where `units` are, and returns a function that puts them back there. */
export function checkpoint(units: readonly Unit[]): () => void {
  const places = units.map((unit) => ({ unit, node: unit.node }));
  return () => {
    for (const { unit, node } of places) if (unit.node !== node) put(unit, node);
  };
}
