import { randomUUID } from "node:crypto";
import { mapLimited } from "../../base/concurrency.js";
import { sameJson } from "../../base/json.js";
import { isPending } from "../../model/pending.js";
import { tasksOf, type Work } from "../../plan/graph.js";
import type { Census } from "../../plan/state/census.js";
import type { Presence } from "../../plan/state/presence.js";
import { type Claim, claimsOf, type FleetState, recordOf } from "../../plan/state/world.js";
import { type Member, memberOf, type Task } from "../../plan/task.js";
import type { Survey } from "../observe/world.js";
import type { Session } from "../session.js";
import { type Contested, inheritedClaims, restoreClaims, STORE_WRITES_AT_ONCE } from "./restore-claims.js";
import { release, saveRecord } from "./writes.js";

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
    const claims = busy.has(uid)
      ? [...(record?.claims ?? []), ...inheritedClaims(guest.mark, session.runtime.pools)]
      : await releaseWithdrawn(session, presence);
    const next = recordOf(guest, guest.mark, claims);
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
