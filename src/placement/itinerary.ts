import { checkpoint, type Node, put, type Unit } from "./model.js";
import { accepts } from "./rules.js";

export interface Trip {
  readonly unit: Unit;
  readonly from: Node;
  readonly to: Node;
  readonly why: string;
}

export type Leg = readonly [unit: Unit, to: Node];

const MOST_REFUSALS = 400;

function undo(trips: readonly Trip[]): void {
  for (const { unit, from } of trips.toReversed()) put(unit, from);
}

/** Makes all of `trips` if each is safe in its turn, and otherwise none. */
function attempt(trips: readonly Trip[], isSafe = accepts): boolean {
  for (const [index, { unit, to }] of trips.entries()) {
    if (!isSafe(to, unit)) {
      undo(trips.slice(0, index));
      return false;
    }
    put(unit, to);
  }
  return true;
}

/** The moves planned so far. Each is made on the model as it is added, so their order is safe to run. */
export class Itinerary {
  trips: Trip[] = [];
  private objection: (() => string | undefined) | undefined;
  private readonly barred = new Map<Unit, Set<Node>>();
  private refusals = 0;

  /** `movesLeft` counts VMs, not units. */
  constructor(public movesLeft: number) {}

  allows(unit: Unit): boolean {
    return unit.movable && unit.vms.length <= this.movesLeft && this.refusals < MOST_REFUSALS;
  }

  /** From now on, `propose` takes no step after which `objection` gives a reason. */
  guard(objection: () => string | undefined): void {
    this.objection = objection;
  }

  /** A guard has judged the states along these trips and no others, so the trips must stay as they are. */
  get isGuarded(): boolean {
    return this.objection !== undefined;
  }

  /** Whether this move has been proposed and refused. */
  bars(unit: Unit, to: Node): boolean {
    return this.refusals >= MOST_REFUSALS || (this.refusals > 0 && this.barred.get(unit)?.has(to) === true);
  }

  /** Adds the legs of one step, unless the guard objects. They are then barred, so that the next best is proposed. */
  propose(legs: readonly Leg[], why: string): boolean {
    if (this.objection) {
      const restore = checkpoint(legs.map(([unit]) => unit));
      const isRefused = legs.some(([unit, to]) => {
        put(unit, to);
        return this.objection?.() !== undefined;
      });
      restore();
      if (isRefused) {
        for (const [unit, to] of legs) this.barred.set(unit, (this.barred.get(unit) ?? new Set()).add(to));
        this.refusals++;
        return false;
      }
    }
    for (const [unit, to] of legs) this.add(unit, to, why);
    return true;
  }

  add(unit: Unit, to: Node, why: string): void {
    if (unit.node) this.trips.push({ unit, from: unit.node, to, why });
    this.movesLeft -= unit.vms.length;
    put(unit, to);
  }

  /** Puts `legs` in the place of the last `count` trips, if they have an order in which each is safe. */
  replace(count: number, legs: readonly Leg[], why: string, isSafe: typeof accepts): void {
    const { trips, movesLeft } = this;
    const kept = trips.length - count;
    undo(trips.slice(kept));
    this.trips = trips.slice(0, kept);
    for (const { unit } of trips.slice(kept)) this.movesLeft += unit.vms.length;
    if (this.addInSafeOrder(legs, why, isSafe)) return;
    undo(this.trips.slice(kept));
    for (const { unit, to } of trips.slice(kept)) put(unit, to);
    Object.assign(this, { trips, movesLeft });
  }

  /** Adds each leg once it is safe: one may have to wait for another to make room. It says whether all were added. */
  addInSafeOrder(legs: readonly Leg[], why: string, isSafe = accepts): boolean {
    for (let made = -1; made < this.trips.length; ) {
      made = this.trips.length;
      for (const [unit, to] of legs) if (unit.node !== to && isSafe(to, unit)) this.add(unit, to, why);
    }
    return legs.every(([unit, to]) => unit.node === to);
  }

  /** Where a unit moves twice, sends it straight to its last host if that is safe. The end state stays the same. */
  shorten(): void {
    if (this.isGuarded) return;
    const latest = new Map<Unit, Trip>();
    for (const second of [...this.trips]) {
      const first = latest.get(second.unit);
      const last = first ? this.join(first, second) : second;
      if (last) latest.set(second.unit, last);
      else latest.delete(second.unit);
    }
  }

  /** Returns the trip that now brings the unit to where `second` did, if it still needs one. */
  private join(first: Trip, second: Trip): Trip | undefined {
    const start = this.trips.indexOf(first);
    const end = this.trips.indexOf(second);
    const between = this.trips.slice(start + 1, end);
    const direct = first.from === second.to ? [] : [{ ...first, to: second.to }];
    const rest = this.trips.slice(end + 1);
    undo(this.trips.slice(start));
    const shorter = [
      [...direct, ...between],
      [...between, ...direct],
    ].find((trips) => attempt(trips));
    if (shorter) {
      this.trips = [...this.trips.slice(0, start), ...shorter, ...rest];
      this.movesLeft += (2 - direct.length) * first.unit.vms.length;
    }
    for (const { unit, to } of shorter ? rest : this.trips.slice(start)) put(unit, to);
    return shorter ? direct[0] : second;
  }
}
