import { plural, printable } from "../../../base/text.js";
import type { Loss } from "../../../model/loss.js";
import type { SnapshotCost, SnapshotIntent } from "../../capabilities.js";
import type { Refusal } from "../../driver.js";
import { listVolumeSnapshots, readLimits } from "../api/collections.js";
import type { Volume, VolumeSnapshot } from "../api/wire.js";
import type { Call } from "../connection.js";
import { DISK, diskName, keyDigest, snapshotTitle } from "../labels.js";
import { type Guest, imageIdOf, unnamedVolumeIds } from "../read/found.js";
import { bootsFromVolume, takesMetadata } from "../read/server-state.js";
import { listSnapshots, nameSnapshots, type Snapshot } from "../read/snapshots.js";
import { hasTpm } from "../read/tpm.js";
import { ephemeralLosses, lockedMessage } from "./consequences.js";

type Cost = SnapshotCost | Refusal;

const refusal = (...messages: string[]): Refusal => ({
  refused: messages.map((message) => ({ path: "", message: printable(message) })),
});

/** The volumes that a snapshot takes, a root volume last. */
export const volumesToTake = ({ detail: { volumes, rootVolume } }: Guest): Volume[] =>
  rootVolume ? [...volumes, rootVolume] : volumes;

export const keyPairDigest = ({ detail }: Guest): string => keyDigest(detail.server.key_name ?? "");

async function assessTake(call: Call, have: Guest, name: string): Promise<Cost> {
  const { server, rootVolume } = have.detail;
  if (!takesMetadata(server)) return refusal(`Nova takes no snapshot while ${have.name} is ${server.status}.`);
  if (bootsFromVolume(server) && !rootVolume) return refusal(`Cinder does not show the root volume of ${have.name}.`);
  if (snapshotTitle(have.mark?.uid ?? "", name).length > 255 || /[^ -\uffff]|[\ud800-\udfff]|\s$/.test(name)) {
    return refusal("Glance and Cinder cannot store this name. Choose a short and plain one.");
  }
  const { length } = volumesToTake(have);
  const limits = length > 0 ? await call.context.once("volume limits", () => readLimits(call.api, "volume")) : {};
  const { maxTotalSnapshots: limit = -1, totalSnapshotsUsed: used = 0 } = limits;
  if (limit >= 0 && used + length > limit) {
    return refusal(
      `This needs ${plural(length, "volume snapshot")}, and the quota leaves ${Math.max(limit - used, 0)} of ${limit}.`,
    );
  }
  const tpm = await hasTpm(call, have);
  const omitted = [
    ...unnamedVolumeIds(have).map((id) => `volume ${id}`),
    ...(server.flavor?.ephemeral ? ["ephemeral disk"] : []),
    ...(tpm ? ["TPM state"] : []),
  ];
  const isRunning = have.state !== "stopped";
  const warnings = [
    omitted.length > 0 && `The snapshot of ${have.name} leaves out its ${omitted.join(", ")}.`,
    isRunning &&
      length + Number(!rootVolume) > 1 &&
      `The disks of ${have.name} are taken one after another while it runs. Stop it first if they must agree.`,
    (!!rootVolume || tpm) &&
      `Drover cannot restore the snapshot of ${have.name}, which has a ${tpm ? "TPM" : "root volume"}. A new server can be made from it by hand.`,
  ].filter((warning) => warning !== false);
  return { downtime: isRunning ? "live" : "none", losses: [], warnings };
}

/** Cinder reverts a volume only to its newest snapshot, and only at the size that it had then. */
function findRevertObstacle(have: Guest, part: VolumeSnapshot, all: readonly VolumeSnapshot[]): string | undefined {
  const [name, volume] = [part.metadata[DISK], have.detail.volumes.find(({ id }) => id === part.volume_id)];
  if (!volume) return `The disk ${name} is no longer the volume ${part.volume_id} that the snapshot was taken of.`;
  if (volume.size !== part.size) return `The disk ${name} has grown since, and Cinder cannot revert it.`;
  const newer = all.filter(
    (one) => one.volume_id === volume.id && one.id !== part.id && one.created_at >= part.created_at,
  );
  if (newer.length === 0) return undefined;
  return `Cinder reverts the disk ${name} only to its newest snapshot. Delete ${nameSnapshots(newer)} first.`;
}

export async function assessRestore(call: Call, have: Guest, snapshot: Snapshot, all: VolumeSnapshot[]): Promise<Cost> {
  const { server, volumes } = have.detail;
  if (bootsFromVolume(server) || !snapshot.image) {
    return refusal("Cinder reverts only a detached volume, and Nova never detaches a root volume.");
  }
  if (await hasTpm(call, have)) return refusal("A restore is a rebuild, which Nova refuses for a server with a TPM.");
  if (server.locked) return refusal(lockedMessage(have));
  if (!takesMetadata(server) && server.status !== "ERROR") {
    return refusal(`Nova cannot rebuild ${have.name} while it is ${server.status}.`);
  }
  const obstacles = snapshot.volumes.flatMap((part) => findRevertObstacle(have, part, all) ?? []);
  if (obstacles.length > 0) return refusal(...obstacles);

  const isTaken = ({ id }: Volume): boolean => snapshot.volumes.some(({ volume_id }) => volume_id === id);
  const disks = volumes.filter(isTaken).map((volume): Loss => ({ kind: "disk", name: diskName(volume) }));
  const left = [
    ...volumes.filter((volume) => !isTaken(volume)).map((volume) => `disk ${diskName(volume)}`),
    ...unnamedVolumeIds(have).map((id) => `volume ${id}`),
  ];
  return {
    downtime: "restart",
    losses: [{ kind: "root-disk" }, ...disks, ...ephemeralLosses(server)],
    warnings: left.map((what) => `The ${what} of ${have.name} is not in the snapshot, and keeps today's data.`),
  };
}

/** The whole snapshot of this name, or why there is not exactly one. */
export function pickSnapshot(snapshots: readonly Snapshot[], name: string): Snapshot | Refusal {
  const [only, other] = snapshots.filter((one) => one.name === name && one.isWhole);
  if (only && !other) return only;
  return refusal(
    only ? `Several images of the server are named "${name}". Rename all but one.` : `There is no snapshot "${name}".`,
  );
}

export async function assessSnapshot(call: Call, have: Guest, { action, name }: SnapshotIntent): Promise<Cost> {
  if (action === "take") return assessTake(call, have, name);
  const all = await listVolumeSnapshots(call.api);
  const snapshot = pickSnapshot(await listSnapshots(call.api, have, all), name);
  if ("refused" in snapshot) return snapshot;
  if (action === "restore") return assessRestore(call, have, snapshot, all);
  if (snapshot.image?.protected) return refusal(`Its image ${snapshot.image.id} is protected in Glance.`);
  const isInUse = snapshot.image !== undefined && snapshot.image.id === imageIdOf(have);
  const warnings = isInUse
    ? [`${have.name} was restored from ${name}, whose image a store such as Ceph will not delete.`]
    : [];
  return { downtime: "none", losses: [{ kind: "snapshot", name }], warnings };
}
