import { isActive } from "../domain/domain.js";
import { nvramFor } from "../domain/firmware.js";
import type { Notes } from "../domain/record.js";
import { readSnapshots } from "../domain/snapshots.js";
import { unlessFault } from "../rpc/errors.js";
import { CALL } from "../rpc/procedures.js";
import type { Guest } from "./guest.js";

export const aliasFor = (name: string, domain: string): Notes["alias"] =>
  name === domain ? undefined : { name, domain };

/** Renames a stopped domain, and says whether it could. The name may be taken. */
export async function renameDomain(guest: Guest, name: string): Promise<boolean> {
  if (isActive(guest.domain) || guest.domain.isSaved) return false;
  // A snapshot keeps the old name, and could no longer be restored.
  if ((await readSnapshots(guest.domain)).length > 0) return false;
  // The definition as Drover reads it names the file of the UEFI variables, which would otherwise change with the name.
  if (guest.domain.nvram === nvramFor(guest.ref.name)) await guest.define(await guest.definition(), guest.domain);
  await unlessFault(guest.session.send(CALL.rename, guest.ref, name, 0));
  return (await guest.refresh()).ref.name === name;
}

/**
 * Gives the VM its name without a restart. libvirt renames only stopped domains, so until Drover next has it
 * stopped, the name is in the notes and, unless that is in use, in the title.
 */
export async function setName(guest: Guest, name = guest.name): Promise<void> {
  const { title, notes } = guest.domain;
  const ownsTitle = title === undefined || title === notes.alias?.name;
  if (name !== guest.ref.name) await renameDomain(guest, name);
  const alias = aliasFor(name, guest.ref.name);
  if (ownsTitle) await guest.setText("title", alias?.name);
  await guest.note({ alias });
}
