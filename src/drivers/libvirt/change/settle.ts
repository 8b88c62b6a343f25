import { DroverError } from "../../../base/errors.js";
import type { Mark } from "../../../model/mark.js";
import { readDisks } from "../domain/layout.js";
import { restoreDefinition, unpackPrevious } from "../domain/previous.js";
import { readName } from "../storage/names.js";
import { poolsOf, volumeOf } from "../storage/pools.js";
import { findSize } from "../storage/volumes.js";
import type { Guest } from "./guest.js";
import { start, stop } from "./power.js";
import { fileNames, tidy } from "./tidy.js";

// A guest that failed its gate may not be listening, and its group is waiting for it.
const LONGEST_SHUTDOWN_MS = 20_000;

export async function confirm(guest: Guest): Promise<void> {
  if (guest.domain.notes.previous) await guest.note({ previous: undefined, unfinished: "clean-up" });
  await tidy(guest);
}

/** Returns to the definition and the disks from before the change, writes `mark` with them, and starts the guest. */
export async function revert(guest: Guest, mark: Mark): Promise<void> {
  const { session, site } = guest;
  const { notes, disks } = guest.domain;
  if (notes.previous) {
    const previous = unpackPrevious(notes.previous);
    const earlier = readDisks(previous.definition);
    const pools = await poolsOf(session);
    for (const volume of earlier.map((disk) => volumeOf(disk, pools))) {
      if (!volume || (await findSize(volume)) !== undefined) continue;
      const message = `${guest.name} cannot be reverted: ${volume.name} is no longer on ${session.name}. Apply a spec that works.`;
      throw new DroverError("not-found", message, { host: session.name });
    }
    const isKept = (file: string): boolean =>
      Boolean(guest.domain.mark?.disks.some(({ name, keep }) => keep && name === readName(file)?.label));
    const dropped = fileNames(disks).filter((file) => !fileNames(earlier).includes(file) && !isKept(file));

    await stop(guest, { timeoutMs: Math.min(site.settings.shutdown.timeoutMs, LONGEST_SHUTDOWN_MS), force: true });
    // A disk that the change took out is back, and Drover's again.
    const back = previous.built?.disks.filter(({ name }) => !mark.disks.some((disk) => disk.name === name)) ?? [];
    const restored = restoreDefinition(previous, await guest.definition());
    await guest.define(restored, {
      mark: { ...mark, disks: [...mark.disks, ...back] },
      notes: { ...notes, previous: undefined, hatch: previous.hatch, ...previous.notes, dropped, unfinished: "change" },
    });
  } else await guest.write(mark);
  await start(guest);
  await tidy(guest);
}

/** Undoes a change after which the domain would not even start, so that it is not left down. */
export async function rollBack(guest: Guest): Promise<void> {
  const { mark, notes } = await guest.refresh();
  if (!mark || !notes.previous) return;
  const { built } = unpackPrevious(notes.previous);
  await revert(guest, { ...mark, image: built?.image, ...built });
}
