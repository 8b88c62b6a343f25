import type { Port } from "../api/wire.js";
import { markToMetadata } from "../labels.js";
import { findImage } from "../plan/look-up.js";
import { imageIdOf } from "../plan/needs.js";
import type { Want } from "../plan/resolved.js";
import { encodeUserData } from "./create.js";
import { markFor } from "./marking.js";
import type { ServerHandle } from "./server-handle.js";

/**
 * Puts a new root disk under the server. The mark goes with the request, and notes the rebuild until it is seen to
 * have worked, so that a rerun neither repeats one that did nor overlooks one that did not.
 */
export async function rebuild(handle: ServerHandle, want: Want, ports: readonly (Port | undefined)[]): Promise<void> {
  const { vm, resolved } = want;
  const declared =
    vm.image === undefined || resolved.imageId ? undefined : await findImage(handle.call, vm.image, () => undefined);
  const imageRef = resolved.imageId ?? declared?.id ?? imageIdOf(handle.found);
  if (imageRef === undefined)
    throw handle.error("not-found", `${vm.name} has no image to be rebuilt from. Declare one.`);

  const userData = encodeUserData(want);
  const mark = markFor(want, ports, imageRef);
  await handle.act(
    "rebuild",
    ({ metadata }) => ({
      imageRef,
      // Here the metadata is replaced, not merged.
      metadata: { ...metadata, ...markToMetadata(mark, metadata) },
      key_name: resolved.options.keyPair,
      user_data: vm.cloudInit ? (userData ?? null) : undefined,
    }),
    userData,
  );
  handle.assume({ metadata: { ...handle.server.metadata, ...markToMetadata(mark, handle.server.metadata) } });
  await handle.settle();
  await handle.reinspect();
  if (handle.server.status !== "ERROR" && imageIdOf(handle.found) === imageRef) return;
  throw await handle.failure(`The rebuild of ${vm.name} failed`);
}
