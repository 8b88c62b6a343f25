import { printable } from "../../../base/text.js";
import { getImage } from "../api/collections.js";
import type { Call } from "../connection.js";
import { type Guest, imageIdOf } from "../read/found.js";
import { findUpload } from "../read/images.js";
import { neverRan } from "../read/server-state.js";
import { hasTpm } from "../read/tpm.js";
import { findImage } from "./look-up.js";
import { rebuildCause } from "./needs.js";
import type { Want } from "./resolved.js";

/** The image that a rebuild takes: the declared one, or else the one that the server has, if it can still be used. */
export async function findRebuildImage(call: Call, have: Guest, { vm, resolved }: Want): Promise<string | undefined> {
  if (vm.imageSource) return (await findUpload(call.api, vm.imageSource.checksum))?.id;
  if (resolved.imageId) return resolved.imageId;
  const declared = vm.image === undefined ? undefined : await findImage(call, vm.image, () => undefined);
  const id = imageIdOf(have);
  if (declared || id === undefined) return declared?.id;
  const present = await call.context.once(`image ${id}`, () => getImage(call.api, id));
  return present?.status === "active" ? id : undefined;
}

export const noImageMessage = ({ vm }: Want): string =>
  `${printable(vm.name)} must be rebuilt, and its image is deleted or deactivated. Declare an image that exists.`;

/** Why Nova would refuse the rebuild that a change needs. */
export async function findRebuildObstacle(call: Call, have: Guest, want: Want): Promise<string | undefined> {
  const cause = neverRan(have.detail.server) ? undefined : rebuildCause(have, want);
  if (cause === undefined) return undefined;
  if (await hasTpm(call, have)) {
    const advice = "Undo the change, or make the VM anew.";
    return `${printable(want.vm.name)} has a TPM, and Nova cannot rebuild such a server for a new ${cause}. ${advice}`;
  }
  // An image with a source is uploaded in time.
  return want.vm.imageSource || (await findRebuildImage(call, have, want)) ? undefined : noImageMessage(want);
}
