import { asDiskWork } from "./disk-work.js";

const LONGEST_STRETCH_MS = 20;

// Taken now, since a test's fake timers would never run it.
const afterThisTurn = setImmediate;

let nextTurn: Promise<void> | undefined;
let busySince = 0;

/**
 * Lets the event loop run if it has been held for long. Promises that settle at once never let it, so long work on
 * data in memory would starve the host program's timers, its abort signals and Drover's own leases.
 */
export function pause(): Promise<void> | undefined {
  const turn = nextTurn;
  // A virtual clock must not take the pause for idleness.
  if (turn) return performance.now() - busySince < LONGEST_STRETCH_MS ? undefined : asDiskWork(() => turn);
  busySince = performance.now();
  nextTurn = new Promise((resolve) => {
    afterThisTurn(() => {
      nextTurn = undefined;
      resolve();
    });
  });
  return undefined;
}

const ITEMS_BETWEEN_PAUSES = 200;

/** `map` over a list that may be long. */
export async function mapPausing<T, R>(items: readonly T[], change: (item: T) => R): Promise<R[]> {
  const results: R[] = [];
  for (const item of items) if (results.push(change(item)) % ITEMS_BETWEEN_PAUSES === 0) await pause();
  return results;
}

/** Pure work that may be long. It yields wherever its caller may pause. */
export type Paced<T> = Generator<void, T>;
