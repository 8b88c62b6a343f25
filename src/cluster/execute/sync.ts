import { randomUUID } from "node:crypto";
import { mapLimited } from "../../base/concurrency.js";
import { isDroverError } from "../../base/errors.js";
import { sameJson } from "../../base/json.js";
import type { Census } from "../../plan/census.js";
import { isCopy, isMarked, type MarkedGuest } from "../../plan/standing.js";
import type { Member } from "../../plan/work.js";
import { guestsOf, recordOf } from "../../plan/world.js";
import type { Survey } from "../observe/world.js";
import type { Session } from "../session.js";
import { saveRecord } from "./writes.js";

const STORE_WRITES_AT_ONCE = 32;

/**
 * Enters the values that marks hold and the pools lack. Those of every fleet that another store's runner wrote are
 * missing after the loss of a store, and one of our own if a runner freed it as it woke from a pause past its lease.
 */
async function restoreClaims(session: Session, { world, censuses }: Survey, storeId: string): Promise<string[]> {
  const { runtime, signal } = session;
  const foreign = guestsOf(world)
    .filter(isMarked)
    .filter((guest) => guest.mark.store !== storeId && guest.phase !== "retained" && !isCopy(guest));
  const own = [...censuses.values()].flatMap(({ byUid }) =>
    [...byUid.values()].flatMap((standing): Pick<MarkedGuest, "name" | "mark">[] => {
      if (standing.status === "present") return [standing.guest];
      return standing.status === "unknown" && standing.record?.created ? [standing.record] : [];
    }),
  );
  const holders = [...new Set([...foreign, ...own])];
  const warnings: string[] = [];
  for (const pool of runtime.pools.keys()) {
    const held = holders.flatMap(({ name, mark }) =>
      mark.nics.flatMap((nic) => (nic.pool === pool ? [{ name, ...nic }] : [])),
    );
    const known = new Set(held.length > 0 ? (await runtime.registry.list(pool, { signal })).map(({ key }) => key) : []);
    await mapLimited(held, STORE_WRITES_AT_ONCE, async ({ name, claim, address }) => {
      if (claim === undefined || address === undefined || known.has(claim)) return;
      session.assertActive();
      await runtime.registry.reserve(pool, claim, address, { signal }).catch((error: unknown) => {
        if (!isDroverError(error, "conflict")) throw error;
        warnings.push(`${name} uses ${address}, which the store has given to another. Change one of them.`);
      });
    });
  }
  return warnings;
}

async function syncFleet(session: Session, census: Census, members: ReadonlyMap<string, Member>): Promise<void> {
  const { books } = session.runtime;
  const setWhole = (drivers: string[]): Promise<unknown> =>
    books.fleets.update(
      census.fleet,
      (state) => {
        session.assertActive();
        return state || drivers.length > 0 ? { ...state, wholeOn: [...new Set(drivers)].sort() } : undefined;
      },
      { signal: session.signal },
    );
  // Trust that another store's hand has broken is withdrawn before the records hide that hand.
  await setWhole(census.trustedOn);
  await mapLimited([...census.byUid], STORE_WRITES_AT_ONCE, async ([uid, standing]) => {
    if (standing.status !== "present") return;
    const { guest, record } = standing;
    const next = recordOf(guest, guest.mark, record?.claims);
    const member = members.get(uid) ?? {
      fleet: census.fleet,
      key: guest.mark.key,
      uid,
      driver: guest.driver,
      guest,
      record,
    };
    if (!sameJson(record, next)) await saveRecord(session, member, next);
  });
  const isAllRecorded = [...census.byUid.values()].every(
    ({ status, record }) => record || status === "present" || status === "retained",
  );
  await setWhole([...census.trustedOn, ...(isAllRecorded ? census.wholeOn : [])]);
}

/** Brings the store in line with the marks, which are the truth. It rebuilds a store that was lost. */
export async function syncStore(
  session: Session,
  seen: Survey,
  members: readonly Member[],
): Promise<{ storeId: string; warnings: string[] }> {
  const { world, censuses } = seen;
  session.assertActive();
  const storeId =
    world.storeId ??
    (await session.runtime.books.values.update("store-id", (id) => id ?? randomUUID(), { signal: session.signal }));
  const warnings = await restoreClaims(session, seen, storeId);
  const byUid = new Map(members.map((member) => [member.uid, member]));
  for (const census of censuses.values()) await syncFleet(session, census, byUid);
  return { storeId, warnings };
}
