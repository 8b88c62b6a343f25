import { DroverError } from "../../../base/errors.js";
import type { Mark } from "../../../model/mark.js";
import type { Guest } from "../change/guest.js";
import { cutPower } from "../change/power.js";
import { fileNames, tidy } from "../change/tidy.js";
import { isActive, isOwnFile } from "../domain/domain.js";
import { readDisks } from "../domain/layout.js";
import { packPrevious, restoreDefinition, unpackPrevious } from "../domain/previous.js";
import { type Notes, setRecord } from "../domain/record.js";
import type { Snapshot } from "../domain/snapshots.js";
import { REVERT_PAUSED, SNAPSHOT_REDEFINE } from "../rpc/constants.js";
import { isFault } from "../rpc/errors.js";
import { CALL } from "../rpc/procedures.js";
import { baseName } from "../storage/names.js";
import { childOf, childrenOf, formatXml, setChild, type XmlElement } from "../xml.js";
import { keepIdentity } from "./definition.js";
import { findSnapshot, hasMemory, metadataIn, recordIn, savedIn } from "./list.js";

/** Defines the snapshot again, with other metadata in its copies of the domain. */
async function setMetadata(guest: Guest, snapshot: Snapshot, metadata: XmlElement | undefined): Promise<void> {
  const definition = structuredClone(snapshot.definition);
  const copies = childrenOf(definition).filter(({ name }) => name === "domain" || name === "inactiveDomain");
  for (const copy of copies) setChild(copy, "metadata", childrenOf(metadata).length > 0 ? metadata : undefined);
  await guest.session.send(CALL.createSnapshot, guest.ref, formatXml(definition), SNAPSHOT_REDEFINE);
}

/**
 * Takes a stopped domain's disks and devices back. A revert also brings back the snapshot's metadata, so today's is
 * put there first: wherever this is cut off, the domain has today's mark, and all that a rerun needs.
 */
export async function restoreSnapshot(guest: Guest, name: string, mark: Mark): Promise<void> {
  const { session, domain } = guest;
  const { notes } = domain;
  const snapshot = await findSnapshot(domain, name);
  if (!snapshot) throw new DroverError("not-found", `${guest.name} no longer has the snapshot "${name}".`);
  const current = await guest.definition();
  const metadata = metadataIn(snapshot);
  const restoring = {
    today: notes.restoring?.today ?? packPrevious(current, undefined),
    metadata: formatXml(metadata),
  };

  const interim = structuredClone(current);
  setRecord(interim, { mark: domain.mark, notes: { ...notes, restoring } });
  await setMetadata(guest, snapshot, childOf(interim, "metadata"));
  if (isActive(await guest.refresh()) || guest.domain.isSaved)
    throw new DroverError(
      "plan-changed",
      `${guest.name} was started before its snapshot could be restored. Try again.`,
    );
  try {
    // libvirt reverts to a running guest only by loading its memory. Paused, that guest does nothing.
    await session.send(CALL.revertToSnapshot, snapshot.ref, hasMemory(snapshot) ? REVERT_PAUSED : 0);
  } catch (error) {
    if (isFault(error)) await setMetadata(guest, snapshot, metadata);
    throw error;
  }
  await cutPower(guest);
  await setMetadata(guest, snapshot, metadata);

  const then = unpackPrevious(packPrevious(savedIn(snapshot), undefined, recordIn(snapshot).notes));
  const definition = restoreDefinition(then, current);
  const today = unpackPrevious(restoring.today).definition;
  keepIdentity(definition, today);
  const root = readDisks(today).find(({ role, origin }) => role === "root" && isOwnFile(domain, origin))?.origin;
  const back = fileNames(readDisks(definition));
  const stillGoing = (files: string[] | undefined) => files?.filter((file) => !back.includes(baseName(file)));
  const restored: Notes = {
    ...notes,
    ...then.notes,
    hatch: then.hatch,
    restoring: undefined,
    previous: undefined,
    dropped: stillGoing([...(notes.dropped ?? []), ...(root ? [root] : [])]),
    leaving: stillGoing(notes.leaving),
  };
  await guest.define(definition, { mark, notes: restored });
  await tidy(guest);
}
