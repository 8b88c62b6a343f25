import { DroverError } from "../../../base/errors.js";
import type { Found } from "../../observed.js";
import type { Api } from "../api/api.js";
import { getVolume, listVolumeSnapshots, listVolumes } from "../api/collections.js";
import type { Volume, VolumeSnapshot } from "../api/wire.js";
import { diskName, isKept, UID } from "../labels.js";
import type { Detail } from "./found.js";
import { attachmentsOf } from "./server-state.js";
import { listOwnSnapshots, type Snapshot } from "./snapshots.js";

/** All the storage that a deletion meets, as Nova, Cinder and Glance have it. */
export interface Holdings {
  uid: string;
  /** The VM's own volumes, attached or not: those that go, those that stay, and those that another server uses. */
  doomed: Volume[];
  staying: Volume[];
  lent: Volume[];
  /** The other attached volumes, a root volume included. */
  others: Volume[];
  snapshots: Snapshot[];
  /** The project's volume snapshots that are not part of `snapshots`. */
  foreignSnapshots: VolumeSnapshot[];
}

export async function readHoldings(api: Api, have: Found<Detail>, keep: readonly string[]): Promise<Holdings> {
  const uid = have.mark?.uid ?? have.remnantOf;
  if (uid === undefined) throw new DroverError("not-owned", `${have.name} carries no mark, so it was left alone.`);
  const isDeclared = (volume: Volume): boolean => !!have.mark?.disks.some(({ name }) => name === diskName(volume));
  // What an earlier VM of this uid kept, and this one never had, is not this one's to lose.
  const stays = (volume: Volume): boolean =>
    keep.includes(diskName(volume)) || (have.phase !== "retained" && isKept(volume) && !isDeclared(volume));
  // A volume that was attached to another server by hand is no longer ours to delete.
  const isFree = ({ attachments }: Volume): boolean => attachments.every(({ server_id }) => server_id === have.id);

  const [listed, volumeSnapshots] = await Promise.all([listVolumes(api, { [UID]: uid }), listVolumeSnapshots(api)]);
  const unclaimed = have.detail.volumes.filter((volume) => !volume.metadata[UID] && isDeclared(volume));
  const own = [...listed, ...unclaimed];
  const attached = have.detail.server ? attachmentsOf(have.detail.server) : [];
  const rest = attached.filter(({ id }) => !own.some((volume) => volume.id === id));
  const [snapshots, others] = await Promise.all([
    listOwnSnapshots(api, uid, volumeSnapshots),
    Promise.all(rest.map(({ id }) => getVolume(api, id))),
  ]);
  return {
    ...{ uid, snapshots },
    doomed: own.filter((volume) => !stays(volume) && (isFree(volume) || isKept(volume))),
    staying: own.filter(stays),
    lent: own.filter((volume) => !stays(volume) && !isFree(volume) && !isKept(volume)),
    others: others.filter((volume) => volume !== undefined),
    foreignSnapshots: volumeSnapshots.filter((one) => !snapshots.some(({ volumes }) => volumes.includes(one))),
  };
}
