import { DroverError } from "../base/errors.js";
import type { Found } from "./observed.js";

/**
 * Throws `not-owned` unless a mark that was just read is still that of `have`, and `conflict` if another runner has
 * changed the VM since.
 */
export function assertOwned(have: Found, fresh: Pick<Found, "mark" | "unreadableMark">): void {
  const details = { vm: have.mark?.key, host: have.host ?? undefined };
  if (fresh.unreadableMark) {
    const { code, message } = fresh.unreadableMark.error;
    throw new DroverError(code, `VM ${have.name} (${have.id}) was left alone. ${message}`, details);
  }
  if (fresh.mark?.uid !== have.mark?.uid || fresh.mark?.owner !== have.mark?.owner) {
    const message = `VM ${have.id} no longer carries the mark that ${have.name} had, so it was left alone. Plan again.`;
    throw new DroverError("not-owned", message, details);
  }
  if (fresh.mark && have.mark && fresh.mark.generation > have.mark.generation) {
    const message = `Another runner has changed ${have.name} since it was read, so it was left alone. Plan again.`;
    throw new DroverError("conflict", message, details);
  }
}
