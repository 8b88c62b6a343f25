import { randomUUID } from "node:crypto";
import { mapLimited } from "../../base/concurrency.js";
import { isDroverError } from "../../base/errors.js";
import { sameJson } from "../../base/json.js";
import type { Mark, MarkAddress } from "../../model/mark.js";
import { isDeleting, isPending } from "../../model/pending.js";
import { tasksOf, type Work } from "../../plan/graph.js";
import type { Census } from "../../plan/state/census.js";
import { isCopy, isMarked, type MarkedGuest, type Presence } from "../../plan/state/presence.js";
import {
  addressesIn,
  type Claim,
  claimsOf,
  type FleetState,
  guestsOf,
  recordOf,
  type World,
} from "../../plan/state/world.js";
import { type Member, memberOf, type Task } from "../../plan/task.js";
import type { Survey } from "../observe/world.js";
import type { Session } from "../session.js";
import { release, saveRecord } from "./writes.js";

const STORE_WRITES_AT_ONCE = 32;
const MOST_LOOKUPS = 16;

/** The values of at least those of `keys` that have one. A few are looked up, so that they cost the same in a pool of any size. */
async function findClaims(
  { runtime: { registry }, signal }: Session,
  pool: string,
  keys: string[],
): Promise<Map<string, unknown>> {
  if (keys.length > MOST_LOOKUPS)
    return new Map((await registry.list(pool, { signal })).map(({ key, value }) => [key, value]));
  const values = await Promise.all(keys.map((key) => registry.lookup(pool, key, { signal })));
  return new Map(keys.map((key, index) => [key, values[index]]));
}

/** An address that a VM uses, and that its pool has for another. */
export interface Contested extends Claim {
  name: string;
  uid: string;
  address: string;
}

/** Whether the pool has taken the address. */
async function enter(session: Session, { pool, key, address }: Contested): Promise<boolean> {
  session.assertActive();
  try {
    await session.runtime.registry.reserve(pool, key, address, { signal: session.signal });
    return true;
  } catch (error) {
    if (isDroverError(error, "conflict")) return false;
    throw error;
  }
}

/** Tries again after the work, which may have dropped the outdated record that had the address. It gives the warnings. */
export async function reclaim(session: Session, contested: Contested[], members: readonly Member[]): Promise<string[]> {
  const warnings: string[] = [];
  for (const it of contested) {
    const member = members.find(({ uid }) => uid === it.uid);
    const isHeld = addressesIn(member?.record?.mark ?? { nics: [] }).some(({ address }) => address === it.address);
    if (member && (!isHeld || (await enter(session, it).catch(() => false)))) continue;
    warnings.push(`${it.name} uses ${it.address}, which the store has given to another. Change one of them.`);
  }
  return warnings;
}

/** The marked guests, without the stopped copies that a migration left behind, whose marks may hold freed addresses. */
function newestCopies(world: World): MarkedGuest[] {
  const originals = guestsOf(world)
    .filter(isMarked)
    .filter((guest) => !isCopy(guest));
  const newest = new Map<string, number>();
  for (const { mark } of originals) newest.set(mark.uid, Math.max(mark.generation, newest.get(mark.uid) ?? 0));
  return originals.filter(({ mark, state }) => {
    const recorded = world.fleets.get(mark.fleet)?.records.get(mark.uid)?.mark.generation ?? 0;
    return state !== "stopped" || mark.generation >= Math.max(recorded, newest.get(mark.uid) ?? 0);
  });
}

/**
 * Enters the values that marks hold and the pools lack. Those of every fleet that another store's runner wrote are
 * missing after the loss of a store, and one of our own if a runner freed it as it woke from a pause past its lease.
 * A restored store may instead have the value that a VM had before it was made again.
 */
