import { DroverError } from "../../../base/errors.js";
import { says, tolerate } from "../api/errors.js";
import type { Edits } from "../decide/editor.js";
import { follow } from "../operation.js";
import { type Drive, drivesOf, parseProperties, printProperties, readDrive } from "../read/config.js";
import { rootOf } from "../read/guest.js";
import { INCOMING_SLOT, readValues } from "../read/notes.js";
import { holdersOf } from "../read/snapshots.js";
import type { OwnedVm } from "./owned-vm.js";

export async function grow(vm: OwnedVm, drive: Drive | undefined, sizeMiB: number | undefined): Promise<void> {
  if (!drive || sizeMiB === undefined || drive.sizeMiB >= sizeMiB) return;
  // An absolute size is safe to send twice, which "+1G" is not.
  const request = { disk: drive.slot, size: `${sizeMiB}M`, digest: vm.guest.digest };
  await follow(vm.operation, await vm.operation.api.resize(vm.guest, request)).catch(tolerate("shrinks"));
  const { config, vmid } = await vm.refresh();
  // If the volume has that size already, Proxmox ends the task well and leaves the old size in the configuration.
  if (readDrive(drive.slot, config[drive.slot] ?? "").sizeMiB >= sizeMiB) return;
  const message = `${drive.volid} is larger than the configuration of ${vm.label} says, so Proxmox does not record its new size. Run "qm rescan --vmid ${vmid}" on ${vm.guest.node}, and apply again.`;
  throw new DroverError("platform", message);
}

export function heldBySnapshot({ label }: OwnedVm, cause?: unknown): DroverError {
  const unplugged = cause ? " If Proxmox has unplugged it already, it returns at the next start." : "";
  const message = `A snapshot of ${label} holds a disk that was to be removed, so the disk stays.${unplugged} Delete the snapshot, and apply again.`;
  return new DroverError("blocked", message, { cause });
}

/** Looks for a snapshot that is newer than the plan, before the guest is stopped for a removal that must fail. */
export async function assertRemovable(vm: OwnedVm, removals: Edits): Promise<void> {
  const doomed = drivesOf(vm.guest.config).filter(({ slot }) => slot in removals);
  const holders = doomed.length > 0 ? await holdersOf(vm.operation, vm.guest) : {};
  if (doomed.some(({ volid }) => volid in holders)) throw heldBySnapshot(vm);
}

/** Frees a root volume that was replaced. One that a snapshot holds stays, as a detached volume. */
export async function freeDetached(vm: OwnedVm, volid: string | undefined): Promise<void> {
  const drive = drivesOf(vm.guest.config).find((each) => each.kind === "unused" && each.volid === volid);
  if (!drive) return;
  await vm.write({ edits: { [drive.slot]: null } }).catch((error: unknown) => {
    if (!says(error, "inSnapshot")) throw error;
    vm.operation.context.warn?.(
      `The replaced root disk ${volid} of ${vm.label} stays as ${drive.slot}, because a snapshot holds it.`,
    );
  });
}

/** Puts a detached volume in the root slot of a stopped VM. Proxmox keeps the one that was there as detached. */
export async function attachRoot(vm: OwnedVm, volid: string, like?: string): Promise<void> {
  const slot = vm.notes.root ?? "scsi0";
  const present = vm.guest.config[slot];
  if (vm.guest.state !== "stopped") {
    throw new DroverError("plan-changed", `${vm.label} was started while its root disk was being changed. Plan again.`);
  }
  if (present !== undefined && !rootOf(vm.guest)) {
    throw new DroverError("conflict", `${vm.label} has another disk in its root slot ${slot}. Move that disk first.`);
  }
  const { size: _size, format: _format, volume: _volume, ...options } = parseProperties(present ?? like, "file");
  const drive = printProperties({ ...options, file: volid }, "file");
  await vm.write({ edits: { [slot]: drive, ...(present === undefined && { boot: `order=${slot}` }) } });
}

/** Makes the incoming volume the root disk. The oldest one stays for a revert; one in between does not. */
export async function swapRoot(vm: OwnedVm, like: string | undefined): Promise<void> {
  const next = readDrive(INCOMING_SLOT, vm.guest.config[INCOMING_SLOT] ?? "").volid;
  const current = rootOf(vm.guest)?.volid;
  await freeDetached(vm, vm.notes.discard);
  const previous = vm.notes.undo === undefined ? undefined : (vm.notes.previous ?? current);
  const images = {
    ...readValues(vm.notes.origins),
    ...(current && { [current]: vm.guest.mark?.image }),
    [next]: vm.notes.incoming,
  };
  await vm.note({
    origins: JSON.stringify(images),
    next,
    previous,
    discard: current === previous ? undefined : current,
  });
  await attachRoot(vm, next, like);
}
