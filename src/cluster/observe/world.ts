import { isDroverError, messageOf, throwIfAborted } from "../../base/errors.js";
import type { Inventory, Sighting, VmRef } from "../../drivers/observed.js";
import { type Census, takeCensuses } from "../../plan/state/census.js";
import type { FleetBooks, Platform, Reservation, VmRecord, World } from "../../plan/state/world.js";
import { guestOf } from "../../plan/state/world.js";
import { fleetLock, type Session } from "../session.js";

/** The world, and where each of the session's fleets stands in it. */
export interface Survey {
  world: World;
  censuses: Map<string, Census>;
}

const SETTLING_INTERVAL_MS = 2000;

/** A platform that does not answer is silent, and costs only its own VMs. Wrong credentials are an error. */
export async function orSilent<T extends Sighting>(session: Session, look: Promise<T>): Promise<T | Sighting> {
  try {
    return await look;
  } catch (error) {
    throwIfAborted(session.signal);
    const isSilence =
      isDroverError(error) && (error.retryable || error.code === "unreachable" || error.code === "timeout");
    if (!isSilence) throw error;
    return { found: [], silent: [{ host: null, reason: error.message }] };
  }
}

async function observePlatform(session: Session, name: string): Promise<Platform> {
  const driver = session.runtime.driver(name);
  const look = session.read(name, "a look at its hosts", (it, context) => it.observe(context, session.needsAddresses));
  const { hosts = [], found, silent }: Sighting & Partial<Inventory> = await orSilent(session, look);
  return {
    name,
    type: driver.type,
    traits: driver.traits,
    canMigrate: driver.migrate !== undefined,
    canFailOver: driver.capabilities?.failover !== undefined,
    diff: (have, want) => driver.diff(have, want),
    hosts,
    guests: found.map((guest) => guestOf(guest, name)),
    silent: silent.filter(({ host }) => host === null || !session.runtime.settings.goneHosts.includes(host)),
  };
}

async function readFleetBooks({ runtime: { books }, signal }: Session, fleet: string): Promise<[string, FleetBooks]> {
  const [state = { wholeOn: [] }, records] = await Promise.all([
    books.fleets.get(fleet, { signal }),
    books.vms(fleet).list({ signal }),
  ]);
  return [fleet, { state, records }];
}

/** What other fleets may have on a silent host. A record that cannot be read is that fleet's trouble, not this one's. */
export async function readOtherRecords({
  runtime,
  signal,
  fleets,
  warnings,
}: Session): Promise<VmRecord[] | undefined> {
  try {
    return [...(await runtime.books.vms().list({ signal })).values()].filter(
      ({ mark }) => !fleets.includes(mark.fleet),
    );
  } catch (error) {
    if (!isDroverError(error, "damaged-data") && !isDroverError(error, "newer-format")) throw error;
    warnings.add(`The addresses of other fleets' VMs on silent hosts cannot be checked. ${messageOf(error)}`);
    return undefined;
  }
}

/** A reservation lapses with the lock of the runner that made it. */
export async function readReservations({ runtime, signal, fleets, isReadOnly }: Session): Promise<Reservation[]> {
  const { books, locks } = runtime;
  const holderOf = isReadOnly ? locks.likelyHolder : locks.holderAfterEviction;
  const others = [...(await books.reservations.list({ signal }))].filter(([fleet]) => !fleets.includes(fleet));
  const live = await Promise.all(
    others.map(async ([fleet, held]) => ((await holderOf(fleetLock(fleet), { signal })) ? held : [])),
  );
  return live.flat();
}

/** One look at everything. The store is read first: what a runner finishes meanwhile is then seen twice, not never. */
export async function observeWorld(session: Session): Promise<World> {
  const { runtime, signal } = session;
  const [storeId, cordons, outages, reservations, fleets] = await Promise.all([
    runtime.books.values.get("store-id", { signal }),
    runtime.books.cordons.list({ signal }),
    runtime.books.outages.list({ signal }),
    readReservations(session),
    Promise.all(session.fleets.map((fleet) => readFleetBooks(session, fleet))),
  ]);
  const platforms = await Promise.all([...runtime.drivers.keys()].map((name) => observePlatform(session, name)));
  const answering = new Set(platforms.flatMap(({ hosts }) => hosts.map(({ name }) => name)));
  return {
    platforms: new Map(platforms.map((platform) => [platform.name, platform])),
    fleets: new Map(fleets),
    storeId,
    cordons: new Set(cordons.keys()),
    outages,
    gone: new Set(runtime.settings.goneHosts.filter((host) => !answering.has(host))),
    reservations,
  };
}

