import fc from "fast-check";
import { histories } from "./history.js";
import { narrate, type Observer, simulate } from "./simulate.js";

/** Plays `count` histories from `seed`. A breach is shrunk, and reported with its seed and its story. */
export async function search(seed: number, count: number, observer?: Observer): Promise<string | undefined> {
  const property = fc.asyncProperty(histories, async (history) => (await simulate(history, observer)) === undefined);
  const { failed, counterexample, numRuns, errorInstance } = await fc.check(property, { seed, numRuns: count });
  if (!failed || !counterexample) return undefined;
  const [history] = counterexample;
  const story = await narrate(history).catch(() => (errorInstance as Error).stack);
  return `${story}\n\n${JSON.stringify(history)}\n\nTo see it again: npm run simulate -- ${numRuns} ${seed}`;
}
