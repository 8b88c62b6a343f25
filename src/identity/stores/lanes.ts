import pLimit, { type LimitFunction } from "p-limit";
import { throwIfAborted } from "../../base/errors.js";
import { abortable } from "../../base/signals.js";

export type Lanes = <T>(key: string, signal: AbortSignal | undefined, work: () => Promise<T>) => Promise<T>;

/**
 * Limits how many calls run at once, apart for each first part of a key, so that the renewal of a lock never waits
 * behind thousands of other writes.
 */
export function lanes(width: number): Lanes {
  const limits = new Map<string, LimitFunction>();
  return (key, signal, work) => {
    const lane = key.slice(0, key.indexOf("/") + 1);
    const limit = limits.get(lane) ?? pLimit(width);
    limits.set(lane, limit);
    const turn = limit(() => {
      throwIfAborted(signal);
      return work();
    });
    return abortable(turn, signal);
  };
}
