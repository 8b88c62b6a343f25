import * as z from "zod/mini";
import { DroverError, isDroverError } from "../../../base/errors.js";
import { printable } from "../../../base/text.js";
import type { DesiredDisk } from "../../../model/desired.js";
import { getVolume, listVolumes, listZones } from "../api/collections.js";
import { redact, tolerate } from "../api/errors.js";
import { type Volume, type VolumeSnapshot, volumeSchema } from "../api/wire.js";
import type { Call } from "../connection.js";
import { DISK, diskName, KEPT, markToMetadata, UID } from "../labels.js";
import type { Want } from "../plan/resolved.js";
import { isAttached, onePerName } from "../read/found.js";
import type { ServerHandle } from "./server-handle.js";

// The first that can grow a volume while it is attached.
const EXTEND_IN_USE = "3.42";
// The first that can revert one to a snapshot.
const REVERT = "3.40";

const hasFailed = ({ status }: Volume): boolean => status.startsWith("error");
const isAtRest = (volume: Volume): boolean => /^(available|in-use)$/.test(volume.status) || hasFailed(volume);

// The first that can filter its messages.
const MESSAGES = "3.5";
const messagesSchema = z.array(z.object({ resource_uuid: z.nullish(z.string()), user_message: z.string() }));

/** Cinder keeps the reason for a failure apart from the volume or snapshot. */
export async function explainFailure({ api }: Call, id: string): Promise<string> {
  const asking = api.send("volume", "GET", `/messages?resource_uuid=${id}`, undefined, { version: MESSAGES });
  const messages = (await tolerate([400, 403, 404, 406], asking))?.read("messages", messagesSchema);
  const newest = messages?.find(({ resource_uuid }) => resource_uuid === id);
  return newest ? `Cinder says: ${redact(newest.user_message)}` : "Cinder gave no reason.";
}

async function trouble(call: Call, volume: Volume, what: string): Promise<DroverError> {
  const subject = `Volume ${volume.id} (${diskName(volume) || "the root disk"})`;
  const reason = await explainFailure(call, volume.id);
  return new DroverError("platform", printable(`${subject} ${what}: its status is ${volume.status}. ${reason}`));
}

/** Waits until Cinder has nothing under way for the volume. `undefined` means that it is gone. */
async function atRest({ volumes, context }: Call, { id }: Volume): Promise<Volume | undefined> {
  const { volume } = await volumes.until([id], context, (listed) => {
    const volume = listed.find((one) => one.id === id);
    return !volume || isAtRest(volume) ? { volume } : undefined;
  });
  return volume;
}

async function expect(call: Call, volume: Volume, what: string, isSo: (now: Volume) => boolean): Promise<Volume> {
  const now = (await atRest(call, volume)) ?? { ...volume, status: "error: deleted" };
  if (hasFailed(now) || !isSo(now)) throw await trouble(call, now, what);
  return now;
}

/** Merges metadata into a volume, if it differs. */
export async function annotate({ api }: Call, volume: Volume, metadata: Record<string, string>): Promise<void> {
  if (Object.entries(metadata).every(([key, value]) => (volume.metadata[key] ?? "") === value)) return;
  await api.send("volume", "POST", `/volumes/${volume.id}/metadata`, { metadata });
  Object.assign(volume.metadata, metadata);
}

export async function deleteVolume(call: Call, volume: Volume): Promise<void> {
  const fresh = await getVolume(call.api, volume.id);
  const now = fresh && !isAtRest(fresh) ? await atRest(call, fresh) : fresh;
  if (!now) return;
  if (now.attachments.length > 0) throw heldElsewhere(now);
  await call.api.delete("volume", `/volumes/${now.id}`);
  const left = await atRest(call, now);
  if (left) throw await trouble(call, left, "was not deleted");
}

function heldElsewhere(volume: Volume): DroverError {
  const holder = `server ${volume.attachments[0]?.server_id}`;
  return new DroverError("conflict", `Volume ${volume.id} (${diskName(volume)}) is attached to ${holder}. Detach it.`);
}

async function createVolume(call: Call, { vm, mark }: Want, disk: DesiredDisk): Promise<Volume> {
  const { zone } = vm.placement;
  // Cinder has zones of its own, which need not match Nova's.
  const zones = zone ? await call.context.once("volume zones", () => listZones(call.api, "volume")) : [];
  const volume = {
    name: `${vm.name}-${disk.name}`.slice(-255),
    size: disk.sizeMiB / 1024,
    volume_type: disk.storage ?? vm.storage,
    availability_zone: zones.find((name) => name === zone),
    metadata: { [UID]: mark.uid, [DISK]: disk.name },
  };
  return (await call.api.send("volume", "POST", "/volumes", { volume })).read("volume", volumeSchema);
}

