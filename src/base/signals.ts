import { setMaxListeners } from "node:events";
import { abortError, throwIfAborted } from "./errors.js";
import { type Deadline, linkSignals, timedOut } from "./wait.js";

interface Relay {
  signal: AbortSignal;
  waiters: Set<{ stop: (() => void) | undefined }>;
}

// Thousands of calls may share one signal. Node prints a warning at the eleventh listener, and walks all of them to
// add one more, so each signal gets a single listener that lasts as long as it does.
const relays = new WeakMap<AbortSignal, Relay>();

function relayOf(source: AbortSignal): Relay {
  const known = relays.get(source);
  if (known) return known;
  const relay: Relay = { signal: linkSignals(source).signal, waiters: new Set() };
  relay.signal.addEventListener("abort", () => {
    for (const { stop } of relay.waiters) stop?.();
  });
  relays.set(source, relay).set(relay.signal, relay);
  return relay;
}

/** Calls `stop` when `signal` fires, until the function that it returns is called. */
function onAbort(signal: AbortSignal, stop: (() => void) | undefined): () => void {
  const { waiters } = relayOf(signal);
  const waiter = { stop };
  waiters.add(waiter);
  return () => {
    waiters.delete(waiter);
    // The tables that a busy Set leaves behind hold their entries until a full collection, and `stop` reaches much.
    waiter.stop = undefined;
  };
}

/** A signal that fires with `signal`, and takes any number of listeners. */
export const shared = (signal: AbortSignal | undefined): AbortSignal | undefined => signal && relayOf(signal).signal;

/** `untilAborted`, at a cost that does not grow with the number of calls that wait on `signal`. */
export function abortable<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const stop = (): void => reject(abortError(signal));
    if (signal.aborted) stop();
    work.then(resolve, reject).finally(onAbort(signal, stop));
  });
}

const SIGNAL_OF = Symbol("signalOf");
// V8 keeps the getter of an object literal in its old space, and with it all that the getter can reach.
const LAZY_SIGNAL = {
  enumerable: true,
  configurable: true,
  get(this: { [SIGNAL_OF]: () => AbortSignal }): AbortSignal {
    return this[SIGNAL_OF]();
  },
};

/** Gives `object` a `signal` that is asked for only when it is read. */
export function withLazySignal<T extends object>(signalOf: () => AbortSignal, object: T): T & { signal: AbortSignal } {
  Reflect.set(object, SIGNAL_OF, signalOf);
  return Object.defineProperty(object, "signal", LAZY_SIGNAL) as T & { signal: AbortSignal };
}

/** `withDeadline` for calls that come by the thousand. A signal is dear, so it is made only if `work` asks for it. */
export async function withLazyDeadline<T>(
  deadline: Deadline & { signal: AbortSignal },
  work: (signalOf: () => AbortSignal) => Promise<T>,
): Promise<T> {
  const { clock, signal, timeoutMs } = deadline;
  throwIfAborted(signal);
  const controller = new AbortController();
  const signalOf = (): AbortSignal => {
    setMaxListeners(0, controller.signal);
    return controller.signal;
  };
  let giveUp = (_error: unknown): void => {};
  const stop = (reason: unknown = signal.reason): void => {
    controller.abort(reason);
    giveUp(abortError(controller.signal));
  };
  const release = onAbort(signal, stop);
  const cancel = clock.setTimer(timeoutMs, () => stop(timedOut(deadline)));
  try {
    return await new Promise<T>((resolve, reject) => {
      giveUp = reject;
      work(signalOf).then(resolve, reject);
    });
  } finally {
    cancel();
    release();
  }
}
