import { DroverError } from "../../../base/errors.js";
import { drivesOf, freeSlot } from "../read/config.js";
import { type Guest, namedDisksOf } from "../read/guest.js";
import { notesOf } from "../read/notes.js";
import { type Edits, homeStorage, type Want } from "./editor.js";
import { MOST_DATA_DISKS } from "./spec.js";

/** The data disks to allocate. A disk's name is its serial number, so it has one from its first moment. */
export function newDisks(guest: Guest, want: Want): Edits {
  const waiting = Object.entries(guest.pending).map(([slot, text]) => [slot, text ?? ""] as const);
  const taken = { ...Object.fromEntries(waiting), ...guest.config, [notesOf(guest.mark).root ?? "scsi0"]: "" };
  const present = [...namedDisksOf(guest), ...drivesOf(Object.fromEntries(waiting))].map(({ serial }) => serial);
  const edits: Edits = {};
  for (const { name, sizeMiB, storage = homeStorage(guest, want) } of want.vm.disks ?? []) {
    if (present.includes(name)) continue;
    const slot = freeSlot(taken, "scsi", MOST_DATA_DISKS + 1);
    if (!slot) throw new DroverError("unsupported", `VM ${guest.vmid} has no free SCSI slot for the disk "${name}".`);
    edits[slot] = taken[slot] = `${storage}:${sizeMiB / 1024},serial=${name},discard=on`;
  }
  return edits;
}

/** The data disks that the mark names and the spec no longer does. */
export function unwantedDisks(guest: Guest, { vm: { disks } }: Want): Edits {
  const isMarked = (serial: string): boolean | undefined => guest.mark?.disks.some(({ name }) => name === serial);
  const unwanted = namedDisksOf(guest).filter(
    ({ serial }) => isMarked(serial) && disks?.every(({ name }) => name !== serial),
  );
  return Object.fromEntries(unwanted.map(({ slot }) => [slot, null]));
}
