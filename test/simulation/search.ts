import fc from "fast-check";
import { histories, historyOf } from "./history.js";
import { narrate, type Observer, simulate } from "./simulate.js";

/** A breach without its names and numbers, so that those of one cause read alike. */
export const kindOf = (breach: string): string =>
  breach
    .replace(/\[[^\]]*\]|\b(web|api|cms|job)[\w-]*|\b[abc]\b|[\da-f:.-]*\d[\da-f:.-]*/g, "…")
    .replace(/\s+/g, " ")
    .slice(0, 160);

/** Plays the history of each seed in turn, and gives each with its breach, if it has one. */
export async function* search(
  firstSeed: number,
  count: number,
  observer?: Observer,
): AsyncGenerator<[seed: number, breach: string | undefined]> {
  for (let seed = firstSeed; seed < firstSeed + count; seed++) yield [seed, await simulate(historyOf(seed), observer)];
}

/** The story of a seed's history. If it breaks a promise, it is first shrunk to the simplest that does so in the same way. */
export async function explain(seed: number): Promise<string> {
  const breach = await simulate(historyOf(seed));
  const isAlike = (other: string | undefined): boolean => other !== undefined && kindOf(other) === kindOf(breach ?? "");
  const property = fc.asyncProperty(histories, async (history) => !isAlike(await simulate(history)));
  const [history = historyOf(seed)] = (await fc.check(property, { seed, numRuns: 1 })).counterexample ?? [];
  return `${await narrate(history)}\n\n${JSON.stringify(history)}`;
}
