import type { Mark } from "../../../model/mark.js";

/**
 * - `create`: cloned, or being rebuilt around kept disks, and not yet configured.
 * - `update`: some changes of a live update are made.
 * - `restart`: changes are saved that the running guest does not have yet.
 * - `revert`: on the way back to the state in `undo`.
 * - `move`: shut down for a migration, and to be started after it.
 * - `remove`, `retained`: on the way to, and in, the state where only kept disks remain.
 */
export type Stage = "create" | "update" | "restart" | "revert" | "move" | "remove" | "retained";

/** What the driver notes in the mark before each step, so that any runner can finish the work. */
export interface Notes {
  stage?: Stage | undefined;
  /** The root disk's slot. */
  root?: string | undefined;
  /** `from>to`: a new VM that has yet to leave its template's node. */
  route?: string | undefined;
  /** The VMID of the scratch copy that provides a new root disk. */
  scratch?: string | undefined;
  /** The image whose disk is in, or on its way to, {@link INCOMING_SLOT}. */
  incoming?: string | undefined;
  /** The volume that is about to become the root disk. */
  next?: string | undefined;
  /** The root volume that a revert returns to. */
  previous?: string | undefined;
  /** A root volume that was replaced before it was confirmed. */
  discard?: string | undefined;
  /** An {@link Undo} as JSON. While it is there, the last change is unconfirmed. */
  undo?: string | undefined;
  /** {@link Values}: the `ipconfigN` keys as they were before an unfinished change. */
  addressing?: string | undefined;
  /** {@link Values}: the raw and cloud-init keys that Drover has set, with what they were before. */
  applied?: string | undefined;
  /** {@link Values}: the image of each root volume, while the VM has more than one. */
  origins?: string | undefined;
  /** {@link Values}: the keys to write again after the rollback that is under way. */
  restore?: string | undefined;
  /** The VM's generation id at the last change. Proxmox renews it in a rollback, and in a restore from a backup. */
  vmgenid?: string | undefined;
  /** The VM's HA resource holds a copy of the mark. Drover has `added` that resource, or `found` it. */
  ha?: string | undefined;
}

/** Text by key, with `null` for a key that is not set. A note holds it as JSON. */
export type Values = Record<string, string | null>;

const isSound = (values: object): boolean =>
  Object.values(values).every((value) => value === null || typeof value === "string");

/** Empty if there is no such note, or someone has damaged it. */
export function readValues(note = "{}"): Values {
  try {
    const values = JSON.parse(note) as Values;
    return isSound(values) ? { ...values } : {};
  } catch {
    return {};
  }
}

/** The notes that outlast a change. */
export const lasting = ({ root, applied, origins, vmgenid, ha }: Notes): Notes => ({
  root,
  applied,
  origins,
  vmgenid,
  ha,
});

/** The way back from a change. */
export interface Undo {
  /** Earlier values, with `null` for a key that was not set. */
  keys: Values;
  running: boolean;
  /** Some value was too long or too secret to note. */
  partial?: boolean;
}

/** Proxmox fills the slots for detached volumes from 0 upwards, so it never reaches this one. */
export const INCOMING_SLOT = "unused250";

export const notesOf = (mark: Mark | undefined): Notes => mark?.notes ?? {};

export function withNotes(mark: Mark, notes: Notes): Mark {
  const given = Object.entries(notes).filter((entry): entry is [string, string] => entry[1] !== undefined);
  return { ...mark, notes: Object.fromEntries(given) };
}

/** The way back, or `undefined` if there is none or someone has damaged it. */
export function undoOf({ undo }: Notes): Undo | undefined {
  if (undo === undefined) return undefined;
  try {
    const { keys, running, partial } = JSON.parse(undo) as Undo;
    return isSound(keys) ? { keys, running, partial } : undefined;
  } catch {
    return undefined;
  }
}
