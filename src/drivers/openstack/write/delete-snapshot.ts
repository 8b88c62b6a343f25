import { DroverError } from "../../../base/errors.js";
import { printable } from "../../../base/text.js";
import { hasStatus } from "../api/errors.js";
import { type VolumeSnapshot, volumeSnapshotSchema } from "../api/wire.js";
import type { Call } from "../connection.js";
import type { Snapshot } from "../read/snapshots.js";
import { explainFailure } from "./volumes.js";

const POLL_MS = 500;

/** Waits until Cinder has nothing under way for the snapshot. `undefined` means that it is gone. */
export async function snapshotAtRest({ api, context }: Call, id: string): Promise<VolumeSnapshot | undefined> {
  for (; ; await context.clock.sleep(POLL_MS, context.signal)) {
    const now = await api.find("volume", `/snapshots/${id}`, "snapshot", volumeSnapshotSchema);
    if (!now || /^(available|error)/.test(now.status)) return now;
  }
}

export async function snapshotFailure(call: Call, { id, status }: VolumeSnapshot, what: string): Promise<DroverError> {
  const reason = await explainFailure(call, id);
  return new DroverError("platform", printable(`Volume snapshot ${id} ${what}: its status is ${status}. ${reason}`));
}

export async function deleteVolumeSnapshots(call: Call, { volumes }: Snapshot): Promise<void> {
  for (const { id } of volumes) {
    if (!(await snapshotAtRest(call, id))) continue;
    await call.api.delete("volume", `/snapshots/${id}`);
    const left = await snapshotAtRest(call, id);
    if (left) throw await snapshotFailure(call, left, "was not deleted");
  }
}

/** Answers whether the image is gone. A store such as Ceph keeps one from which a disk was cloned. */
export async function deleteImage({ api }: Call, id: string): Promise<boolean> {
  try {
    await api.delete("image", `/images/${id}`);
    return true;
  } catch (error) {
    if (hasStatus(error, 409)) return false;
    throw error;
  }
}
