import type { CallOptions } from "../../base/call.js";
import type { Clock } from "../../base/clock.js";
import { isDroverError } from "../../base/errors.js";
import { abortable, shared } from "../../base/signals.js";
import type { Store } from "../store.js";

/** What the stores across a network take beyond the contract. Only they can safely send a write in doubt again. */
export interface PatientCall extends CallOptions {
  /** How long to go on trying while the server is away. */
  patienceMs?: number | undefined;
}

export const LONGEST_PAUSE_MS = 500;

/**
 * The store as a registry or a cluster uses it. A call ends with its signal even if the store ignores that, and a
 * failure that is `retryable` and had no effect is tried again for `patienceMs`. `afterReply` may hold an answer back.
 */
export function patientStore(
  store: Store,
  clock: Clock,
  patienceMs: number,
  afterReply?: () => Promise<unknown> | undefined,
): Store {
  async function call<T>(options: CallOptions | undefined, send: (options: PatientCall) => Promise<T>): Promise<T> {
    const [signal, begunAt] = [options?.signal, clock.now()];
    for (;;) {
      try {
        const answer = await abortable(Promise.resolve(send({ ...options, patienceMs })), signal);
        const held = afterReply?.();
        if (held) await abortable(held, signal);
        return answer;
      } catch (error) {
        const isPassing = isDroverError(error) && error.retryable && !error.outcomeUnknown;
        if (!isPassing || signal?.aborted || Math.abs(clock.now() - begunAt) >= patienceMs) throw error;
        await clock.sleep(LONGEST_PAUSE_MS, shared(signal));
      }
    }
  }
  const relist = store.relist?.bind(store);
  return {
    ...(relist && { relist: (prefix, known, options) => call(options, (patient) => relist(prefix, known, patient)) }),
    get: (key, options) => call(options, (patient) => store.get(key, patient)),
    list: (prefix, options) => call(options, (patient) => store.list(prefix, patient)),
    compareAndSwap: (key, version, value, options) =>
      call(options, (patient) => store.compareAndSwap(key, version, value, patient)),
    close: async () => store.close?.(),
  };
}
