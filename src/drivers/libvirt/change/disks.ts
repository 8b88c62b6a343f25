import { DroverError } from "../../../base/errors.js";
import type { DesiredDisk } from "../../../model/desired.js";
import { diskElement, freeTarget, targetsOf } from "../domain/devices.js";
import { isActive } from "../domain/domain.js";
import type { DiskLayout } from "../domain/layout.js";
import { managedDisks, measure } from "../observe/found.js";
import type { Want } from "../plan/resolve.js";
import { RESIZE_IN_BYTES } from "../rpc/constants.js";
import { CALL } from "../rpc/procedures.js";
import { volumesOf } from "../storage/holdings.js";
import { MIB, pathOf, poolsOf, type Volume, volumeOf } from "../storage/pools.js";
import { growVolume } from "../storage/volumes.js";
import { formatXml } from "../xml.js";
import { fillData, placeData } from "./contents.js";
import type { Guest } from "./guest.js";
import { start } from "./power.js";

export const rootOf = ({ domain }: Guest): DiskLayout | undefined => domain.disks.find(({ role }) => role === "root");

/** The pool for a VM's new volumes: the declared one, else that of its root disk, else the driver's. */
export async function storageOf(guest: Guest, { vm }: Want): Promise<string | undefined> {
  const root = rootOf(guest);
  return vm.storage ?? (root && volumeOf(root, await poolsOf(guest.session))?.pool.name);
}

async function grow(guest: Guest, disk: DiskLayout | undefined, sizeMiB: number | undefined): Promise<void> {
  if (!disk || sizeMiB === undefined) return;
  const { session } = guest;
  const pools = await poolsOf(session);
  // An unknown size must not be taken for a small one: QEMU would shrink the disk.
  if (Math.ceil(((await measure(guest.domain, disk, pools)) ?? Number.POSITIVE_INFINITY) / MIB) >= sizeMiB) return;
  if (guest.domain.isSaved) await start(guest);
  const volume = volumeOf(disk, pools);
  if (isActive(await guest.refresh())) {
    await session.send(CALL.blockResize, guest.ref, disk.target, sizeMiB * MIB, RESIZE_IN_BYTES);
  } else if (volume) await growVolume(volume, sizeMiB * MIB);
  else {
    const message = `The disk ${disk.name} of ${guest.name} is in no pool, so it can grow only while the VM runs.`;
    throw new DroverError("unsupported", message, { host: session.name });
  }
}

export async function growDisks(guest: Guest, { vm }: Want, keepsRoot: boolean): Promise<void> {
  if (keepsRoot) await grow(guest, rootOf(guest), vm.rootDiskMiB);
  for (const { name, sizeMiB } of vm.disks ?? []) {
    await grow(
      guest,
      managedDisks(guest.domain).find((disk) => disk.name === name),
      sizeMiB,
    );
  }
}

/** Makes the volumes of the declared disks that the domain does not have. */
export async function makeMissingDisks(guest: Guest, want: Want): Promise<{ name: string; volume: Volume }[]> {
  const { session, domain } = guest;
  const { uid } = want.mark;
  const isMissing = ({ name }: DesiredDisk): boolean => !managedDisks(domain).some((disk) => disk.name === name);
  const missing = want.vm.disks?.filter(isMissing) ?? [];
  const owned = missing.length > 0 ? await volumesOf(domain, "now") : [];
  const made = [];
  for (const disk of missing) {
    const volume = await placeData(session, uid, disk, await storageOf(guest, want), owned, domain.notes.spared);
    await fillData(volume, disk.sizeMiB);
    made.push({ name: disk.name, volume });
  }
  return made;
}

/** Plugs the missing disks into a guest that is not to be restarted. */
export async function attachMissingDisks(guest: Guest, want: Want): Promise<void> {
  for (const { name, volume } of await makeMissingDisks(guest, want)) {
    if (guest.domain.isSaved) await start(guest);
    const taken = [...targetsOf(await guest.definition()), ...guest.domain.disks.map(({ target }) => target)];
    const disk = diskElement(pathOf(volume), freeTarget(taken), "qcow2", name);
    await guest.session.send(CALL.attachDevice, guest.ref, formatXml(disk), guest.everywhere);
    await guest.refresh();
  }
}
