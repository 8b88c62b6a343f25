import { DroverError, isDroverError } from "../../../base/errors.js";
import { formatDuration } from "../../../base/units.js";
import { pollUntil } from "../../../base/wait.js";
import { isActive, isPausedFor, isRunning } from "../domain/domain.js";
import type { Settings } from "../options.js";
import { PAUSED, SHUTDOWN, STATE } from "../rpc/constants.js";
import { FAULT, isFault, unlessFault } from "../rpc/errors.js";
import { CALL } from "../rpc/procedures.js";
import type { Guest } from "./guest.js";

const LOOK_EVERY_MS = 250;
const PRESS_EVERY_MS = 2000;

const hasCrashed = ({ domain }: Guest): boolean =>
  domain.state === STATE.crashed || isPausedFor(domain, PAUSED.crashed);

/** A restore that was cut off has left the memory of a snapshot loaded, which must never run. */
const isHalfRestored = ({ domain }: Guest): boolean => domain.state === STATE.paused && Boolean(domain.notes.restoring);

export async function cutPower(guest: Guest): Promise<void> {
  await guest.persist();
  if (!isActive(await guest.refresh())) return;
  await unlessFault(guest.session.send(CALL.destroy, guest.ref, 0), FAULT.wrongState);
  await guest.refresh();
}

/** Starts, resumes or wakes the guest. */
export async function start(guest: Guest): Promise<void> {
  const { session } = guest;
  if (isHalfRestored(guest)) {
    throw new DroverError("blocked", `A restore of ${guest.name} was cut off. Run snapshots.restore again.`);
  }
  if (hasCrashed(guest)) await cutPower(guest);
  const domain = await guest.refresh();
  if (isRunning(domain)) return;
  try {
    if (!isActive(domain)) await session.send(CALL.start, guest.ref, 0);
    else if (domain.state === STATE.asleep) await session.send(CALL.wake, guest.ref, 0);
    else await session.send(CALL.resume, guest.ref);
  } catch (error) {
    if (!isFault(error, FAULT.wrongState) || !isActive(await guest.refresh())) throw error;
  }
  // Saved memory brings back the metadata of the day that it was saved.
  await guest.refresh();
  if (domain.isSaved) await guest.write(domain.mark, domain.notes);
}

async function pressUntilOff(guest: Guest, timeoutMs: number): Promise<void> {
  const { session } = guest;
  const { clock, signal } = session.context;
  let pressedAt = Number.NEGATIVE_INFINITY;
  await pollUntil({ clock, signal, timeoutMs, intervalMs: LOOK_EVERY_MS, what: guest.name }, async (deadline) => {
    const domain = await guest.refresh();
    if (!isActive(domain)) return true;
    // A guest that is still booting misses the first press.
    if (clock.now() - pressedAt >= PRESS_EVERY_MS && !deadline.aborted) {
      pressedAt = clock.now();
      const how = domain.hasAcpi ? SHUTDOWN.powerButton : SHUTDOWN.any;
      await unlessFault(session.send(CALL.shutdown, guest.ref, how), FAULT.wrongState, FAULT.operationFailed);
    }
    return undefined;
  });
}

/** Has the guest shut itself down. At the deadline its power is cut, or it is left running, as the policy says. */
export async function stop(guest: Guest, policy: Settings["shutdown"] = guest.site.settings.shutdown): Promise<void> {
  if (!isActive(guest.domain) && !guest.domain.isSaved) return;
  if (hasCrashed(guest) || isHalfRestored(guest)) return cutPower(guest);
  await guest.persist();
  await start(guest);
  try {
    await pressUntilOff(guest, policy.timeoutMs);
  } catch (error) {
    if (!isDroverError(error, "timeout") || guest.session.context.signal.aborted) throw error;
    if (policy.force) return cutPower(guest);
    const message = `${guest.name} did not shut down within ${formatDuration(policy.timeoutMs)}, and was left running. Raise shutdown.timeout, or set shutdown.force to cut its power.`;
    throw new DroverError("timeout", message, { host: guest.session.name });
  }
}
