import { hasStatus } from "../api/errors.js";
import { flavorOf, isSameFlavor } from "../plan/choose-flavor.js";
import type { ChosenFlavor } from "../plan/resolved.js";
import { awaitsVerdict } from "../read/server-state.js";
import type { ServerHandle } from "./server-handle.js";

export const NO_HOST = "Most often no other host has room, or the server group rules them all out.";

/** Leaves the server in `VERIFY_RESIZE`, unless the cloud has confirmed by itself. */
export async function resize(handle: ServerHandle, flavor: ChosenFlavor): Promise<void> {
  const { name } = handle.found;
  if (flavor.id === undefined) throw handle.error("conflict", `The flavor of ${name} has changed. Plan again.`);
  await handle.act("resize", () => ({ flavorRef: flavor.id }));
  await handle.settle();
  // With no host to go to, Nova quietly returns to ACTIVE.
  const now = flavorOf(handle.server);
  if (handle.server.status !== "ERROR" && isSameFlavor(now, flavor)) return;
  const outcome = handle.server.status === "ERROR" ? "is in ERROR" : `still has the flavor ${now.name}`;
  throw await handle.failure(`The resize of ${name} to ${flavor.name} failed, and it ${outcome}`, NO_HOST);
}

/** Ends `VERIFY_RESIZE` for good. It may have ended already. */
export async function confirm(handle: ServerHandle): Promise<void> {
  if (!awaitsVerdict(handle.server)) return;
  try {
    await handle.act("confirmResize");
  } catch (error) {
    // 400 while an earlier confirmation is being carried out, and 409 after it.
    if (!hasStatus(error, 400, 409) || handle.server.locked) throw error;
  }
  await handle.settle((server) => !awaitsVerdict(server));
  if (handle.server.status === "ERROR")
    throw await handle.failure(`Confirming the move of ${handle.found.name} failed`);
}

/** Goes back to the earlier host and flavor, which restarts the guest. */
export async function revert(handle: ServerHandle): Promise<void> {
  const { name, flavor } = handle.found;
  const tooLate = (): Error =>
    handle.error(
      "conflict",
      `${name} cannot be reverted: its resize is no longer open, as when the cloud confirms by itself. ` +
        `It has the flavor ${flavor}. Apply the earlier flavor to go back.`,
    );
  if (!awaitsVerdict(handle.server)) throw tooLate();
  try {
    await handle.act("revertResize");
  } catch (error) {
    throw hasStatus(error, 400, 409) && !handle.server.locked ? tooLate() : error;
  }
  await handle.settle();
  if (handle.server.status === "ERROR" || awaitsVerdict(handle.server)) {
    throw await handle.failure(`Reverting the resize of ${name} failed`);
  }
}
