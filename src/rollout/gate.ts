import { DroverError, messageOf, throwIfAborted } from "../base/errors.js";
import { formatDuration } from "../base/units.js";
import { untilAborted, withDeadline } from "../base/wait.js";
import { observe } from "./headcount.js";
import { Prober } from "./prober.js";
import type { Run } from "./run.js";

/** Resolves once the item has been healthy for `minReady`, on looks that all began after this call. */
export type Gate<T> = (item: T, signal: AbortSignal) => Promise<void>;

/** A health check's answer that waiting will not change, so the gate fails at once. */
export class LastingFault extends DroverError {
  constructor(message: string) {
    super("unhealthy", message);
  }
}

interface Fault {
  text: string;
  cause?: unknown;
}

/** Gates that ask at about the same time share one call to the platform, but never one that has already begun. */
function shareObservations<T>(run: Run<T>, signal: AbortSignal): (item: T) => Promise<boolean | undefined> {
  let previous: Promise<unknown> = Promise.resolve();
  let open: { items: T[]; answers: Promise<readonly (boolean | undefined)[]> } | undefined;
  return async (item) => {
    if (!open) {
      const items: T[] = [];
      const answers = previous.then(() => {
        open = undefined;
        return observe(run, items, signal);
      });
      previous = answers.catch(() => {});
      open = { items, answers };
    }
    const index = open.items.push(item) - 1;
    return (await open.answers)[index];
  };
}

export function createGate<T>(run: Run<T>, runSignal: AbortSignal): Gate<T> {
  const { clock } = run.job;
  const { intervalMs, healthTimeoutMs, minReadyMs } = run.timings;
  const isRunning = shareObservations(run, runSignal);

  /** What is wrong with the item, if anything. */
  async function findFault(item: T, prober: Prober<T>, signal: AbortSignal): Promise<Fault | undefined> {
    try {
      const running = !run.job.observe || (await untilAborted(isRunning(item), signal));
      if (!running) return { text: running === false ? "It was not running." : "Its state was unknown." };
      const answer = await prober.ask(item);
      if (answer === true) return undefined;
      return { text: `The health check gave ${answer === false ? "false" : "something other than true or false"}.` };
    } catch (cause) {
      throwIfAborted(signal);
      return { text: messageOf(cause), cause };
    }
  }

  return async (item, outer) => {
    if (!run.canSee && minReadyMs === 0) return;
    let last: Fault = { text: "No probe was answered." };
    const watch = async (signal: AbortSignal): Promise<void> => {
      const prober = new Prober(run, signal);
      for (let since: number | undefined; ; ) {
        const fault = await findFault(item, prober, signal);
        if (fault?.cause instanceof LastingFault) throw fault.cause;
        last = fault ?? last;
        since = fault ? undefined : (since ?? clock.now());
        const leftMs = since === undefined ? intervalMs : since + minReadyMs - clock.now();
        if (leftMs <= 0) return;
        await prober.pause(Math.min(intervalMs, leftMs));
      }
    };
    try {
      await withDeadline({ clock, signal: outer, timeoutMs: healthTimeoutMs + minReadyMs, what: "health" }, watch);
    } catch (error) {
      throwIfAborted(outer);
      const evidence = (await run.job.evidence?.(item)) ?? "";
      if (error instanceof LastingFault) throw new DroverError("unhealthy", error.message + evidence);
      const goal = minReadyMs > 0 ? `stay healthy for ${formatDuration(minReadyMs)}` : "become healthy";
      const message =
        `It did not ${goal} within ${formatDuration(healthTimeoutMs)}. ${last.text} ` +
        "Check the change and the probe, or raise healthTimeout.";
      throw new DroverError("unhealthy", message + evidence, { cause: last.cause });
    }
  };
}
