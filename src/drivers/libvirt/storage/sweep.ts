import type { Session } from "../connect/session.js";
import type { Site } from "../connect/site.js";
import { XML } from "../rpc/constants.js";
import { FAULT, unlessFault } from "../rpc/errors.js";
import { CALL } from "../rpc/procedures.js";
import { decode } from "../xml.js";
import { baseName, type OwnedName, readName } from "./names.js";
import { poolsOf, refresh, type Volume } from "./pools.js";
import { deleteVolume, describe, listVolumes } from "./volumes.js";

export type OwnedVolume = Volume & OwnedName;

/** The names of all files that the daemon's XML of a domain or a snapshot refers to. */
export function filesIn(xml: string): string[] {
  const sources = xml.replace(/<metadata>.*?<\/metadata>/gs, "").matchAll(/ (?:file|volume)=(['"])(.*?)\1/g);
  return [...sources].map(([, , path = ""]) => baseName(decode(path)));
}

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

/** A file's name, and what needs it. */
type Use = [name: string, by: string];

async function usedByDomains(session: Session, exceptId: string | undefined): Promise<Use[]> {
  const others = (await session.read(CALL.listDomains, 1, 0)).filter(({ uuid }) => uuid !== exceptId);
  // A guest may have a disk only while it runs, or only from its next start.
  const reads = others.flatMap((ref) =>
    (ref.id < 0 ? [0] : [0, XML.inactive]).map(async (flags) => {
      const xml = await unlessFault(session.read(CALL.domainXml, ref, flags), FAULT.noDomain);
      return filesIn(xml ?? "").map((name): Use => [name, `the domain ${ref.name} on ${session.name} uses it`]);
    }),
  );
  return (await Promise.all(reads)).flat();
}

async function usedAsBase(session: Session): Promise<Use[]> {
  const pools = await poolsOf(session);
  await Promise.all(pools.map((pool) => refresh(pool)));
  const volumes = (await Promise.all(pools.map(listVolumes))).flat();
  // Drover builds on no VM's volume, so its own need not be read.
  const reads = volumes
    .filter(({ name }) => !readName(name))
    .map(async (volume): Promise<Use[]> => {
      const backing = (await describe(volume))?.backing;
      return backing ? [[baseName(backing), volume.name]] : [];
    });
  return (await Promise.all(reads)).flat();
}

/**
 * Why each of these volumes would have to stay if all were deleted, by name: a domain other than `id` has it attached,
 * or a volume that stays is built on it.
 */
export async function findHolders(site: Site, volumes: readonly Volume[], id?: string): Promise<Map<string, string>> {
  if (volumes.length === 0) return new Map();
  const homes = [...new Set(volumes.map(({ pool }) => pool.session))];
  const [here, bases, elsewhere] = await Promise.all([
    Promise.all(homes.map((session) => usedByDomains(session, id))),
    Promise.all(homes.map(usedAsBase)),
    site.poll(async (session) => (homes.includes(session) ? [] : usedByDomains(session, id))),
  ]);
  const going = new Set(volumes.map(({ name }) => name));
  const holders = new Map([...here, ...elsewhere.answers].flat().filter(([name]) => going.has(name)));
  for (let known = -1; known < holders.size; ) {
    known = holders.size;
    for (const [base, top] of bases.flat()) {
      if (going.has(base) && (!going.has(top) || holders.has(top))) holders.set(base, `${top} is built on it`);
    }
  }
  return holders;
}

/** Leaves out the volumes that something else depends on. */
export async function unused<T extends Volume>(site: Site, volumes: readonly T[], id?: string): Promise<T[]> {
  const holders = await findHolders(site, volumes, id);
  return volumes.filter(({ name }) => !holders.has(name));
}

export const describeSpared = (name: string, why: string): string =>
  `The volume ${name} is not deleted, because ${why}.`;

/** Deletes volumes of the VM with this `id`, in order. It warns of those that something else depends on, and names them. */
export async function sweep(site: Site, volumes: readonly Volume[], id?: string): Promise<string[]> {
  const holders = await findHolders(site, volumes, id);
  for (const volume of volumes) if (!holders.has(volume.name)) await deleteVolume(volume);
  for (const [name, why] of holders) site.context.warn?.(describeSpared(name, why));
  return [...holders.keys()];
}
