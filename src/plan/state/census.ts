import type { Paced } from "../../base/pause.js";
import type { Silence } from "../../drivers/observed.js";
import { isPending } from "../../model/pending.js";
import { isLeftBehind } from "./outage.js";
import {
  describeCopies,
  describeSilence,
  describeUnreadable,
  indexGuests,
  isCopy,
  isMarked,
  judge,
  type MarkedGuest,
  type Presence,
} from "./presence.js";
import { appendTo, type FleetBooks, type Guest, type Platform, type VmRecord, type World } from "./world.js";

/** Where each VM of one fleet stands. */
export interface Census {
  fleet: string;
  byKey: Map<string, Presence>;
  /** Every uid that a mark or a record names. */
  byUid: Map<string, Presence>;
  /** Absent or retained VMs whose key another VM has taken. */
  superseded: [key: string, presence: Presence][];
  /** The drivers on which a key without a record is known not to exist, even while a host is silent. */
  trustedOn: string[];
  /** The drivers whose every host answered. */
  wholeOn: string[];
  /** Why a key that is seen nowhere might exist all the same. */
  doubt: string | undefined;
  warnings: string[];
}

const NO_BOOKS: FleetBooks = { state: { wholeOn: [] }, records: new Map() };

/** A recorded host that the configuration no longer lists counts as silent, and so does a guest that cannot be read. */
function silencesOn(
  { platform, opaque }: PlatformIndex,
  missing: ReadonlySet<string | null>,
  gone: ReadonlySet<string>,
): Silence[] {
  const silent = new Map(platform.silent.map((silence) => [silence.host, silence]));
  const add = (host: string | null, reason: string): void => {
    if (!silent.has(host) && !(host !== null && gone.has(host))) silent.set(host, { host, reason });
  };
  for (const { phase, host, id } of opaque) {
    if (phase !== "busy") add(host, `VM ${id} cannot be read`);
  }
  for (const host of platform.hosts.length > 0 ? missing : []) {
    if (host === null || platform.hosts.some(({ name }) => name === host)) continue;
    add(host, "it is not in the configuration; if it is off for good, list it in goneHosts");
  }
  return [...silent.values()];
}

/**
 * Whether a mark shows a write that the store does not know of, so that the store is not the only one, was restored
 * from a backup or has lost a record. A change of the store's own runner that is under way or was cut off is no such.
 */
function isAheadOfStore(guest: MarkedGuest, record: VmRecord | undefined, storeId: string | undefined): boolean {
  const { mark, phase } = guest;
  if (isCopy(guest) || phase === "retained") return false;
  return !record || (mark.generation > record.mark.generation && (mark.store !== storeId || !isPending(mark)));
}

/** A backup takes every fleet back, so any of these fleets' VMs shows the others that the store is stale. */
function findStaleFleets(guests: readonly MarkedGuest[], world: World): Set<string> {
  if (!world.otherRecords) return new Set();
  const records = new Map(world.otherRecords.map((record) => [record.mark.uid, record]));
  const inFlight = new Set(world.reservations.map(({ uid }) => uid));
  const witnesses = guests.filter((guest) => {
    const { uid, store, fleet } = guest.mark;
    const isWitness = store === world.storeId && guest.state === "running" && !inFlight.has(uid);
    return isWitness && isAheadOfStore(guest, records.get(uid) ?? world.fleets.get(fleet)?.records.get(uid), store);
  });
  return new Set(witnesses.map(({ mark }) => mark.fleet));
}

/** A platform's guests, sorted once for the censuses of all fleets. */
interface PlatformIndex {
  platform: Platform;
  evidenceOf: ReturnType<typeof indexGuests>;
  /** By fleet. */
  marked: Map<string, MarkedGuest[]>;
  /** By the fleet that their marks seem to name. */
  unreadable: Map<string, Guest[]>;
  opaque: Guest[];
  staleFleets: Set<string>;
}

