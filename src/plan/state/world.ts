import type { Driver, DriverTraits } from "../../drivers/driver.js";
import type { Found, FoundHost, Silence } from "../../drivers/observed.js";
import type { Mark, MarkAddress } from "../../model/mark.js";

/** A find, with the name of the driver that made it. */
export interface Guest extends Found {
  driver: string;
}

/** One driver's platform as it was seen. */
export interface Platform {
  name: string;
  type: string;
  traits: DriverTraits;
  canMigrate: boolean;
  canFailOver: boolean;
  diff: Driver["diff"];
  hosts: FoundHost[];
  guests: Guest[];
  /** Without the hosts that were declared gone. */
  silent: Silence[];
}

/** A value of a pool that a VM holds, or is about to. */
export interface Claim {
  pool: string;
  key: string;
}

/** What the store knows of a VM. It is written before the VM is created, and dropped once it is confirmed gone. */
export interface VmRecord {
  /** The keys that its mark may carry: two in the midst of a rename. */
  keys: string[];
  name: string;
  driver: string;
  id?: string;
  host: string | null;
  /** Whether it has been seen to exist. */
  created: boolean;
  cpus: number;
  memoryMiB: number;
  mark: Mark;
  claims: Claim[];
  /** The host that a failover is about to start it on. It stays set until the VM has been seen again. */
  takeover?: string;
  /** The gone host whose disks its creation gives up. It stays set until the new VM has been seen. */
  abandons?: string;
  /** It is being made in place of a VM that existed. It stays set until the new VM has been seen. */
  isRemade?: boolean;
}

/** What the store knows of a host that has stopped answering. It ends once the host is back and clean. */
export interface Outage {
  /** When `heal` first found it silent, in milliseconds since the epoch. */
  silentSince?: number;
  /** How it is known to be off: by the cluster's `fence`, or by a person's word. */
  fencedBy?: "fence" | "word";
  /** For each uid that was failed over, the generation below which a copy on this host is stale. */
  outdated: Record<string, number>;
}

/** What the store knows of a fleet. */
export interface FleetState {
  /** The drivers on which the records were once checked against every host. */
  wholeOn: string[];
  /** The keys that have a record or are about to get one, by which the loss of a record shows. */
  keys?: string[];
  /** The uids that the last apply had as hands off. Writing that in their marks would be a change. */
  handsOff?: string[];
  /** A snapshot call that has not finished. Each VM that it has restored is noted under its `id`. */
  snapshotRun?: { call: string; id: string };
  /**
   * A restart that has not finished. Each VM that is through is noted under its `id`. The first release gave no id,
   * and goes by `generations`: the one that each VM had at the start, by uid.
   */
  restart?: { selection: string; id?: string; generations: Record<string, number> };
}

export interface FleetBooks {
  state: FleetState;
  /** By uid. */
  records: Map<string, VmRecord>;
}

/** Room, an id and declared addresses that a running operation is about to use. */
export interface Reservation {
  uid: string;
  driver: string;
  host: string | null;
  id?: string;
  cpus: number;
  memoryMiB: number;
  hostDiskMiB: number;
  nics?: { network: string; vlan?: number; mac?: string; addresses: string[] }[];
}

/** All that a planner decides from. */
export interface World {
  platforms: Map<string, Platform>;
  /** The fleets that the operation concerns. */
  fleets: Map<string, FleetBooks>;
  /** The other fleets' records. They are read only while a host is silent. */
  otherRecords?: VmRecord[];
  /** Absent until the store's first write. */
  storeId: string | undefined;
  cordons: ReadonlySet<string>;
  /** By host. */
  outages: ReadonlyMap<string, Outage>;
  /** Hosts that the user asserts are powered off for good, and that did not answer. */
  gone: ReadonlySet<string>;
  /** Those of other runners. */
  reservations: Reservation[];
}

export const guestsOf = (world: World): Guest[] => [...world.platforms.values()].flatMap(({ guests }) => guests);

/** The address of each interface, and its IPv6 address if it has one. */
export const addressesIn = ({ nics }: Pick<Mark, "nics">): MarkAddress[] =>
  nics.flatMap((nic) => (nic.ipv6 ? [nic, nic.ipv6] : [nic]));

export const claimsOf = (mark: Pick<Mark, "nics">): Claim[] =>
  addressesIn(mark).flatMap(({ pool, claim }) =>
    pool !== undefined && claim !== undefined ? [{ pool, key: claim }] : [],
  );

export const uniqueClaims = (claims: Claim[]): Claim[] => [
  ...new Map(claims.map((claim) => [`${claim.pool}\0${claim.key}`, claim])).values(),
];

/** The record of a VM that was seen. Claims stay listed until they are released. */
export function recordOf(guest: Guest, mark: Mark, claims: Claim[] = []): VmRecord {
  const { name, driver, id, host, cpus, memoryMiB } = guest;
  const held = uniqueClaims([...claims, ...claimsOf(mark)]);
  return { keys: [mark.key], name, driver, id, host, created: true, cpus, memoryMiB, mark, claims: held };
}

/** With the spread first, V8 would give each of many thousand guests a hidden class of its own. */
export const guestOf = (found: Found, driver: string): Guest => ({ driver, ...found });

export function appendTo<Key, Value>(lists: Map<Key, Value[]>, key: Key, value: Value): void {
  const list = lists.get(key);
  if (list) list.push(value);
  else lists.set(key, [value]);
}

export const silencesOf = ({ platforms }: World): Silence[] => [...platforms.values()].flatMap(({ silent }) => silent);
