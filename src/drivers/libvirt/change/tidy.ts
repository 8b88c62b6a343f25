import { ownersOf } from "../domain/domain.js";
import { type DiskLayout, readDisks } from "../domain/layout.js";
import { unpackPrevious } from "../domain/previous.js";
import { CALL } from "../rpc/procedures.js";
import { baseName, readName } from "../storage/names.js";
import { type OwnedVolume, ownedVolumes, sweep } from "../storage/sweep.js";
import { formatXml } from "../xml.js";
import type { Guest } from "./guest.js";

export const fileNames = (disks: readonly DiskLayout[]): string[] =>
  disks.flatMap(({ path }) => (path === undefined ? [] : [baseName(path)]));

/** Ends a change: deletes the uid's volumes that nothing refers to any more. A data disk goes only if it was dropped. */
export async function tidy(guest: Guest): Promise<void> {
  const { session, site } = guest;
  const { mark, notes } = guest.domain;
  if (!mark) return;
  const inUse = fileNames([
    ...guest.domain.disks,
    ...(notes.previous ? readDisks(unpackPrevious(notes.previous).definition) : []),
  ]);
  // A root disk that someone has detached, to repair it perhaps, has no successor and must stay.
  const hasOwnRoot = guest.domain.disks.some(({ role, path }) => role === "root" && readName(path)?.role === "root");
  const mayGo = ({ name, role }: OwnedVolume): boolean =>
    notes.dropped?.includes(name) || (role === "root" ? hasOwnRoot : role !== "data");
  const owned = await ownedVolumes(session, ownersOf(guest.domain));
  const idle = owned.filter((volume) => !inUse.includes(volume.name) && mayGo(volume));
  if (idle.length > 0) {
    // The whole text counts, as a snapshot turns a disk into the backing store of another.
    const definitions = [formatXml(await guest.definition()), await session.read(CALL.domainXml, guest.ref, 0)];
    const text = definitions.map((xml) => xml.slice(xml.lastIndexOf("<devices>"))).join();
    await guest.refresh();
    await sweep(
      site,
      idle.filter(({ name }) => !text.includes(name)),
      guest.ref.uuid,
    );
  }
  await guest.note({ unfinished: undefined, ...(!notes.previous && { dropped: undefined }) });
}
