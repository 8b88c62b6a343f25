import { isOwnFile } from "../domain/domain.js";
import { type DiskLayout, readDisks } from "../domain/layout.js";
import { unpackPrevious } from "../domain/previous.js";
import { overlaysAmong, readHoldings, volumesOf } from "../storage/holdings.js";
import { baseName } from "../storage/names.js";
import { poolsOf } from "../storage/pools.js";
import { filesIn, type OwnedVolume, sweep } from "../storage/sweep.js";
import { formatXml } from "../xml.js";
import type { Guest } from "./guest.js";

/** The names of the disks' files, and of the volumes of Drover's beneath them. */
export const fileNames = (disks: readonly DiskLayout[]): string[] => [
  ...new Set(disks.flatMap(({ path, origin }) => [path && baseName(path), origin].flatMap((name) => name ?? []))),
];

/**
 * Ends a change: deletes the VM's volumes that neither it, a snapshot nor a revert needs. A data disk goes only if it
 * was dropped.
 */
export async function tidy(guest: Guest): Promise<void> {
  const { session, site, domain } = guest;
  const { mark, notes } = domain;
  if (!mark) return;
  const inUse = fileNames([
    ...domain.disks,
    ...(notes.previous ? readDisks(unpackPrevious(notes.previous).definition) : []),
  ]);
  // A root disk that someone has detached, to repair it perhaps, has no successor and must stay.
  const hasOwnRoot = domain.disks.some(({ role, origin }) => role === "root" && isOwnFile(domain, origin));
  const mayGo = ({ name, role }: OwnedVolume): boolean =>
    notes.dropped?.includes(name) || (role === "root" ? hasOwnRoot : ["seed", "media", "scratch"].includes(role));
  const candidates = [
    ...overlaysAmong(notes.leaving, await poolsOf(session)),
    ...(await volumesOf(domain)).filter(mayGo),
  ];
  const idle = candidates.filter(({ name }) => !inUse.includes(name));
  // What a snapshot needs is deleted by the first change after the snapshot has gone.
  let waiting: string[] = [];
  if (idle.length > 0) {
    const { stacks, snapshots } = await readHoldings(await guest.refresh());
    const definitions = [await guest.definition(), ...snapshots.map(({ definition }) => definition)];
    const needed = [
      ...definitions.map(formatXml).flatMap(filesIn),
      ...stacks.flatMap(({ layers }) => layers.map(baseName)),
    ];
    waiting = idle.map(({ name }) => name).filter((name) => needed.includes(name));
    await sweep(
      site,
      idle.filter(({ name }) => !waiting.includes(name)),
      guest.ref.uuid,
    );
  }
  const stillWaiting = (files: string[] | undefined): string[] | undefined => {
    const rest = files?.filter((file) => waiting.includes(baseName(file)));
    return notes.previous ? files : rest?.length ? rest : undefined;
  };
  await guest.note({
    unfinished: undefined,
    dropped: stillWaiting(notes.dropped),
    leaving: stillWaiting(notes.leaving),
  });
}
