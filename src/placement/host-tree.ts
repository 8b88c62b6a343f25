import { type Node, roomOf, type Unit } from "./model.js";
import { admits, crowding, leastCrowding } from "./rules.js";

const BARRED = Number.POSITIVE_INFINITY;

/** The best that any host below has to offer, in each respect apart. A leaf is one host. */
class Branch {
  parent: Branch | undefined;
  /** Crowding above the least possible, as far as it has been found out. It ranks before `rank`. */
  penalty = 0;
  rank = 0;
  cpus = 0;
  memoryMiB = 0;
  diskGiB = 0;

  constructor(
    readonly node: Node | undefined,
    readonly left?: Branch,
    readonly right?: Branch,
  ) {}

  beats(other: Branch): boolean {
    return this.penalty < other.penalty || (this.penalty === other.penalty && this.rank < other.rank);
  }

  /** Returns whether anything changed. */
  gather(): boolean {
    const { left, right } = this;
    if (!left || !right) return false;
    const { penalty, rank } = right.beats(left) ? right : left;
    const cpus = Math.max(left.cpus, right.cpus);
    const memoryMiB = Math.max(left.memoryMiB, right.memoryMiB);
    const diskGiB = Math.max(left.diskGiB, right.diskGiB);
    const sameRoom = cpus === this.cpus && memoryMiB === this.memoryMiB && diskGiB === this.diskGiB;
    if (sameRoom && rank === this.rank && penalty === this.penalty) return false;
    this.penalty = penalty;
    this.rank = rank;
    this.cpus = cpus;
    this.memoryMiB = memoryMiB;
    this.diskGiB = diskGiB;
    return true;
  }

  /** The best leaf with room for `unit`, if it beats `best`, and otherwise `best`. */
  search(unit: Unit, best: Branch | undefined): Branch | undefined {
    if (this.penalty === BARRED || (best && !this.beats(best))) return best;
    if (unit.memoryMiB > this.memoryMiB || unit.cpus > this.cpus || unit.diskGiB > this.diskGiB) return best;
    const { left, right } = this;
    if (!left || !right) return this;
    return right.beats(left)
      ? left.search(unit, right.search(unit, best))
      : right.search(unit, left.search(unit, best));
  }
}

/**
 * Finds the least crowded host of lowest rank in about log(hosts) steps. Rules are tried only on the host that would
 * win, and a refusal is remembered for as long as the units that follow have the same demands or group.
 */
export class HostTree {
  private readonly root: Branch | undefined;
  /** By node index. */
  private readonly leaves: (Branch | undefined)[];
  private readonly barred: Branch[] = [];
  private readonly crowded: Branch[] = [];
  private last: Unit | undefined;
  private floor = 0;

  constructor(
    nodes: readonly Node[],
    private readonly rankOf: (node: Node) => number,
  ) {
    this.leaves = nodes.map(() => undefined);
    const open = nodes.filter((node) => node.closed === undefined);
    this.root = open.length > 0 ? this.grow(open, 0, open.length) : undefined;
  }

  /** Units may only be added to nodes while the tree is in use, and `changed` must be told of each. */
  choose(unit: Unit): Node | undefined {
    this.forgetFor(unit);
    for (;;) {
      const leaf = this.root?.search(unit, undefined);
      if (!leaf?.node) return undefined;
      if (!admits(unit.demands, leaf.node)) {
        this.barred.push(leaf);
        this.penalise(leaf, BARRED);
        continue;
      }
      const penalty = crowding(unit, leaf.node) - this.floor;
      if (penalty <= leaf.penalty) return leaf.node;
      if (leaf.penalty === 0) this.crowded.push(leaf);
      this.penalise(leaf, penalty);
    }
  }

  changed(node: Node): void {
    const leaf = this.leaves[node.index];
    if (!leaf) return;
    this.measure(leaf, node);
    this.penalise(leaf, leaf.penalty);
  }

  private forgetFor(unit: Unit): void {
    const { last } = this;
    const floor = leastCrowding(unit);
    const sameDemands = last?.demands === unit.demands;
    const sameGroups = last?.memberships === unit.memberships && last.kin.length + unit.kin.length === 0;
    if (!sameDemands) this.pardon(this.barred);
    if (!sameDemands || !sameGroups || floor !== this.floor) this.pardon(this.crowded);
    this.last = unit;
    this.floor = floor;
  }

  private pardon(leaves: Branch[]): void {
    for (let leaf = leaves.pop(); leaf; leaf = leaves.pop()) this.penalise(leaf, 0);
  }

  private penalise(leaf: Branch, penalty: number): void {
    leaf.penalty = penalty;
    let branch = leaf.parent;
    while (branch?.gather()) branch = branch.parent;
  }

  private measure(leaf: Branch, node: Node): void {
    leaf.rank = this.rankOf(node);
    leaf.cpus = roomOf(node.capacity.cpus, node.cpus);
    leaf.memoryMiB = roomOf(node.capacity.memoryMiB, node.memoryMiB);
    leaf.diskGiB = roomOf(node.capacity.diskGiB, node.diskGiB);
  }

  private grow(nodes: readonly Node[], from: number, to: number): Branch {
    const node = nodes[from];
    if (node && to - from === 1) {
      const leaf = new Branch(node);
      this.leaves[node.index] = leaf;
      this.measure(leaf, node);
      return leaf;
    }
    const middle = (from + to) >> 1;
    const [left, right] = [this.grow(nodes, from, middle), this.grow(nodes, middle, to)];
    const branch = new Branch(undefined, left, right);
    left.parent = branch;
    right.parent = branch;
    branch.gather();
    return branch;
  }
}