async function grow(call: Call, volume: Volume, sizeMiB: number): Promise<Volume> {
  const size = sizeMiB / 1024;
  if (volume.size >= size) return volume;
  const extras = volume.attachments.length > 0 ? { version: EXTEND_IN_USE } : {};
  await call.api.send("volume", "POST", `/volumes/${volume.id}/action`, { "os-extend": { new_size: size } }, extras);
  return expect(call, volume, "did not grow", (now) => now.size >= size);
}

/** A volume of the right size for each declared disk: one that the uid has, else a new one, of which `onNew` is told. */
export async function provideVolumes(call: Call, want: Want, known: Volume[], onNew?: (volume: Volume) => void) {
  const { disks = [] } = want.vm;
  const isKnown = disks.every(({ name }) => known.some((volume) => diskName(volume) === name));
  const owned = onePerName([...known, ...(isKnown ? [] : await listVolumes(call.api, { [UID]: want.mark.uid }))]);
  const provided: Volume[] = [];
  for (const disk of disks) {
    let volume = owned.find((one) => diskName(one) === disk.name);
    if (volume && !known.includes(volume) && volume.attachments.length > 0) throw heldElsewhere(volume);
    const isNew = volume === undefined;
    volume ??= await createVolume(call, want, disk);
    if (isNew) onNew?.(volume);
    if (!isAtRest(volume)) volume = (await atRest(call, volume)) ?? volume;
    if (hasFailed(volume) || !isAtRest(volume)) {
      if (isNew) await deleteVolume(call, volume);
      throw await trouble(
        call,
        volume,
        isNew ? "could not be made" : "must be repaired, or deleted if it holds nothing",
      );
    }
    provided.push(await grow(call, volume, disk.sizeMiB));
  }
  return provided;
}

/** Makes an attached volume this uid's, and takes off the mark that it carried while it had no server. */
export const claim = (call: Call, volume: Volume, uid: string): Promise<void> =>
  annotate(call, volume, { ...markToMetadata(undefined, volume.metadata), [KEPT]: "", [UID]: uid });

async function attach(handle: ServerHandle, volume: Volume): Promise<void> {
  const { call, path } = handle;
  await call.api.send("compute", "POST", `${path}/os-volume_attachments`, {
    volumeAttachment: { volumeId: volume.id },
  });
  await expect(call, volume, "was not attached", (now) => now.status === "in-use");
}

async function detach(handle: ServerHandle, volume: Volume): Promise<void> {
  const { call, path } = handle;
  await call.api.delete("compute", `${path}/os-volume_attachments/${volume.id}`);
  await expect(call, volume, "was not let go by the guest", (now) => now.status === "available");
}

/** Takes a stopped server's volume back to a snapshot. Cinder does that only while the volume is detached. */
export async function revertVolume(handle: ServerHandle, snapshot: VolumeSnapshot): Promise<void> {
  const { call } = handle;
  const known = handle.found.detail.volumes.find(({ id }) => id === snapshot.volume_id);
  const volume = known && (await atRest(call, known));
  if (!volume) throw handle.error("not-found", `Volume ${snapshot.volume_id} has been deleted.`);
  await handle.reread();
  if (isAttached(volume, handle.server)) {
    await detach(handle, volume);
    await handle.settle((server) => !isAttached(volume, server));
  }
  const body = { revert: { snapshot_id: snapshot.id } };
  try {
    await call.api.send("volume", "POST", `/volumes/${volume.id}/action`, body, { version: REVERT });
  } catch (error) {
    if (isDroverError(error) && !error.outcomeUnknown) await attach(handle, volume).catch(() => undefined);
    throw error;
  }
  await expect(call, volume, "was not reverted", (now) => now.status === "available");
  await attach(handle, volume);
}

/** Adds, grows, reattaches and removes volumes. Hand-added ones are left alone. */
export async function convergeVolumes(handle: ServerHandle, want: Want): Promise<void> {
  const { call, found } = handle;
  const { rootVolume, volumes } = found.detail;
  const { disks, rootDiskMiB = 0 } = want.vm;
  if (rootVolume) await grow(call, rootVolume, rootDiskMiB);
  for (const volume of disks ? await provideVolumes(call, want, volumes) : volumes) {
    if (!isAttached(volume, handle.server)) await attach(handle, volume);
    else if (volume.status !== "in-use")
      await expect(call, volume, "was not attached", (now) => now.status === "in-use");
    await claim(call, volume, want.mark.uid);
  }
  const isDropped = (name: string): boolean =>
    !!found.mark?.disks.some((disk) => disk.name === name && !disk.keep) && !disks?.some((disk) => disk.name === name);
  for (const volume of disks ? volumes.filter((one) => isDropped(diskName(one))) : []) {
    const now = await atRest(call, volume);
    await handle.reread();
    if (now?.status === "in-use" && isAttached(volume, handle.server)) await detach(handle, volume);
    await deleteVolume(call, volume);
    await handle.settle((server) => !isAttached(volume, server));
  }
}
