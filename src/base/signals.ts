import { abortError } from "./errors.js";
import { linkSignals } from "./wait.js";

interface Relay {
  signal: AbortSignal;
  waiters: Set<() => void>;
}

// Thousands of calls may share one signal. Node prints a warning at the eleventh listener, and walks all of them to
// add one more, so each signal gets a single listener that lasts as long as it does.
const relays = new WeakMap<AbortSignal, Relay>();

function relayOf(source: AbortSignal): Relay {
  const known = relays.get(source);
  if (known) return known;
  const relay: Relay = { signal: linkSignals(source).signal, waiters: new Set() };
  relay.signal.addEventListener("abort", () => {
    for (const stop of relay.waiters) stop();
  });
  relays.set(source, relay).set(relay.signal, relay);
  return relay;
}

/** A signal that fires with `signal`, and takes any number of listeners. */
export const shared = (signal: AbortSignal | undefined): AbortSignal | undefined => signal && relayOf(signal).signal;

/** `untilAborted`, at a cost that does not grow with the number of calls that wait on `signal`. */
export function abortable<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  const { waiters } = relayOf(signal);
  return new Promise((resolve, reject) => {
    const stop = (): void => reject(abortError(signal));
    if (signal.aborted) stop();
    else waiters.add(stop);
    work.then(resolve, reject).finally(() => waiters.delete(stop));
  });
}
