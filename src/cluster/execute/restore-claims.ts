import { mapLimited } from "../../base/concurrency.js";
import { isDroverError } from "../../base/errors.js";
import type { Mark, MarkAddress } from "../../model/mark.js";
import { isDeleting } from "../../model/pending.js";
import type { Pools } from "../../plan/fleet/recipe.js";
import { isCopy, isMarked, type MarkedGuest } from "../../plan/state/presence.js";
import { addressesIn, type Claim, type Guest, guestsOf, type World } from "../../plan/state/world.js";
import type { Member } from "../../plan/task.js";
import { orSilent, type Survey } from "../observe/world.js";
import type { Session } from "../session.js";
import { release } from "./writes.js";

export const STORE_WRITES_AT_ONCE = 32;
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
  /** The VM as it was seen, if another fleet may have it. */
  guest: Guest | undefined;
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

/** Another fleet's runner may have deleted it meanwhile, and nobody would free its address a second time. */
async function isGone(session: Session, { uid, guest }: Contested): Promise<boolean> {
  if (!guest) return false;
  const { found, silent } = await orSilent(
    session,
    session.lookup(guest.driver, [{ uid, id: guest.id, host: guest.host }]),
  );
  return silent.length === 0 && !found.some(({ mark, phase }) => mark?.uid === uid && phase !== "retained");
}

/** Tries again after the work, which may have dropped the outdated record that had the address. It gives the warnings. */
export async function reclaim(session: Session, contested: Contested[], members: readonly Member[]): Promise<string[]> {
  const warnings: string[] = [];
  for (const it of contested) {
    const member = members.find(({ uid }) => uid === it.uid);
    const isHeld = addressesIn(member?.record?.mark ?? { nics: [] }).some(({ address }) => address === it.address);
    const isUnused = member ? !isHeld : await isGone(session, it).catch(() => false);
    if (isUnused || (await enter(session, it).catch(() => false))) continue;
    warnings.push(`${it.name} uses ${it.address}, which the store has given to another. Change one of them.`);
  }
  return warnings;
}

/** The pool that now has an address whose own has left the configuration. A mark keeps the old name until its next apply. */
function heirOf({ pool, address }: MarkAddress, pools: Pools): string | undefined {
  if (pool === undefined || address === undefined || pools.has(pool)) return undefined;
  return [...pools].find(([, { kind, contains }]) => kind !== "ipam" && contains(address))?.[0];
}

/** What another fleet's run may have entered for this VM, and that must be freed along with the rest. */
export const inheritedClaims = (mark: Mark, pools: Pools): Claim[] =>
  addressesIn(mark).flatMap((nic) => {
    const pool = heirOf(nic, pools);
    return pool === undefined || nic.claim === undefined ? [] : [{ pool, key: nic.claim }];
  });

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
export async function restoreClaims(
  session: Session,
  { world, censuses }: Survey,
  storeId: string | undefined,
): Promise<Contested[]> {
  const { runtime } = session;
  // A restored store may hold, for a VM that is gone, an address that another fleet's VM has had since.
  const missing = [...censuses.values()].flatMap(({ byUid }) =>
    [...byUid.values()].filter(({ status }) => status === "absent" || status === "retained"),
  );
  const vacated = new Set(
    missing.flatMap(({ record }) => addressesIn(record?.mark ?? { nics: [] }).flatMap(({ address }) => address ?? [])),
  );
  const isSuccessor = (mark: Mark): boolean =>
    vacated.size > 0 && addressesIn(mark).some(({ address = "" }) => vacated.has(address));
  const foreign = newestCopies(world).filter(
    ({ mark, phase }) => (mark.store !== storeId || isSuccessor(mark)) && phase !== "retained",
  );
  const own = [...censuses.values()].flatMap(({ byUid }) =>
    [...byUid.values()].flatMap((presence): Pick<MarkedGuest, "name" | "mark">[] => {
      if (presence.status === "present") return [presence.guest];
      const { status, record } = presence;
      // A deletion frees an address only once the VM is gone, and may yet drop the record that would free it again.
      return status === "unknown" && record?.created && !isDeleting(record.mark) ? [record] : [];
    }),
  );
  const holders = [...new Set([...foreign, ...own])];
  const foreignByUid = new Map(foreign.map((guest) => [guest.mark.uid, guest]));
  const contested: Contested[] = [];
  for (const [pool, { kind }] of runtime.pools) {
    const held = holders.flatMap(({ name, mark }) =>
      addressesIn(mark).flatMap((nic) => {
        const isHere = nic.pool === pool || (!censuses.has(mark.fleet) && heirOf(nic, runtime.pools) === pool);
        return isHere ? [{ name, mark, ...nic }] : [];
      }),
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
      const entry = { name, uid: mark.uid, pool, key: claim, address, guest: foreignByUid.get(mark.uid) };
      if (!(await enter(session, entry))) contested.push(entry);
    });
  }
  return contested;
}
