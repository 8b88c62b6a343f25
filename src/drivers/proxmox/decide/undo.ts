import { isDriveSlot } from "../read/config.js";
import { type Guest, namedDisksOf } from "../read/guest.js";
import { notesOf, type Undo, undoOf } from "../read/notes.js";
import { isSecretKey } from "./applied.js";
import type { Edits } from "./editor.js";

const LONGEST_UNDO = 700;

/** The way back from `edits`, as a note. Where there already is one, the older values stay. */
export function undoFor(guest: Guest, edits: Edits): string {
  const undo: Undo = undoOf(notesOf(guest.mark)) ?? { keys: {}, running: guest.state !== "stopped" };
  for (const key of Object.keys(edits)) {
    if (key in undo.keys || isDriveSlot(key)) continue;
    const keys = { ...undo.keys, [key]: guest.config[key] ?? null };
    if (isSecretKey(key) || JSON.stringify(keys).length > LONGEST_UNDO) undo.partial = true;
    else undo.keys = keys;
  }
  return JSON.stringify(undo);
}

/**
 * What an unfinished change left pending and the spec no longer asks for. The next start would carry it out, even the
 * removal of a disk that is wanted again.
 */
export function abandonedKeys(guest: Guest, wanted: Edits): string[] {
  const notes = notesOf(guest.mark);
  if (notes.stage === undefined) return [];
  const ours = [...Object.keys(undoOf(notes)?.keys ?? {}), ...namedDisksOf(guest).map(({ slot }) => slot)];
  return Object.keys(guest.pending).filter((key) => !(key in wanted) && (ours.includes(key) || /^net\d+$/.test(key)));
}
