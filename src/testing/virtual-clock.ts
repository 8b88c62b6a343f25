import { type Clock, defineClock } from "../base/clock.js";

/** A clock on which waiting takes no real time. */
export interface VirtualClock extends Clock {
  /** Lets `ms` pass, running every timer that falls due on the way. */
  advance(ms: number): Promise<void>;
}

interface Timer {
  at: number;
  callback: () => void;
  background: boolean;
}

const isFileWork = (resource: string): boolean => resource.startsWith("FSReq") || resource.endsWith("CloseReq");

/**
 * A clock that jumps to the next timer whenever the program has nothing else to do. It waits for file I/O, so
 * `fileStore` works with it, but not for sockets or real timers.
 */
export function virtualClock(options: { start?: number } = {}): VirtualClock {
  let now = options.start ?? 0;
  let foreground = 0;
  let scheduled = false;
  // Latest first, so that the next one is popped; equal times fire in the order they were set.
  const timers: Timer[] = [];

  function firstAtOrBefore(at: number): number {
    let [low, high] = [0, timers.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((timers[middle]?.at ?? 0) > at) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  function schedule(): void {
    if (scheduled || foreground === 0) return;
    scheduled = true;
    setImmediate(tick);
  }

  function tick(): void {
    scheduled = false;
    const next = timers.at(-1);
    if (!next || foreground === 0) return;
    if (next.at > now && process.getActiveResourcesInfo().some(isFileWork)) {
      schedule();
      return;
    }
    timers.pop();
    if (!next.background) foreground--;
    now = next.at;
    schedule();
    next.callback();
  }

  const clock = defineClock(
    () => now,
    (ms, callback, { background = false } = {}) => {
      const timer = { at: now + Math.max(0, ms), callback, background };
      timers.splice(firstAtOrBefore(timer.at), 0, timer);
      if (!background) foreground++;
      schedule();
      return () => {
        const index = timers.indexOf(timer, firstAtOrBefore(timer.at));
        if (index < 0) return;
        timers.splice(index, 1);
        if (!background) foreground--;
      };
    },
  );
  return { ...clock, advance: (ms) => clock.sleep(ms) };
}
