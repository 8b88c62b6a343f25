import { DroverError } from "../../../base/errors.js";
import { tolerate } from "../api/errors.js";
import { follow } from "../operation.js";
import { type Drive, drivesOf, parseProperties, printProperties, readDrive } from "../read/config.js";
import { rootOf } from "../read/guest.js";
import { INCOMING_SLOT } from "../read/notes.js";
import type { OwnedVm } from "./owned-vm.js";

export async function grow(vm: OwnedVm, drive: Drive | undefined, sizeMiB: number | undefined): Promise<void> {
  if (!drive || sizeMiB === undefined || drive.sizeMiB >= sizeMiB) return;
  // An absolute size is safe to send twice, which "+1G" is not.
  const request = { disk: drive.slot, size: `${sizeMiB}M`, digest: vm.guest.digest };
  await follow(vm.operation, await vm.operation.api.resize(vm.guest, request));
  await vm.refresh();
}

/** Frees a root volume that was replaced. One that a snapshot holds stays, as a detached volume. */
export async function freeDetached(vm: OwnedVm, volid: string | undefined): Promise<void> {
  const drive = drivesOf(vm.guest.config).find((each) => each.kind === "unused" && each.volid === volid);
  if (drive) await vm.write({ edits: { [drive.slot]: null } }).catch(tolerate("inSnapshot"));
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
  await vm.note({ next, previous, discard: current === previous ? undefined : current });
  await attachRoot(vm, next, like);
}
