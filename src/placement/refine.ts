import { Evenness } from "./evenness.js";
import type { Itinerary, Leg } from "./itinerary.js";
import { checkpoint, type Model, type Node, put, ROUNDING, type Unit } from "./model.js";
import { pickFrom, type Random, seededRandom } from "./random.js";
import { isFree, welcomes } from "./rules.js";

const TRIES_A_MOVE = 900;
const MOST_TRIES = 200_000;
/** At first a change may make the score worse by this share, so that the search gets out of a dead end. */
const FIRST_SLACK = 0.012;

/** Makes the legs if each is welcome in its turn, and otherwise none. */
function attempt(legs: readonly Leg[]): boolean {
  const restore = checkpoint(legs.map(([unit]) => unit));
  for (const [unit, to] of legs) {
    if (unit.node === to || !welcomes(to, unit)) {
      restore();
      return false;
    }
    put(unit, to);
  }
  return true;
}

/** A small change to a set of moves. With `instead`, that unit moves, and the first goes back home. */
interface Variation {
  legs: Leg[];
  instead?: Unit;
}

interface Choices {
  homes: ReadonlyMap<Unit, Node>;
  moved: Unit[];
  free: readonly Unit[];
  open: readonly Node[];
  random: Random;
}

/** Gives a moved unit another target, the target of another moved unit, or another unit to go in its place. */
function vary(unit: Unit, { homes, moved, free, open, random }: Choices): Variation | undefined {
  const [home, target, anywhere] = [homes.get(unit), unit.node, pickFrom(open, random)];
  if (!home || !target || !anywhere) return undefined;
  const kind = random();
  if (kind > 0.85) return anywhere === home ? undefined : { legs: [[unit, anywhere]] };
  const other = pickFrom(kind < 0.25 ? moved : kind < 0.6 ? home.units : free, random);
  const otherHome = other && homes.get(other);
  if (!other?.node || !otherHome || other === unit) return undefined;
  if (other.node !== otherHome) {
    const goesHome = other.node === home || target === otherHome;
    return goesHome
      ? undefined
      : {
          legs: [
            [unit, other.node],
            [other, target],
          ],
        };
  }
  const to = random() < 0.7 ? target : anywhere;
  return other.vms.length === unit.vms.length
    ? {
        legs: [
          [unit, home],
          [other, to],
        ],
        instead: other,
      }
    : undefined;
}

/** As many moves that leave the load more even, if it finds any. It leaves the model in any state. */
function search({ nodes }: Model, homes: ReadonlyMap<Unit, Node>): Leg[] | undefined {
  const evenness = new Evenness(nodes);
  const free = [...homes.keys()];
  const moved = free.filter((unit) => unit.node !== homes.get(unit));
  const choices = { homes, moved, free, open: evenness.gauges.map(({ node }) => node), random: seededRandom() };
  const tries = Math.min(MOST_TRIES, TRIES_A_MOVE * moved.length);
  let [score, lowest] = [evenness.score, evenness.score];
  let best: Leg[] | undefined;
  for (let left = tries; left > 0; left--) {
    const slot = left % moved.length;
    const variation = vary(moved[slot] as Unit, choices);
    const after = variation ? evenness.scoreAfterLegs(variation.legs) : Number.POSITIVE_INFINITY;
    if (!variation || after >= score + (lowest * FIRST_SLACK * left) / tries || !attempt(variation.legs)) continue;
    if (variation.instead) moved[slot] = variation.instead;
    evenness.refresh();
    score = after;
    if (score < lowest - ROUNDING) [lowest, best] = [score, moved.map((unit) => [unit, unit.node as Node])];
  }
  return best;
}

/** The best move first is not always among the best few, so a search looks for a better set in place of the last `count`. */
export function refine(model: Model, plan: Itinerary, count: number, why: string): void {
  const trips = plan.trips.slice(plan.trips.length - count);
  const homes = new Map(model.units.flatMap((unit) => (unit.node && isFree(unit) ? [[unit, unit.node] as const] : [])));
  for (const { unit, from } of trips.toReversed()) homes.set(unit, from);
  const restore = checkpoint([...homes.keys()]);
  const legs = search(model, homes);
  restore();
  if (legs) plan.replace(count, legs, why, welcomes);
}