async function restoreClaims(
  session: Session,
  { world, censuses }: Survey,
  storeId: string | undefined,
): Promise<Contested[]> {
  const { runtime } = session;
  const foreign = newestCopies(world).filter(({ mark, phase }) => mark.store !== storeId && phase !== "retained");
  const own = [...censuses.values()].flatMap(({ byUid }) =>
    [...byUid.values()].flatMap((presence): Pick<MarkedGuest, "name" | "mark">[] => {
      if (presence.status === "present") return [presence.guest];
      const { status, record } = presence;
      // A deletion frees an address only once the VM is gone, and may yet drop the record that would free it again.
      return status === "unknown" && record?.created && !isDeleting(record.mark) ? [record] : [];
    }),
  );
  const holders = [...new Set([...foreign, ...own])];
  const contested: Contested[] = [];
  for (const [pool, { kind, contains }] of runtime.pools) {
    // Another fleet's mark names a renamed pool by its old name until that fleet is next applied.
    const isInherited = ({ fleet }: Mark, { pool: earlier, address }: MarkAddress): boolean =>
      kind !== "ipam" && !censuses.has(fleet) && !runtime.pools.has(earlier ?? pool) && contains(address ?? "");
    const held = holders.flatMap(({ name, mark }) =>
      addressesIn(mark).flatMap((nic) => (nic.pool === pool || isInherited(mark, nic) ? [{ name, mark, ...nic }] : [])),
    );
    const known = await findClaims(
      session,
      pool,
      held.flatMap(({ claim }) => claim ?? []),
    );
    // An IPAM keeps books of its own, which no restore has taken back.
    for (const { mark, claim, address } of kind === "ipam" ? [] : held) {
      if (claim === undefined || (known.get(claim) ?? address) === address) continue;
      if (censuses.get(mark.fleet)?.byUid.get(mark.uid)?.status !== "present") continue;
      await release(session, [{ pool, key: claim }]);
      known.delete(claim);
    }
    await mapLimited(held, STORE_WRITES_AT_ONCE, async ({ name, mark, claim, address }) => {
      if (claim === undefined || address === undefined || known.get(claim) !== undefined) return;
      const entry = { name, uid: mark.uid, pool, key: claim, address };
      if (!(await enter(session, entry))) contested.push(entry);
    });
  }
  return contested;
}

type Present = Extract<Presence, { status: "present" }>;

/** Frees what was taken for a change that failed and was then withdrawn, and gives the claims that are left. */
async function releaseWithdrawn(session: Session, presence: Present): Promise<Claim[]> {
  const { guest, record } = presence;
  return isPending(guest.mark) || guest.phase !== "settled" ? (record?.claims ?? []) : releaseUnused(session, presence);
}

/** Frees the record's claims that neither the mark holds nor the guest shows, and gives those that only the guest shows. */
export async function releaseUnused(session: Session, { guest, record }: Present): Promise<Claim[]> {
  const { registry, pools } = session.runtime;
  const held = claimsOf(guest.mark);
  const left: Claim[] = [];
  for (const claim of record?.claims ?? []) {
    if (!pools.has(claim.pool) || held.some((it) => sameJson(it, claim))) continue;
    const value = await registry.lookup(claim.pool, claim.key, { signal: session.signal });
    if (guest.nics.some(({ addresses }) => value !== undefined && addresses.includes(value))) left.push(claim);
    else await release(session, [claim]);
  }
  return left;
}

export function updateState(
  session: Session,
  fleet: string,
  change: (state: FleetState) => Partial<FleetState>,
): Promise<unknown> {
  const next = (state: FleetState | undefined): FleetState | undefined => {
    session.assertActive();
    const changed = { wholeOn: [], ...state, ...change(state ?? { wholeOn: [] }) };
    const keys = changed.keys?.length ? [...new Set(changed.keys)].sort() : undefined;
    const isBlank = sameJson({ ...changed, keys }, { wholeOn: [] });
    return state || !isBlank ? { ...changed, keys } : undefined;
  };
  return session.runtime.books.fleets.update(fleet, next, { signal: session.signal });
}

