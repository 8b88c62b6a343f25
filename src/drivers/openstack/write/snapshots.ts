import { DroverError, isDroverError, ValidationError } from "../../../base/errors.js";
import type { Mark } from "../../../model/mark.js";
import type { FoundSnapshot } from "../../capabilities.js";
import { listVolumeSnapshots } from "../api/collections.js";
import { type Volume, volumeSnapshotSchema } from "../api/wire.js";
import type { Call } from "../connection.js";
import { DISK, diskName, markToMetadata, SNAPSHOT, snapshotTitle, UID } from "../labels.js";
import { assessRestore, keyPairDigest, pickSnapshot, volumesToTake } from "../plan/snapshot-cost.js";
import type { Guest } from "../read/found.js";
import { listOwnSnapshots, listSnapshots, type Snapshot, SUMMARY, type Summary, toFound } from "../read/snapshots.js";
import { deleteImage, deleteVolumeSnapshots, snapshotAtRest, snapshotFailure } from "./delete-snapshot.js";
import { stop } from "./power.js";
import { rebuildFrom } from "./rebuild.js";
import type { ServerHandle } from "./server-handle.js";
import { revertVolume } from "./volumes.js";

async function discard(call: Call, snapshot: Snapshot): Promise<void> {
  // The image goes first, so that a refusal leaves the snapshot whole.
  if (snapshot.image && !(await deleteImage(call, snapshot.image.id))) {
    const message = `Glance keeps the image of the snapshot ${snapshot.name} while a disk that was cloned from it exists.`;
    throw new DroverError("conflict", message);
  }
  await deleteVolumeSnapshots(call, snapshot);
}

async function takeParts(handle: ServerHandle, uid: string, name: string): Promise<void> {
  const { call, found } = handle;
  const [volumes, mark] = [volumesToTake(found), markToMetadata(found.mark)];
  const summary: Summary = {
    consistency: found.state === "stopped" ? "stopped" : "crash",
    volumes: volumes.length,
    pieces: Object.keys(mark).length,
    keyPair: keyPairDigest(found),
  };
  const [title, label] = [snapshotTitle(uid, name), { [UID]: uid, [SNAPSHOT]: name }];
  const last = { ...label, ...mark, [SUMMARY]: JSON.stringify(summary) };
  const begin = async (volume: Volume): Promise<string> => {
    const metadata = volume === found.detail.rootVolume ? last : { ...label, [DISK]: diskName(volume) };
    const snapshot = { name: title, volume_id: volume.id, force: true, metadata };
    return (await call.api.send("volume", "POST", "/snapshots", { snapshot })).read("snapshot", volumeSnapshotSchema)
      .id;
  };
  const ids: string[] = [];
  for (const volume of volumes) ids.push(await begin(volume));
  for (const id of ids) {
    const part = await snapshotAtRest(call, id);
    if (part && part.status !== "available") throw await snapshotFailure(call, part, "could not be made");
  }
  if (found.detail.rootVolume) return;
  await handle.act("createImage", () => ({ name: title, metadata: last }));
  await handle.settle();
}

export async function takeSnapshot(handle: ServerHandle, name: string): Promise<FoundSnapshot> {
  const { call } = handle;
  // An upload that a killed runner began shows as a task, and is waited out here.
  const uid = (await handle.survey()).mark?.uid;
  if (uid === undefined) throw handle.error("not-owned", `${handle.found.name} carries no mark, so it was left alone.`);
  /** Gives the whole snapshot, and deletes what is half made, since parts from two moments do not belong together. */
  const sift = async (): Promise<Snapshot | undefined> => {
    const named = (await listOwnSnapshots(call.api, uid)).filter((snapshot) => snapshot.name === name);
    for (const snapshot of named) if (!snapshot.isWhole) await discard(call, snapshot);
    return named.find(({ isWhole }) => isWhole);
  };
  const earlier = await sift();
  if (earlier) return toFound(earlier);
  try {
    await takeParts(handle, uid, name);
  } catch (error) {
    if (isDroverError(error) && !error.outcomeUnknown && !error.retryable) await sift().catch(() => undefined);
    throw error;
  }
  const taken = await sift();
  if (taken) return toFound(taken);
  const what = `The snapshot ${name} of ${handle.found.name} failed`;
  throw handle.found.detail.rootVolume
    ? handle.error("platform", `${what}: a part was deleted.`)
    : await handle.failure(what);
}

export async function restoreSnapshot(handle: ServerHandle, name: string, mark: Mark): Promise<Guest> {
  const { call } = handle;
  const have = await handle.survey();
  const all = await listVolumeSnapshots(call.api);
  const snapshot = pickSnapshot(await listSnapshots(call.api, have, all), name);
  const verdict = "refused" in snapshot ? snapshot : await assessRestore(call, have, snapshot, all);
  if ("refused" in verdict || "refused" in snapshot || !snapshot.image) {
    throw new ValidationError(`The restore of ${have.name}`, "refused" in verdict ? verdict.refused : [], "conflict");
  }
  // The volumes come first, since Nova boots even a stopped server for a moment when it rebuilds it.
  if (snapshot.volumes.length > 0) await stop(handle);
  for (const part of snapshot.volumes) await revertVolume(handle, part);
  // The restored disk trusts the key pair of that time, so a later one is taken off, and the next plan shows it missing.
  const hasNewKeyPair = snapshot.summary !== undefined && snapshot.summary.keyPair !== keyPairDigest(have);
  await rebuildFrom(handle, snapshot.image.id, mark, { key_name: hasNewKeyPair ? null : undefined });
  await stop(handle);
  return handle.found;
}

export async function removeSnapshot(handle: ServerHandle, name: string): Promise<void> {
  await handle.ready();
  const named = (await listSnapshots(handle.call.api, handle.found)).filter((snapshot) => snapshot.name === name);
  const only = named.filter(({ isWhole }) => isWhole).length > 1 && pickSnapshot(named, name);
  if (only && "refused" in only) throw new ValidationError(`The snapshot ${name}`, only.refused, "conflict");
  for (const snapshot of named) await discard(handle.call, snapshot);
}