function indexPlatform(platform: Platform, world: World): PlatformIndex {
  const guests = platform.guests.filter((it) => !isLeftBehind(it, world));
  const [marked, unreadable] = [new Map<string, MarkedGuest[]>(), new Map<string, Guest[]>()];
  for (const guest of guests) if (isMarked(guest)) appendTo(marked, guest.mark.fleet, guest);
  for (const guest of platform.guests) {
    if (guest.unreadableMark?.fleet !== undefined) appendTo(unreadable, guest.unreadableMark.fleet, guest);
  }
  const opaque = platform.guests.filter((guest) => guest.opaque);
  const staleFleets = findStaleFleets(guests.filter(isMarked), world);
  return { platform, evidenceOf: indexGuests(guests), marked, unreadable, opaque, staleFleets };
}

/** A key that the store lists without a record may be a VM on a silent host. */
function addUnrecorded(census: Census, { state, records }: FleetBooks, world: World): void {
  if (census.wholeOn.length === world.platforms.size) return;
  const recorded = new Set([...records.values()].flatMap(({ keys }) => keys));
  const silent = [...world.platforms.values()].flatMap((platform) => platform.silent);
  const where = describeSilence(silent) || "not every host can be seen";
  for (const key of state.keys ?? []) {
    if (census.byKey.has(key) || recorded.has(key)) continue;
    census.byKey.set(key, { status: "unknown", reason: `The store has no record of where it is, and ${where}.` });
  }
}

function* surveyPlatform(
  census: Census,
  index: PlatformIndex,
  world: World,
  { state, records }: FleetBooks,
): Paced<void> {
  const { platform, evidenceOf, staleFleets } = index;
  const ours = index.marked.get(census.fleet) ?? [];
  const recorded = [...records.values()].filter(({ driver }) => driver === platform.name);
  const unseen = recorded.filter(({ mark }) => evidenceOf(mark.uid, undefined).marked.length === 0);
  const silent = silencesOn(index, new Set(unseen.map(({ host }) => host)), world.gone);

  const isStale = ours.some((guest) => isAheadOfStore(guest, records.get(guest.mark.uid), world.storeId));
  const isStaleForOthers = staleFleets.size > Number(staleFleets.has(census.fleet));
  const isTrusted = state.wholeOn.includes(platform.name) && !isStale && !isStaleForOthers;
  const liveKeys = new Set(ours.filter((guest) => !isCopy(guest)).map(({ mark }) => mark.key));

  for (const uid of new Set([...ours, ...recorded].map(({ mark }) => mark.uid))) {
    const record = records.get(uid);
    const { marked, sameId, remnant } = evidenceOf(uid, record?.id);
    // The VM has passed to another fleet, which now answers for it.
    if (marked.some((guest) => guest.mark.fleet !== census.fleet && !isCopy(guest))) continue;
    // Without a record, clones are strangers if their original was deleted on purpose or its key has a new VM.
    if (!record && marked.every((it) => isCopy(it) && (isTrusted || liveKeys.has(it.mark.key)))) continue;
    census.byUid.set(
      uid,
      judge({ record, silent, traits: platform.traits, gone: world.gone, marked, sameId, remnant }),
    );
    yield;
  }

  if (isTrusted) census.trustedOn.push(platform.name);
  if (silent.length === 0) census.wholeOn.push(platform.name);
  else if (!isTrusted) {
    census.doubt = `It is seen nowhere, but ${describeSilence(silent)}, and the store cannot vouch for this fleet.`;
  }
}

function keysOf(presence: Presence, uid: string, indexes: readonly PlatformIndex[]): string[] {
  if (presence.status === "present" || presence.status === "retained") return [presence.guest.mark.key];
  const recorded = presence.record?.keys ?? [];
  if (presence.status === "absent") return recorded.slice(0, 1);
  const markedKeys = indexes.flatMap(({ evidenceOf }) => evidenceOf(uid, undefined).marked.map(({ mark }) => mark.key));
  return [...new Set([...recorded, ...markedKeys])];
}