/** Brings the fleets' lists of keys up to date after `tasks`, which may have made or dropped records. */
export async function noteKeys(
  session: Session,
  tasks: readonly Pick<Task, "member">[],
  members: readonly Member[],
): Promise<void> {
  for (const fleet of new Set(tasks.map(({ member }) => member.fleet))) {
    const touched = new Set(tasks.flatMap(({ member }) => (member.fleet === fleet ? [member.key] : [])));
    const recorded = members.flatMap((member) => (member.fleet === fleet ? (member.record?.keys ?? []) : []));
    await updateState(session, fleet, ({ keys = [] }) => ({
      keys: [...keys.filter((key) => !touched.has(key)), ...recorded],
    }));
  }
}

async function syncFleet(
  session: Session,
  census: Census,
  members: ReadonlyMap<string, Member>,
  tasks: readonly Task[],
): Promise<void> {
  const busy = new Set(tasks.map(({ member }) => member.uid));
  const known = [...census.byKey].flatMap(([key, { status, record }]) =>
    status !== "retained" || record ? [key] : [],
  );
  // While a host is silent, new VMs go to others, and a key that was listed and never begun would only be in the way.
  const isWhole = census.wholeOn.length === session.runtime.drivers.size;
  const coming = tasks.flatMap(({ member }) => (isWhole && member.fleet === census.fleet ? [member.key] : []));
  const setWhole = (drivers: string[], keys?: string[]): Promise<unknown> =>
    updateState(session, census.fleet, () => ({ wholeOn: [...new Set(drivers)].sort(), ...(keys && { keys }) }));
  // Trust that a mark has shown to be misplaced is withdrawn before the records hide that.
  await setWhole(census.trustedOn);
  await mapLimited([...census.byUid], STORE_WRITES_AT_ONCE, async ([uid, presence]) => {
    if (presence.status !== "present") return;
    const { guest, record } = presence;
    const next = recordOf(
      guest,
      guest.mark,
      busy.has(uid) ? record?.claims : await releaseWithdrawn(session, presence),
    );
    if (!sameJson(record, next)) await saveRecord(session, members.get(uid) ?? memberOf(guest, record), next);
  });
  const isAllRecorded = [...census.byUid.values()].every(
    ({ status, record }) => record || status === "present" || status === "retained",
  );
  await setWhole([...census.trustedOn, ...(isAllRecorded ? census.wholeOn : [])], [...known, ...coming]);
}

/** Whether the store has lost the record of a VM that its own runner made, as it does when a backup is restored. */
function hasLostRecords({ world, censuses }: Survey): boolean {
  const isLost = (it: Presence): boolean =>
    it.status === "present" && !it.record && it.guest.state === "running" && it.guest.mark.store === world.storeId;
  return [...censuses.values()].some(({ byUid }) => [...byUid.values()].some(isLost));
}

/** No other fleet's records are trusted either, until they have been checked against every host. */
async function distrustOthers(session: Session): Promise<void> {
  for (const fleet of (await session.runtime.books.fleets.list({ signal: session.signal })).keys()) {
    if (!session.fleets.includes(fleet)) await updateState(session, fleet, () => ({ wholeOn: [] }));
  }
}

/** Brings the store in line with the marks, which are the truth. It rebuilds a store that was lost. */
export async function syncStore(
  session: Session,
  seen: Survey,
  work: Pick<Work, "members" | "nodes"> = { members: [], nodes: [] },
): Promise<{ storeId: string; contested: Contested[] }> {
  const { world, censuses } = seen;
  session.assertActive();
  const storeId =
    world.storeId ??
    (await session.runtime.books.values.update("store-id", (id) => id ?? randomUUID(), { signal: session.signal }));
  const isStale = hasLostRecords(seen);
  if (isStale) await distrustOthers(session);
  const contested = await restoreClaims(session, seen, isStale ? undefined : storeId);
  const byUid = new Map(work.members.map((member) => [member.uid, member]));
  for (const census of censuses.values()) await syncFleet(session, census, byUid, tasksOf(work));
  return { storeId, contested };
}
