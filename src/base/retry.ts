import { isDroverError } from "./errors.js";
import type { Waiting } from "./wait.js";

export interface RetryOptions extends Waiting {
  attempts?: number;
  firstDelayMs?: number;
  longestDelayMs?: number;
  /** By default, an error that is `retryable` and is known to have had no effect. */
  shouldRetry?: (error: unknown) => boolean;
}

const isSafeToRepeat = (error: unknown): boolean => isDroverError(error) && error.retryable && !error.outcomeUnknown;

/** Repeats `work` with doubling pauses. `attempt` counts from 1. */
export async function retry<T>(options: RetryOptions, work: (attempt: number) => Promise<T>): Promise<T> {
  const { attempts = 4, firstDelayMs = 250, longestDelayMs = 10_000, shouldRetry = isSafeToRepeat } = options;
  for (let attempt = 1; ; attempt++) {
    try {
      return await work(attempt);
    } catch (error) {
      if (attempt >= attempts || options.signal?.aborted || !shouldRetry(error)) throw error;
      await options.clock.sleep(Math.min(firstDelayMs * 2 ** (attempt - 1), longestDelayMs), options.signal);
    }
  }
}
