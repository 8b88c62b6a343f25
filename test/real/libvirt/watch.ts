import { setTimeout as sleep } from "node:timers/promises";
import { lab } from "./harness.js";

/** Counts the guests that answer, again and again, until the function that it gives is called. */
export function watch(addresses: (string | null)[]): () => Promise<number[]> {
  const lastAnswers = addresses.map(() => true);
  const counts: number[] = [];
  let isOver = false;
  // A poller for each guest, so that waiting for one that is down does not hold up the others.
  const pollers = addresses.map(async (address, index) => {
    while (!isOver) {
      const isAnswered = (await lab.get(address, "/meta-data", lastAnswers[index] ? 4000 : 1500)) !== undefined;
      lastAnswers[index] = isAnswered;
      counts.push(lastAnswers.filter(Boolean).length);
      await sleep(isAnswered ? 500 : 50);
    }
  });
  return async () => {
    isOver = true;
    await Promise.all(pollers);
    return counts;
  };
}
