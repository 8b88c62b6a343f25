import type { Session } from "../connect/session.js";
import type { Site } from "../connect/site.js";
import { XML } from "../rpc/constants.js";
import { FAULT, unlessFault } from "../rpc/errors.js";
import { CALL } from "../rpc/procedures.js";
import { decode } from "../xml.js";
import { baseName, type OwnedName, readName } from "./names.js";
import { poolsOf, refresh, refreshOnce, type Volume } from "./pools.js";
import { deleteVolume, describe, listVolumes } from "./volumes.js";

export type OwnedVolume = Volume & OwnedName;

/** The names of all files that the daemon's XML of a domain or a snapshot refers to. */
export function filesIn(xml: string): string[] {
  const sources = xml.replace(/<metadata>.*?<\/metadata>/gs, "").matchAll(/ (?:file|volume)=(['"])(.*?)\1/g);
  return [...sources].map(([, , path = ""]) => baseName(decode(path)));
}

/**
 * How recent a look must be. A write needs `"now"`. A plan, which asks about every VM, shares one look for the whole
 * `"operation"`. A pool that is only `"listed"` lacks the files that another host or QEMU has made.
 */
export type Freshness = "now" | "operation" | "listed";

/** The volumes of a host that are named for one of `uids`. */
export async function ownedVolumes(
  session: Session,
  uids: readonly string[],
  freshness: Freshness = "listed",
): Promise<OwnedVolume[]> {
  const pools = await poolsOf(session);
  if (freshness !== "listed")
    await Promise.all(pools.map((pool) => (freshness === "now" ? refresh(pool) : refreshOnce(pool))));
  const wanted = new Set(uids);
  return (await Promise.all(pools.map(listVolumes))).flat().flatMap((volume) => {
    const owned = readName(volume.name);
    return owned && wanted.has(owned.uid) ? [{ ...volume, ...owned }] : [];
  });
}

/** A file's name, what needs it, and that domain's uuid. */
type Use = [name: string, by: string, id?: string];

async function usedByDomains(session: Session): Promise<Use[]> {
  // A guest may have a disk only while it runs, or only from its next start.
  const reads = (await session.read(CALL.listDomains, 1, 0)).flatMap((ref) =>
    (ref.id < 0 ? [0] : [0, XML.inactive]).map(async (flags) => {
      const xml = await unlessFault(session.read(CALL.domainXml, ref, flags), FAULT.noDomain);
      return filesIn(xml ?? "").map(
        (name): Use => [name, `the domain ${ref.name} on ${session.name} uses it`, ref.uuid],
      );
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
export async function findHolders(
  site: Site,
  volumes: readonly Volume[],
  id?: string,
  freshness: Freshness = "now",
): Promise<Map<string, string>> {
  if (volumes.length === 0) return new Map();
  const homes = [...new Set(volumes.map(({ pool }) => pool.session))];
  const ask = (session: Session, read: typeof usedAsBase): Promise<Use[]> =>
    freshness === "now" ? read(session) : session.once(read === usedAsBase ? "bases" : "attached", () => read(session));
  const [here, bases, elsewhere] = await Promise.all([
    Promise.all(homes.map((session) => ask(session, usedByDomains))),
    Promise.all(homes.map((session) => ask(session, usedAsBase))),
    site.poll(async (session) => (homes.includes(session) ? [] : ask(session, usedByDomains))),
  ]);
  const going = new Set(volumes.map(({ name }) => name));
  const attached = [...here, ...elsewhere.answers].flat().filter(([name, , user]) => going.has(name) && user !== id);
  const holders = new Map(attached.map(([name, by]) => [name, by]));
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
