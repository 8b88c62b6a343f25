import type { Mark } from "../../model/mark.js";
import { appendTo, type Guest, type Platform, type Reservation, type VmRecord, type World } from "./world.js";

/** The network on which a value is used. Unknown parts match any. */
export interface Segment {
  network?: string | undefined;
  vlan?: number | undefined;
}

/** A VM that has an address, a MAC or an id, or is about to. */
export interface Holder extends Segment {
  /** Completes "… has it". */
  who: string;
  uid: string | undefined;
  /** The id of a guest that was seen. */
  id?: string;
  /** `recorded`: only the store says so, as its host is silent. `reserved`: another runner is giving it out. */
  source: "seen" | "recorded" | "reserved";
}

/** The VM that asks, whose own holdings are no clash. */
export interface Asker {
  uid: string;
  guest?: { id: string } | undefined;
}

export interface Size {
  cpus: number;
  memoryMiB: number;
  hostDiskMiB: number;
}

export const outgrows = (size: Size, present: Size): boolean =>
  size.cpus > present.cpus || size.memoryMiB > present.memoryMiB || size.hostDiskMiB > present.hostDiskMiB;

/** The room that a guest holds on its host. Until a change is confirmed, that includes the size that a revert returns to. */
export function roomOf({ phase, cpus, memoryMiB, hostDiskMiB, mark }: Guest): Size {
  if (phase === "retained") return { cpus: 0, memoryMiB: 0, hostDiskMiB };
  const before = phase === "settled" ? undefined : mark?.pending?.size;
  return {
    cpus: Math.max(cpus, before?.cpus ?? 0),
    memoryMiB: Math.max(memoryMiB, before?.memoryMiB ?? 0),
    hostDiskMiB,
  };
}

const sharesSegment = (holder: Segment, { network, vlan }: Segment): boolean =>
  holder.network === undefined ||
  network === undefined ||
  (holder.network === network && (vlan === undefined || holder.vlan === vlan));

const idOn = (driver: string, id: string): string => `${driver}/${id}`;

class Index {
  readonly addresses = new Map<string, Holder[]>();
  readonly macs = new Map<string, Holder[]>();
  readonly ids = new Map<string, Holder[]>();

  addGuest({ driver, id, name, phase, mark, nics }: Guest): void {
    if (phase === "remnant") return;
    const holder: Holder = { who: `The VM "${name}"`, uid: mark?.uid, id, source: "seen" };
    appendTo(this.ids, idOn(driver, id), holder);
    if (phase === "retained") return;
    const holders = nics.map(({ network, vlan }) => ({ network, vlan, ...holder }));
    for (const [index, { mac, addresses }] of nics.entries()) this.add(holders[index] ?? holder, addresses, mac);
    if (mark) this.addMark(mark, (index) => holders[index] ?? holder);
  }

  addRecord({ name, mark }: VmRecord): void {
    const holder: Holder = { who: `The VM "${name}", which cannot be seen now,`, uid: mark.uid, source: "recorded" };
    for (const { mac } of mark.nics) this.add(holder, [], mac);
    this.addMark(mark, () => holder);
  }

  addReservation({ uid, driver, id, nics = [] }: Reservation): void {
    const holder: Holder = { who: "A VM that another runner is working on", uid, source: "reserved" };
    if (id !== undefined) appendTo(this.ids, idOn(driver, id), holder);
    for (const { network, vlan, addresses, mac } of nics) this.add({ network, vlan, ...holder }, addresses, mac);
  }

  /** A revert returns to the addresses from before the change, so those are held too. */
  private addMark({ nics, pending }: Mark, holderAt: (index: number) => Holder): void {
    for (const [index, { address, ipv6 }] of [...nics.entries(), ...(pending?.before?.nics.entries() ?? [])]) {
      this.add(holderAt(index), [address, ipv6?.address]);
    }
  }

  private add(holder: Holder, addresses: readonly (string | undefined)[], mac?: string): void {
    for (const address of addresses) if (address !== undefined) appendTo(this.addresses, address, holder);
    if (mac !== undefined) appendTo(this.macs, mac, holder);
  }
}

function mayBeHidden({ host }: VmRecord, { hosts, silent }: Platform, gone: ReadonlySet<string>): boolean {
  const hasLeftConfiguration = host !== null && hosts.length > 0 && !hosts.some(({ name }) => name === host);
  return !(host !== null && gone.has(host)) && (silent.length > 0 || hasLeftConfiguration);
}

const recordsOf = ({ fleets, otherRecords = [] }: World): VmRecord[] => [
  ...[...fleets.values()].flatMap(({ records }) => [...records.values()]),
  ...otherRecords,
];

function buildIndex(world: World): Index {
  const index = new Index();
  const seen = new Set<string | undefined>();
  for (const { guests } of world.platforms.values()) {
    for (const guest of guests) {
      index.addGuest(guest);
      seen.add(guest.mark?.uid);
    }
  }
  for (const record of recordsOf(world)) {
    const platform = world.platforms.get(record.driver);
    if (!seen.has(record.mark.uid) && platform && mayBeHidden(record, platform, world.gone)) index.addRecord(record);
  }
  for (const reservation of world.reservations) index.addReservation(reservation);
  return index;
}

function findOther(holders: Holder[] | undefined, { uid, guest }: Asker, segment: Segment = {}): Holder | undefined {
  const isOwn = (holder: Holder): boolean => holder.uid === uid || (guest !== undefined && holder.id === guest.id);
  return holders?.find((holder) => !isOwn(holder) && sharesSegment(holder, segment));
}

/** Who has, or has reserved, each address, MAC and id, across all fleets and other people's guests. */
export class Holdings {
  // A plan without changes asks nothing.
  private built: Index | undefined;

  constructor(private readonly world: World) {}

  private get index(): Index {
    this.built ??= buildIndex(this.world);
    return this.built;
  }

  addressHolder(address: string, asker: Asker, segment?: Segment): Holder | undefined {
    return findOther(this.index.addresses.get(address), asker, segment);
  }

  macHolder(mac: string, asker: Asker, segment?: Segment): Holder | undefined {
    return findOther(this.index.macs.get(mac), asker, segment);
  }

  idHolder(driver: string, id: string, asker: Asker): Holder | undefined {
    return findOther(this.index.ids.get(idOn(driver, id)), asker);
  }

  /** Every address that is held on any network. */
  addresses(): Set<string> {
    return new Set(this.index.addresses.keys());
  }

  /** The ids that no new VM may be given: with those of missing VMs, which get theirs back. */
  ids(driver: string): Set<string> {
    const guests = this.world.platforms.get(driver)?.guests.filter(({ phase }) => phase !== "remnant") ?? [];
    const holders = [...guests, ...this.world.reservations, ...recordsOf(this.world)];
    return new Set(holders.flatMap((it) => (it.driver === driver && it.id !== undefined ? [it.id] : [])));
  }
}
