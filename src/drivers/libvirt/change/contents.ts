import { DroverError } from "../../../base/errors.js";
import type { DesiredDisk } from "../../../model/desired.js";
import type { Session } from "../connect/session.js";
import { nvramFor } from "../domain/firmware.js";
import { hostAbilitiesOf } from "../plan/abilities.js";
import type { Want } from "../plan/resolve.js";
import { type SeedContent, type SeedFiles, seedFiles } from "../seed/files.js";
import { writeSeed } from "../seed/iso.js";
import { wrapIso } from "../seed/qcow2.js";
import { dataName, editionOf, logName, volumeName } from "../storage/names.js";
import { MIB, type Pool, pathOf, poolNamed, type Volume } from "../storage/pools.js";
import { createRoot } from "../storage/root-disk.js";
import type { OwnedVolume } from "../storage/sweep.js";
import { createVolume, growVolume, writeFile } from "../storage/volumes.js";

export function imageOf({ vm }: Want): string {
  if (vm.image === undefined) throw new DroverError("invalid-input", `${vm.name} needs an image to be built from.`);
  return vm.image;
}

export function fillRoot(volume: Volume, want: Want): Promise<void> {
  const { clone, rootDiskMiB } = want.vm;
  return createRoot(volume, {
    image: imageOf(want),
    localImage: want.resolved.localImage,
    isDownloaded: want.vm.imageSource !== undefined,
    clone,
    sizeMiB: rootDiskMiB,
  });
}

/** Writes a seed. What `content` leaves out is carried over from the `earlier` one. */
export async function fillSeed(
  volume: Volume,
  { mark, vm }: Want,
  content: Pick<SeedContent, "hostname" | "nics">,
  earlier?: SeedFiles,
): Promise<void> {
  const instanceId = `${mark.uid}-${editionOf(volume.name)}`;
  await writeFile(volume, wrapIso(writeSeed(seedFiles({ ...content, instanceId, cloudInit: vm.cloudInit }, earlier))));
}

/** The file for a VM's serial console. SELinux lets the log daemon write to no pool, and the VM would not start. */
export async function placeLog(pool: Pool, uid: string): Promise<string | undefined> {
  const { session } = pool;
  const isKept = session.settings.bootLog ?? !(await hostAbilitiesOf(session)).hasSelinux;
  return isKept ? pathOf({ pool, name: logName(uid) }) : undefined;
}

/** The file for a VM's UEFI variables. Those of a VM that fails over must outlive its host. */
export const placeNvram = (pool: Pool | undefined, { vm, mark }: Want, id: string): string =>
  vm.failover && pool
    ? pathOf({ pool, name: volumeName({ uid: mark.uid, role: "vars", label: "uefi" }) })
    : nvramFor(id);

/** Where a data disk is if the uid has it already, and else where it goes. */
export async function placeData(
  session: Session,
  uid: string,
  disk: Pick<DesiredDisk, "name" | "storage">,
  storage: string | undefined,
  owned: readonly OwnedVolume[],
  spared: readonly string[] | undefined,
): Promise<Volume> {
  const existing = owned.find(({ role, label }) => role === "data" && label === disk.name);
  return (
    existing ?? { pool: await poolNamed(session, disk.storage ?? storage), name: dataName(uid, disk.name, spared) }
  );
}

/** Makes a data disk. One that is there already keeps its data. */
export async function fillData(volume: Volume, sizeMiB: number): Promise<void> {
  if (!(await createVolume(volume, { format: "qcow2", bytes: sizeMiB * MIB }))) await growVolume(volume, sizeMiB * MIB);
}
