import { abortError } from "./errors.js";

/** The source of time. Tests pass `virtualClock()` from `drover/testing`. */
export interface Clock {
  /** Milliseconds since the epoch. */
  now(): number;
  /** Resolves after `ms`, or rejects as soon as `signal` fires. */
  sleep(ms: number, signal?: AbortSignal): Promise<void>;
  /** Calls `callback` after `ms` and returns a function that cancels it. A `background` timer keeps nothing alive. */
  setTimer(ms: number, callback: () => void, options?: { background?: boolean }): () => void;
}

/** Builds the whole of a clock from its two primitives. */
export function defineClock(now: Clock["now"], setTimer: Clock["setTimer"]): Clock {
  const sleep = (ms: number, signal?: AbortSignal): Promise<void> =>
    new Promise((resolve, reject) => {
      if (signal?.aborted) return reject(abortError(signal));
      const stop = (): void => {
        cancel();
        if (signal) reject(abortError(signal));
      };
      const cancel = setTimer(ms, () => {
        signal?.removeEventListener("abort", stop);
        resolve();
      });
      signal?.addEventListener("abort", stop, { once: true });
    });
  return { now, setTimer, sleep };
}

// Node fires a longer timer at once.
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export const systemClock: Clock = defineClock(
  () => Date.now(),
  (ms, callback, options) => {
    const timer = setTimeout(callback, Math.min(ms, LONGEST_TIMER_MS));
    if (options?.background) timer.unref();
    return () => clearTimeout(timer);
  },
);
