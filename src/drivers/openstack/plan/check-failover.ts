import type { Image } from "../api/wire.js";
import type { Call } from "../connection.js";
import { bootsFromVolume } from "../read/server-state.js";
import { hasTpm, tpmOf } from "../read/tpm.js";
import { ephemeralOf } from "./choose-flavor.js";
import { type ChosenFlavor, OPTIONS_PATH, type Subject } from "./resolved.js";

/** Why an evacuation would lose data, or be refused. Nova does not say whether its hosts share their local disks. */
export function findLocalState(hasRootVolume: boolean, flavor: ChosenFlavor, withTpm: boolean): string | undefined {
  if (!hasRootVolume) return `Nova would make its local root disk anew. It needs ${OPTIONS_PATH}.bootFromVolume.`;
  if (ephemeralOf(flavor) > 0) return "Its ephemeral disk would die with the host. It needs a flavor without one.";
  return withTpm ? "Nova cannot evacuate a server that has a TPM." : undefined;
}

export async function checkFailover(call: Call, subject: Subject, flavor: ChosenFlavor, image: Image | undefined) {
  const { vm, options, guest, refuse, warn } = subject;
  const withTpm = !!(tpmOf(flavor.extra_specs) || image?.hw_tpm_version || (guest && (await hasTpm(call, guest))));
  const fault = findLocalState(
    guest ? bootsFromVolume(guest.detail.server) : !!options.bootFromVolume,
    flavor,
    withTpm,
  );
  if (fault) refuse("failover", fault);
  else if (!guest?.mark?.rules.failover && !(await call.api.access()).isAdmin) {
    warn(`Failing ${vm.name} over will need an administrator's credentials.`);
  }
}
