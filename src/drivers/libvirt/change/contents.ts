import { DroverError } from "../../../base/errors.js";
import type { DesiredDisk } from "../../../model/desired.js";
import type { Session } from "../connect/session.js";
import type { Want } from "../plan/diff.js";
import { seedFiles } from "../seed/files.js";
import { readSeed, writeSeed } from "../seed/iso.js";
import { dataName, editionOf } from "../storage/names.js";
import { MIB, poolNamed, type Volume } from "../storage/pools.js";
import { createRoot } from "../storage/root-disk.js";
import type { OwnedVolume } from "../storage/sweep.js";
import { createVolume, growVolume, readStart, recreateVolume, upload } from "../storage/volumes.js";

const LARGEST_SEED_BYTES = 32 * MIB;

export function imageOf({ vm }: Want): string {
  if (vm.image === undefined) throw new DroverError("invalid-input", `${vm.name} needs an image to be built from.`);
  return vm.image;
}

export function fillRoot(volume: Volume, want: Want): Promise<void> {
  const { clone, rootDiskMiB } = want.vm;
  return createRoot(volume, {
    image: imageOf(want),
    localImage: want.resolved.localImage,
    clone,
    sizeMiB: rootDiskMiB,
  });
}

/** Writes a seed. What the spec leaves out is carried over from the `earlier` one. */
export async function fillSeed(volume: Volume, want: Want, hostname: string, earlier?: Volume): Promise<void> {
  const { vm, nics, mark } = want;
  const needsEarlier = earlier && (!vm.cloudInit || !nics);
  const content = { instanceId: `${mark.uid}-${editionOf(volume.name)}`, hostname, cloudInit: vm.cloudInit, nics };
  const image = writeSeed(
    seedFiles(content, needsEarlier ? readSeed(await readStart(earlier, LARGEST_SEED_BYTES)) : undefined),
  );
  await recreateVolume(volume, { format: "raw", bytes: image.length });
  await upload(volume, [image]);
}

/** Where a data disk is if the uid has it already, and else where it goes. */
export async function placeData(
  session: Session,
  uid: string,
  disk: Pick<DesiredDisk, "name" | "storage">,
  storage: string | undefined,
  owned: readonly OwnedVolume[],
): Promise<Volume> {
  const existing = owned.find(({ role, label }) => role === "data" && label === disk.name);
  return existing ?? { pool: await poolNamed(session, disk.storage ?? storage), name: dataName(uid, disk.name) };
}

/** Makes a data disk. One that is there already keeps its data. */
export async function fillData(volume: Volume, sizeMiB: number): Promise<void> {
  if (!(await createVolume(volume, { format: "qcow2", bytes: sizeMiB * MIB }))) await growVolume(volume, sizeMiB * MIB);
}
