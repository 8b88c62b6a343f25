import { type Clock, defineClock } from "../base/clock.js";
import { isDiskWorkUnderWay } from "../base/disk-work.js";
import { TimerQueue } from "./timer-queue.js";

/** A clock on which waiting takes no real time. */
export interface VirtualClock extends Clock {
  /** Lets `ms` pass, running every timer that falls due on the way. */
  advance(ms: number): Promise<void>;
}

const isFileWork = (resource: string): boolean => resource.startsWith("FSReq") || resource.endsWith("CloseReq");

/**
 * A clock that jumps to the next timer whenever the program has nothing else to do. It waits for `fileStore`, but not
 * for sockets or real timers.
 *
 * @example
 * ```ts
 * import { virtualClock } from "drover/testing";
 *
 * const clock = virtualClock();
 * await clock.sleep(3_600_000); // an hour passes at once
 * ```
 */
export function virtualClock(options: { start?: number } = {}): VirtualClock {
  let now = options.start ?? 0;
  let foreground = 0;
  let scheduled = false;
  const timers = new TimerQueue();

  function schedule(): void {
    if (scheduled || foreground === 0) return;
    scheduled = true;
    setImmediate(tick);
  }

  function tick(): void {
    scheduled = false;
    const next = timers.first;
    if (!next || foreground === 0) return;
    if (next.at > now && (isDiskWorkUnderWay() || process.getActiveResourcesInfo().some(isFileWork))) {
      schedule();
      return;
    }
    timers.remove(next);
    if (!next.background) foreground--;
    now = next.at;
    schedule();
    next.callback();
  }

  const clock = defineClock(
    () => now,
    (ms, callback, { background = false } = {}) => {
      const timer = timers.add(now + Math.max(0, ms), callback, background);
      if (!background) foreground++;
      schedule();
      return () => {
        if (timers.remove(timer) && !background) foreground--;
      };
    },
  );
  return { ...clock, advance: (ms) => clock.sleep(ms) };
}
