import type { Session } from "../connect/session.js";
import type { Site } from "../connect/site.js";
import { XML } from "../rpc/constants.js";
import { FAULT, unlessFault } from "../rpc/errors.js";
import { CALL } from "../rpc/procedures.js";
import { baseName, type OwnedName, readName } from "./names.js";
import { poolsOf, refresh, type Volume } from "./pools.js";
import { deleteVolume, describe, listVolumes } from "./volumes.js";

export type OwnedVolume = Volume & OwnedName;

const NAMES_IN_XML = /drover-[0-9a-f-]{36}-[\w-]+\.\w+/g;

/** The volumes of a host that are named for one of `uids`. `isFresh` also finds those that another host made. */
export async function ownedVolumes(session: Session, uids: readonly string[], isFresh = false): Promise<OwnedVolume[]> {
  const pools = await poolsOf(session);
  if (isFresh) await Promise.all(pools.map((pool) => refresh(pool)));
  const wanted = new Set(uids);
  return (await Promise.all(pools.map(listVolumes))).flat().flatMap((volume) => {
    const owned = readName(volume.name);
    return owned && wanted.has(owned.uid) ? [{ ...volume, ...owned }] : [];
  });
}

async function usedByDomains(session: Session, exceptId: string | undefined): Promise<string[]> {
  const others = (await session.read(CALL.listDomains, 1, 0)).filter(({ uuid }) => uuid !== exceptId);
  // A guest may have a disk only while it runs, or only from its next start.
  const reads = others.flatMap((ref) =>
    (ref.id < 0 ? [0] : [0, XML.inactive]).map((flags) => session.read(CALL.domainXml, ref, flags)),
  );
  const definitions = await Promise.all(reads.map((read) => unlessFault(read, FAULT.noDomain)));
  return definitions.flatMap((xml) => xml?.replace(/<metadata>.*<\/metadata>/s, "").match(NAMES_IN_XML) ?? []);
}

async function usedAsBase(session: Session): Promise<string[]> {
  const volumes = (await Promise.all((await poolsOf(session)).map(listVolumes))).flat();
  // Drover builds on no VM's volume, so its own need not be read.
  const facts = await Promise.all(volumes.filter(({ name }) => !readName(name)).map(describe));
  return facts.flatMap((volume) => (volume?.backing ? [baseName(volume.backing)] : []));
}

/** Leaves out the volumes that someone has attached to another domain, or made the base of another volume. */
export async function unused<T extends Volume>(site: Site, volumes: readonly T[], id?: string): Promise<T[]> {
  if (volumes.length === 0) return [];
  const holders = [...new Set(volumes.map(({ pool }) => pool.session))];
  const [here, elsewhere] = await Promise.all([
    Promise.all(holders.flatMap((session) => [usedByDomains(session, id), usedAsBase(session)])),
    site.poll(async (session) => (holders.includes(session) ? [] : usedByDomains(session, id))),
  ]);
  const used = new Set([...here, ...elsewhere.answers].flat());
  return volumes.filter(({ name }) => !used.has(name));
}

/** Deletes volumes of the VM with this `id`, apart from those that something else depends on. */
export async function sweep(site: Site, volumes: readonly OwnedVolume[], id?: string): Promise<void> {
  for (const volume of await unused(site, volumes, id)) await deleteVolume(volume);
}