const CAUTION = ["conflict", "unknown", "present", "retained", "absent"];

function settleKey(census: Census, key: string, presences: Presence[]): void {
  const present = presences.filter((presence) => presence.status === "present").map(({ guest }) => guest);
  const [first, ...rest] = presences.sort((a, b) => CAUTION.indexOf(a.status) - CAUTION.indexOf(b.status));
  if (present.length > 1) {
    const reason = `Several VMs have this key: ${describeCopies(present)}. Choose with cluster.resolve().`;
    census.byKey.set(key, { status: "conflict", reason, copies: present });
  } else if (first?.status === "conflict" && first.unmarked && present[0]) {
    const reason = `VM ${describeCopies([first.unmarked])} has lost its mark, and VM ${describeCopies(present)} has had the key since. Disown the key to let the first go, or choose with cluster.resolve().`;
    census.byKey.set(key, { ...first, reason, copies: [first.unmarked, ...present] });
  } else if (first) {
    census.byKey.set(key, first);
    if (first.status === "conflict" || first.status === "unknown") return;
    for (const presence of rest) census.superseded.push([key, presence]);
    for (const { host } of first.status === "present" ? first.stale : []) {
      census.warnings.push(`${key} has a stale copy on ${host}. It is never started, and its disks are left alone.`);
    }
  }
}

const unreadable = (guest: Guest): Presence => ({
  status: "conflict",
  reason: describeUnreadable(guest),
  copies: [guest],
});

function* countFleet(fleet: string, world: World, indexes: readonly PlatformIndex[]): Paced<Census> {
  const books = world.fleets.get(fleet) ?? NO_BOOKS;
  const census: Census = {
    fleet,
    byKey: new Map(),
    byUid: new Map(),
    superseded: [],
    trustedOn: [],
    wholeOn: [],
    doubt: undefined,
    warnings: [],
  };
  const candidates = new Map<string, Presence[]>();
  for (const index of indexes) {
    yield* surveyPlatform(census, index, world, books);
    for (const guest of index.unreadable.get(fleet) ?? []) {
      appendTo(candidates, guest.unreadableMark?.key ?? guest.name, unreadable(guest));
    }
  }
  for (const [uid, record] of books.records) {
    if (world.platforms.has(record.driver)) continue;
    const reason = `It was made by the driver "${record.driver}", which the cluster no longer has. Add it back.`;
    census.byUid.set(uid, { status: "unknown", reason, record });
  }
  for (const [uid, presence] of census.byUid) {
    for (const key of keysOf(presence, uid, indexes)) appendTo(candidates, key, presence);
  }
  for (const key of inKeyOrder([...candidates.keys()])) {
    settleKey(census, key, candidates.get(key) ?? []);
    yield;
  }
  addUnrecorded(census, books, world);
  return census;
}

export function* takeCensuses(fleets: Iterable<string>, world: World): Paced<Map<string, Census>> {
  const indexes = [...world.platforms.values()].map((platform) => indexPlatform(platform, world));
  const censuses = new Map<string, Census>();
  for (const fleet of fleets) censuses.set(fleet, yield* countFleet(fleet, world, indexes));
  return censuses;
}

const padded = (key: string): string => key.replace(/\d+/g, (digits) => digits.padStart(16, "0"));
const compare = (a: string, b: string): number => Number(a > b) - Number(a < b);

/** Sorts `web-2` before `web-10`, the same on every machine. */
export const byKeyOrder = (a: string, b: string): number => compare(padded(a), padded(b)) || compare(a, b);

/** Sorts by {@link byKeyOrder}, padding each key only once. */
const inKeyOrder = (keys: string[]): string[] =>
  keys
    .map((key) => ({ key, rank: padded(key) }))
    .sort((a, b) => compare(a.rank, b.rank) || compare(a.key, b.key))
    .map(({ key }) => key);