/** Replaces what is known of some VMs by a fresh look. */
async function lookAgain(session: Session, { gone }: World, platform: Platform, refs: VmRef[]): Promise<void> {
  if (refs.length === 0) return;
  const { found, silent } = await orSilent(session, session.lookup(platform.name, refs));
  const uids = new Set<string | undefined>(refs.map(({ uid }) => uid));
  const ids = new Set([...refs, ...found].map(({ id }) => id));
  // A clone that carries a copy of the mark has another id, which a look-up need not find.
  const kept = platform.guests.filter(({ id, remnantOf }) => !ids.has(id) && !uids.has(remnantOf));
  platform.guests = [...kept, ...found.map((guest) => guestOf(guest, platform.name))];
  const known = new Set(platform.silent.map(({ host }) => host));
  platform.silent.push(...silent.filter(({ host }) => !known.has(host) && !(host !== null && gone.has(host))));
}

/** Hosts are not read at one instant, so a VM in flight can seem absent, doubled or left behind. */
function doubtfulRefs(censuses: Iterable<Census>, driver: string): VmRef[] {
  const refs: VmRef[] = [];
  for (const { byUid } of censuses) {
    for (const [uid, presence] of byUid) {
      const { status, record } = presence;
      if (status === "conflict") {
        for (const copy of presence.copies)
          if (copy.driver === driver) refs.push({ uid, id: copy.id, host: copy.host });
      }
      const isDoubtful = status === "absent" || (status === "unknown" && presence.isSettling);
      if (isDoubtful && record?.driver === driver) refs.push({ uid, id: record.id, host: record.host });
    }
  }
  return refs;
}

/** Unmarked clones in the making that no other runner accounts for, and that the store cannot rule out as ours. */
function unexplainedStubs({ world, censuses }: Survey): boolean {
  const reserved = new Set(world.reservations.map(({ id }) => id));
  return [...world.platforms.values()].some(
    ({ name, guests }) =>
      [...censuses.values()].some(({ trustedOn }) => !trustedOn.includes(name)) &&
      guests.some(({ opaque, phase, id }) => opaque && phase === "busy" && !reserved.has(id)),
  );
}

const isSettling = ({ censuses }: Survey): boolean =>
  [...censuses.values()].some(({ byUid }) =>
    [...byUid.values()].some((it) => it.status === "unknown" && it.isSettling),
  );

/**
 * Observes until absence is certain. A recorded VM gets a look-up. One that the store may not know of has no uid to
 * look up, so that takes a second look at everything; `isExpected` says whether the caller misses any.
 */
export async function survey(session: Session, isExpected: (census: Census) => boolean = () => true): Promise<Survey> {
  const { clock, settings } = session.runtime;
  const count = async (world: World): Promise<Survey> => ({
    world,
    censuses: await session.compute(takeCensuses(session.fleets, world)),
  });
  const deadline = clock.now() + settings.busyMs;
  for (;;) {
    let seen = await count(await observeWorld(session));
    const { world } = seen;
    const needsSecondLook = [...seen.censuses.values()].some(
      (census) => census.trustedOn.length < world.platforms.size && (!session.isReadOnly || !isExpected(census)),
    );
    if (needsSecondLook) {
      await Promise.all([...world.platforms.values()].map((first) => observeAgain(session, world, first)));
      seen = await count(world);
    }
    const doubts = [...world.platforms.values()].map(
      (it) => [it, doubtfulRefs(seen.censuses.values(), it.name)] as const,
    );
    if (doubts.some(([, refs]) => refs.length > 0)) {
      await Promise.all(doubts.map(([platform, refs]) => lookAgain(session, world, platform, refs)));
      seen = await count(world);
    }
    const shouldWait = !session.isReadOnly && (isSettling(seen) || unexplainedStubs(seen));
    if (!shouldWait || clock.now() >= deadline) {
      if ([...seen.censuses.values()].every(({ wholeOn }) => wholeOn.length === world.platforms.size)) return seen;
      return count({ ...world, otherRecords: await readOtherRecords(session) });
    }
    await clock.sleep(SETTLING_INTERVAL_MS, session.signal);
  }
}

/** A failure is left for the full look to meet and explain. */
async function isListedAlike(session: Session, { name, guests, silent }: Platform): Promise<boolean> {
  if (silent.length > 0 || !session.runtime.driver(name).listsOnly) return false;
  return session
    .read(name, "a listing of its VMs", async (it, context) => (await it.listsOnly?.(guests, context)) === true)
    .catch(() => false);
}

/** The second of two full looks. What only the first one saw is looked up. */
async function observeAgain(session: Session, world: World, first: Platform): Promise<void> {
  if (await isListedAlike(session, first)) return;
  const second = await observePlatform(session, first.name);
  const ids = new Set(second.guests.map(({ id }) => id));
  const vanished = first.guests.flatMap(({ mark, id, host }) =>
    mark && !ids.has(id) ? [{ uid: mark.uid, id, host }] : [],
  );
  // A host that missed either look has not been seen twice.
  second.silent.push(...first.silent.filter(({ host }) => !second.silent.some((silence) => silence.host === host)));
  world.platforms.set(first.name, second);
  await lookAgain(session, world, second, vanished);
}
