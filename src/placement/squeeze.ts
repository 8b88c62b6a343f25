import { bulkOf, type Node, put, roomOf, type Unit } from "./model.js";
import type { Random } from "./random.js";
import { admits, isBound, lacksZone, leavesKin, othersNear } from "./rules.js";
import type { Resources } from "./types.js";

interface Piece {
  readonly unit: Unit;
  readonly bulk: number;
  /** Whether anything but room limits where it goes. */
  readonly ruled: boolean;
  weight: number;
  /** The step before which it may not be turned out again. */
  safeUntil: number;
}

/** The room that a host would have without up to two of its pieces, and their weight. */
interface Opening extends Resources {
  readonly weight: number;
  readonly first: Piece | undefined;
  readonly second: Piece | undefined;
}

interface Bin {
  readonly node: Node;
  /** Lightest first. Dropped when the host changes. */
  openings: Opening[] | undefined;
}

const WEIGHT_GAIN = 0.05;
const LONGEST_SAFETY = 4;
const MOST_FOR_PAIRS = 24;
// What making an opening and trying a rule cost, against looking at an opening.
const OPENING_WORK = 20;
const RULE_WORK = 4;

const ownIn = (piece: Piece | undefined, tally: object): number =>
  piece?.unit.memberships.find((membership) => membership.tally === tally)?.own ?? 0;

function keepsSpread(unit: Unit, node: Node, { first, second }: Opening): boolean {
  return unit.memberships.every((membership) => {
    const { tally, own } = membership;
    const staying = othersNear(unit, membership, node) - ownIn(first, tally) - ownIn(second, tally);
    return staying + own <= tally.limit && !lacksZone(tally, node);
  });
}

/**
 * A local search that fits units into hosts that look full. A waiting unit takes the place of the lightest one or two
 * that it can, and these wait in turn. Units gain weight while they wait, so the awkward ones come to be placed first.
 */
export class Squeeze {
  /** Counted instead of time, so that results do not depend on the machine. */
  work = 0;
  private step = 0;
  private readonly pieces = new Map<Unit, Piece>();

  /** Only `units` are ever moved. */
  constructor(
    units: readonly Unit[],
    scale: Resources,
    private readonly random: Random,
  ) {
    for (const unit of units) {
      const { pins, labels, excluded } = unit.demands;
      const ruled = pins.length + labels.length + excluded.length + unit.memberships.length + unit.kin.length > 0;
      const bulk = bulkOf(unit, scale) + 1e-6;
      this.pieces.set(unit, { unit, bulk, ruled, weight: bulk, safeUntil: 0 });
    }
  }

  /** How hard the units on `node` are to place elsewhere: Infinity if one of them must stay. */
  weightOn(node: Node): number {
    return node.units.reduce((sum, unit) => sum + (this.loose(unit)?.weight ?? Number.POSITIVE_INFINITY), 0);
  }

  /** Tries to fit all of `waiting` on `nodes` before `work` reaches `limit`, and leaves the best state that it saw. */
  fit(waiting: readonly Unit[], nodes: readonly Node[], limit: number): boolean {
    const pool = waiting.flatMap((unit) => this.pieces.get(unit) ?? []);
    const bins = nodes.map((node): Bin => ({ node, openings: undefined }));
    const sinceBest = new Map<Unit, Node | undefined>();
    const shift = (unit: Unit, node: Node | undefined): void => {
      if (!sinceBest.has(unit)) sinceBest.set(unit, unit.node);
      put(unit, node);
    };
    let fewest = pool.length;
    while (pool.length > 0 && this.work < limit) {
      this.step++;
      this.work += OPENING_WORK + pool.length;
      const index = Math.floor(this.random() * pool.length);
      const piece = pool[index];
      const found = piece && this.lightestOpening(piece, bins);
      const gained = piece && found && piece.weight > found.opening.weight;
      if (piece && found) {
        pool.splice(index, 1);
        for (const out of [found.opening.first, found.opening.second]) {
          if (!out) continue;
          shift(out.unit, undefined);
          pool.push(out);
        }
        shift(piece.unit, found.bin.node);
        piece.safeUntil = this.step + 2 + Math.floor(this.random() * LONGEST_SAFETY);
        found.bin.openings = undefined;
      }
      if (!gained) for (const other of pool) other.weight += other.bulk * WEIGHT_GAIN;
      if (pool.length < fewest) {
        fewest = pool.length;
        sinceBest.clear();
      }
    }
    for (const [unit, node] of sinceBest) put(unit, node);
    return fewest === 0;
  }

  private loose(unit: Unit): Piece | undefined {
    return isBound(unit) ? undefined : this.pieces.get(unit);
  }

  private lightestOpening({ unit, ruled }: Piece, bins: readonly Bin[]): { bin: Bin; opening: Opening } | undefined {
    const { cpus, memoryMiB, diskGiB } = unit;
    const { step } = this;
    const start = Math.floor(this.random() * bins.length);
    let best: { bin: Bin; opening: Opening } | undefined;
    let lightest = Number.POSITIVE_INFINITY;
    let work = ruled ? bins.length * RULE_WORK : 0;
    for (let turn = start; turn < start + bins.length; turn++) {
      const bin = bins[turn < bins.length ? turn : turn - bins.length];
      if (!bin || (ruled && (!admits(unit.demands, bin.node) || leavesKin(unit, bin.node)))) continue;
      bin.openings ??= this.openingsOf(bin.node);
      for (const opening of bin.openings) {
        work++;
        if (opening.weight >= lightest) break;
        if (cpus > opening.cpus || memoryMiB > opening.memoryMiB || diskGiB > opening.diskGiB) continue;
        if ((opening.first?.safeUntil ?? 0) > step || (opening.second?.safeUntil ?? 0) > step) continue;
        if (ruled) work += RULE_WORK;
        if (ruled && !keepsSpread(unit, bin.node, opening)) continue;
        lightest = opening.weight;
        best = { bin, opening };
        break;
      }
    }
    this.work += work;
    return best;
  }

  private openingsOf(node: Node): Opening[] {
    const { capacity } = node;
    const without = (first?: Piece, second?: Piece): Opening => ({
      cpus: roomOf(capacity.cpus, node.cpus - (first?.unit.cpus ?? 0) - (second?.unit.cpus ?? 0)),
      memoryMiB: roomOf(
        capacity.memoryMiB,
        node.memoryMiB - (first?.unit.memoryMiB ?? 0) - (second?.unit.memoryMiB ?? 0),
      ),
      diskGiB: roomOf(capacity.diskGiB, node.diskGiB - (first?.unit.diskGiB ?? 0) - (second?.unit.diskGiB ?? 0)),
      weight: (first?.weight ?? 0) + (second?.weight ?? 0),
      first,
      second,
    });
    const openings = [without()];
    const earlier: Piece[] = [];
    for (const unit of node.units) {
      const piece = this.loose(unit);
      if (!piece) continue;
      openings.push(without(piece));
      if (earlier.length >= MOST_FOR_PAIRS) continue;
      for (const other of earlier) openings.push(without(piece, other));
      earlier.push(piece);
    }
    this.work += openings.length * OPENING_WORK;
    return openings.sort((a, b) => a.weight - b.weight);
  }
}
