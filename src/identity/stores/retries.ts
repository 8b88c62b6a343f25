import { systemClock as clock } from "../../base/clock.js";
import { DroverError, isDroverError } from "../../base/errors.js";
import { shared } from "../../base/signals.js";
import { LONGEST_PAUSE_MS, type PatientCall } from "./patient.js";

/** A passing failure after which a write has certainly not taken effect, such as an answer of "slow down". */
export class DeclinedError extends DroverError {
  constructor(message: string, cause: unknown) {
    super("store-failed", message, { cause, retryable: true });
  }
}

export const isPassing = (error: unknown): boolean =>
  isDroverError(error) && (error.retryable || error.code === "timeout");

const FIRST_PAUSE_MS = 50;
const SHORTEST_PATIENCE_MS = 3000;

/** Paces the tries of one call. After a failure, the function pauses and gives `true`, or gives `false` to give up. */
export function retries({ signal, patienceMs = 0 }: PatientCall): (error: unknown) => Promise<boolean> {
  const giveUpAt = performance.now() + Math.max(patienceMs, SHORTEST_PATIENCE_MS);
  let failures = 0;
  return async (error) => {
    // A first try that used up all the time may only have met a dead connection.
    const hasTime = failures === 0 || performance.now() < giveUpAt;
    if (!hasTime || signal?.aborted || !isPassing(error)) return false;
    const pauseMs = Math.min(FIRST_PAUSE_MS * 2 ** failures++, LONGEST_PAUSE_MS);
    // Runners that failed together must not come back together.
    await clock.sleep(pauseMs * (0.5 + Math.random() / 2), shared(signal));
    return true;
  };
}
