import { abortError } from "../../../base/errors.js";
import { withLazySignal } from "../../../base/signals.js";
import { type LinkedController, linkSignals } from "../../../base/wait.js";
import type { DriverContext } from "../../driver.js";

/**
 * Runs one driver call, and stops waiting for it when the caller's signal fires. Many waits listen at once, and past
 * ten listeners Node prints a warning, so they get a signal of their own. It is made at the first wait: signals are
 * dear, a plan makes a call for each VM, and few of those wait.
 */
export function withOwnSignal<T>(context: DriverContext, work: (own: DriverContext) => Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    let link: LinkedController | undefined;
    let isOver = false;
    const stop = (): void => {
      link?.abort(context.signal.reason);
      reject(abortError(context.signal));
    };
    const signalOf = (): AbortSignal => {
      if (!link && !isOver) context.signal.addEventListener("abort", stop, { once: true });
      link ??= linkSignals();
      if (context.signal.aborted) stop();
      return link.signal;
    };
    const own = withLazySignal<Omit<DriverContext, "signal">>(signalOf, {
      clock: context.clock,
      beforeWrite: () => context.beforeWrite(),
      progress: (...report) => context.progress(...report),
      warn: (message) => context.warn?.(message),
      once(key, read) {
        // The wait may be for another call's read.
        signalOf();
        return context.once(key, read);
      },
    });
    work(own)
      .then(resolve, reject)
      .finally(() => {
        isOver = true;
        if (link) context.signal.removeEventListener("abort", stop);
      });
  });
}
