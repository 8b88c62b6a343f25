import { setMaxListeners } from "node:events";
import type { Clock } from "./clock.js";
import { abortError, DroverError, throwIfAborted } from "./errors.js";
import { formatDuration } from "./units.js";

export interface Waiting {
  clock: Clock;
  signal?: AbortSignal | undefined;
}

export interface Deadline extends Waiting {
  timeoutMs: number;
  /** What is waited for, to end "Timed out after 5m waiting for …". A function is asked at the deadline. */
  what: string | (() => string);
}

export interface LinkedController {
  signal: AbortSignal;
  abort(reason?: unknown): void;
  /** Stops listening to the parents. */
  release(): void;
}

/** A controller that also fires with any parent. `AbortSignal.any` leaks on Node 20 when a parent is long-lived. */
export function linkSignals(...parents: (AbortSignal | undefined)[]): LinkedController {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  const forward = (event: Event): void => controller.abort((event.target as AbortSignal).reason);
  for (const parent of parents) {
    if (parent?.aborted) controller.abort(parent.reason);
    else parent?.addEventListener("abort", forward, { once: true });
  }
  return {
    signal: controller.signal,
    abort: (reason) => controller.abort(reason),
    release: () => {
      for (const parent of parents) parent?.removeEventListener("abort", forward);
    },
  };
}

/** Settles like `work`, or rejects when `signal` fires even if `work` ignores it. */
export function untilAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const stop = (): void => reject(abortError(signal));
    if (signal.aborted) stop();
    else signal.addEventListener("abort", stop, { once: true });
    work.then(resolve, reject).finally(() => signal.removeEventListener("abort", stop));
  });
}

export const timedOut = ({ timeoutMs, what }: Deadline): DroverError =>
  new DroverError(
    "timeout",
    `Timed out after ${formatDuration(timeoutMs)} waiting for ${typeof what === "string" ? what : what()}.`,
  );

/** Runs `work` with a signal that fires at the deadline, and stops waiting for it then. */
export async function withDeadline<T>(deadline: Deadline, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const { clock, signal, timeoutMs } = deadline;
  throwIfAborted(signal);
  const link = linkSignals(signal);
  const cancel = clock.setTimer(timeoutMs, () => link.abort(timedOut(deadline)));
  try {
    return await untilAborted(work(link.signal), link.signal);
  } finally {
    cancel();
    link.release();
  }
}

/** Asks `look` every `intervalMs` until it gives something other than `undefined`. */
export function pollUntil<T>(
  deadline: Deadline & { intervalMs: number },
  look: (signal: AbortSignal) => Promise<T | undefined>,
): Promise<T> {
  return withDeadline(deadline, async (signal) => {
    for (;;) {
      const seen = await look(signal);
      if (seen !== undefined) return seen;
      await deadline.clock.sleep(deadline.intervalMs, signal);
    }
  });
}
