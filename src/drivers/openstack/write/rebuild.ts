import type { Mark } from "../../../model/mark.js";
import type { Port, Server } from "../api/wire.js";
import { markToMetadata } from "../labels.js";
import { findRebuildImage, noImageMessage } from "../plan/rebuild-source.js";
import type { Want } from "../plan/resolved.js";
import { imageIdOf } from "../read/found.js";
import { encodeUserData } from "./create.js";
import { markFor } from "./marking.js";
import type { ServerHandle } from "./server-handle.js";

/** Puts a new root disk under the server. The mark goes with the request, so the two cannot disagree. */
export async function rebuildFrom(
  handle: ServerHandle,
  imageRef: string,
  mark: Mark,
  settings: { key_name?: string | null | undefined; user_data?: string | null | undefined },
): Promise<void> {
  // Here the metadata is replaced, not merged.
  const marked = ({ metadata }: Server): Server["metadata"] => ({ ...metadata, ...markToMetadata(mark, metadata) });
  const body = (server: Server): object => ({ imageRef, metadata: marked(server), ...settings });
  await handle.act("rebuild", body, settings.user_data ?? undefined);
  handle.assume({ metadata: marked(handle.server) });
  await handle.settle();
  await handle.reinspect();
  if (handle.server.status !== "ERROR" && imageIdOf(handle.found) === imageRef) return;
  throw await handle.failure(`The rebuild of ${handle.found.name} failed`);
}

/**
 * The mark notes the rebuild until it is seen to have worked, so that a rerun neither repeats one that did nor overlooks
 * one that did not.
 */
export async function rebuild(handle: ServerHandle, want: Want, ports: readonly (Port | undefined)[]): Promise<void> {
  const imageRef = await findRebuildImage(handle.call, handle.found, want);
  if (imageRef === undefined) throw handle.error("not-found", noImageMessage(want));
  await rebuildFrom(handle, imageRef, markFor(want, ports, imageRef), {
    key_name: want.resolved.options.keyPair,
    user_data: want.vm.cloudInit ? (encodeUserData(want) ?? null) : undefined,
  });
}
