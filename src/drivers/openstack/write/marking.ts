import { DroverError } from "../../../base/errors.js";
import type { Mark } from "../../../model/mark.js";
import type { Found } from "../../observed.js";
import { assertOwned } from "../../ownership.js";
import { listVolumes } from "../api/collections.js";
import type { Port } from "../api/wire.js";
import type { Call } from "../connection.js";
import { isLabel, keyDigest, labelOf, markIn, markToMetadata, ROOT_OF, UID } from "../labels.js";
import type { Want } from "../plan/resolved.js";
import { type Detail, describeLeftovers, isGuest } from "../read/found.js";
import { attachmentsOf, takesMetadata } from "../read/server-state.js";
import { ServerHandle } from "./server-handle.js";
import { annotate } from "./volumes.js";

/** `want.mark` with the MACs that Neutron gave, and the driver's notes. */
export function markFor({ mark, resolved }: Want, ports: readonly (Port | undefined)[], rebuild?: string): Mark {
  const nics = mark.nics.map((nic, at) => ({ ...nic, mac: ports[at]?.mac_address.toLowerCase() ?? nic.mac }));
  const { rebuild: _begun, ...earlier } = mark.notes ?? {};
  const { metadata, keyPair } = resolved.options;
  const notes = {
    ...earlier,
    size: resolved.sizeNote,
    ...(metadata && { metadata: Object.keys(metadata).map(keyDigest).join() }),
    ...(keyPair && { keyPair }),
    ...(rebuild && { rebuild }),
  };
  return { ...mark, nics, notes };
}

/** Sets the user's tags, beside the one by which a listing finds the uid. */
export async function putTags(handle: ServerHandle, declared = handle.found.tags): Promise<void> {
  const uid = handle.found.mark?.uid;
  const tags = [...declared, ...(uid ? [labelOf(uid)] : [])].sort();
  if (tags.join() === handle.server.tags.toSorted().join()) return;
  await handle.call.api.send("compute", "PUT", `${handle.path}/tags`, { tags });
  handle.assume({ tags });
}

export async function deleteMetadata(handle: ServerHandle, keys: readonly string[]): Promise<void> {
  for (const key of keys) {
    await handle.call.api.delete("compute", `${handle.path}/metadata/${encodeURIComponent(key)}`);
    const { [key]: _deleted, ...metadata } = handle.server.metadata;
    handle.assume({ metadata });
  }
}

async function markServer(handle: ServerHandle, mark: Mark | undefined): Promise<Found<Detail>> {
  await handle.ready();
  if (!takesMetadata(handle.server)) {
    // A note of intent can wait: the change that it announces is what brings the server out of this state.
    if (mark?.pending && mark.uid === handle.found.mark?.uid) return handle.found;
    const { name } = handle.found;
    throw handle.error("busy", `Nova takes no metadata while ${name} is ${handle.server.status}. Start it first.`);
  }
  if (!mark) for (const volume of handle.found.detail.volumes) await annotate(handle.call, volume, { [UID]: "" });
  const { rootVolume } = handle.found.detail;
  const outlives = attachmentsOf(handle.server).some((it) => it.id === rootVolume?.id && !it.delete_on_termination);
  if (rootVolume && outlives) await annotate(handle.call, rootVolume, { [ROOT_OF]: mark?.uid ?? "" });
  await handle.putMark(mark);
  await putTags(handle);
  if (mark) return handle.found;
  await deleteMetadata(handle, Object.keys(handle.server.metadata).filter(isLabel));
  return handle.found;
}

async function markVolumes(call: Call, have: Found<Detail>, mark: Mark | undefined): Promise<Found<Detail>> {
  const uid = have.mark?.uid ?? have.remnantOf ?? "";
  const volumes = await listVolumes(call.api, { [UID]: uid });
  const read = (): Found<Detail> | undefined => describeLeftovers(uid, { ...have.detail, volumes });
  const fresh = read();
  if (!fresh) throw new DroverError("not-found", `The volumes of ${have.name} have been deleted. Plan again.`);
  assertOwned(have, fresh);
  const marked = fresh.detail.volumes.filter(({ metadata }) => markIn(metadata).mark);
  for (const volume of marked) {
    await annotate(call, volume, { ...markToMetadata(mark, volume.metadata), [UID]: mark?.uid ?? "" });
  }
  return read() ?? { ...fresh, mark };
}

export function writeMark(call: Call, have: Found<Detail>, mark: Mark | undefined): Promise<Found<Detail>> {
  return isGuest(have) ? markServer(new ServerHandle(call, have), mark) : markVolumes(call, have, mark);
}
