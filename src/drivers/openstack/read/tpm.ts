import { getImage } from "../api/collections.js";
import type { Call } from "../connection.js";
import { type Guest, imageIdOf } from "./found.js";

/** The TPM that a flavor's extra specs ask for, as one text to compare. */
export const tpmOf = (specs: Record<string, string> = {}): string | undefined =>
  specs["hw:tpm_version"] && `${specs["hw:tpm_version"]} ${specs["hw:tpm_model"] ?? "tpm-tis"}`;

/** Whether the server's image asks for a TPM. Of an image that has been deleted, Nova does not say. */
export async function imageHasTpm({ api, context }: Call, guest: Guest): Promise<boolean> {
  const [id, { rootVolume }] = [imageIdOf(guest), guest.detail];
  if (rootVolume || id === undefined) return Boolean(rootVolume?.volume_image_metadata?.hw_tpm_version);
  return Boolean((await context.once(`image ${id}`, () => getImage(api, id)))?.hw_tpm_version);
}

export const hasTpm = async (call: Call, guest: Guest): Promise<boolean> =>
  tpmOf(guest.detail.server.flavor?.extra_specs) !== undefined || imageHasTpm(call, guest);
