import type { Mark, UnreadableMark } from "../model/mark.js";
import type { VmState } from "../model/vm.js";

/** A hypervisor that answered. */
export interface FoundHost {
  name: string;
  labels: Record<string, string>;
  cpus: number;
  memoryMiB: number;
  /** Room for guests' disks: what is free, plus the `hostDiskMiB` of the guests listed there. `null` for no limit. */
  diskMiB: number | null;
  /** Why it takes no new guests, such as a disabled service. */
  closed?: string;
  /** It does not report, but the platform still knows which guests are there. It is `closed`, and can be failed over. */
  down?: boolean;
}

/** A part of the platform that did not answer, where any VM may be. */
export interface Silence {
  /** `null` if it is not one host: the API, a cell, a cluster without quorum. */
  host: string | null;
  reason: string;
}

/**
 * - `settled`: nothing is under way.
 * - `partial`: a create or change is unfinished, such as a saved size that awaits a restart. `converge` finishes it.
 * - `busy`: the platform is working on it. Writes wait.
 * - `unconfirmed`: changed, with the earlier state still there. `settle` confirms or reverts it.
 * - `retained`: the VM is deleted and its kept disks remain, under its mark. `converge` makes a VM around them.
 * - `remnant`: volumes or ports of a uid that has no VM. Only `lookup` reports these, and they need no mark.
 */
export type Phase = "settled" | "partial" | "busy" | "unconfirmed" | "retained" | "remnant";

/** A guest, ours or not, or what is left of one. */
export interface Found<Detail = unknown> {
  id: string;
  name: string;
  host: string | null;
  state: VmState;
  phase: Phase;
  /** What makes it `partial`, `busy` or opaque, in a few words. */
  reason?: string;
  mark?: Mark;
  unreadableMark?: UnreadableMark;
  /** The uid that a `remnant` belongs to. */
  remnantOf?: string;
  /** It exists, but whether it has a mark cannot be read now: its host is down, or it is a clone in the making. */
  opaque?: boolean;
  /** The platform says that this stopped copy migrated away from here. */
  migratedAway?: boolean;
  /** What the guest runs with now, not what is saved for its next start. */
  cpus: number;
  memoryMiB: number;
  /** What it takes of its host's `diskMiB`. */
  hostDiskMiB: number;
  flavor?: string;
  rootDiskMiB?: number;
  autostart?: boolean;
  description?: string;
  tags: string[];
  /** The data disks that the driver can name. Hand-added ones are left out, and left alone. */
  disks: FoundDisk[];
  /** In order: Drover's first, then hand-added ones. */
  nics: FoundNic[];
  /** What was seen in place of an address, such as "the guest agent does not answer". */
  addressHint?: string;
  /** The driver's own data. The core hands it back and never stores it. */
  detail: Detail;
}

/** A data disk. */
export interface FoundDisk {
  name: string;
  id: string;
  sizeMiB: number;
}

/** An interface. */
export interface FoundNic {
  /** As the user would declare it. */
  network: string;
  /** Lower case. */
  mac: string;
  /** Bare addresses, without loopback and link-local ones. */
  addresses: string[];
  vlan?: number;
  mtu?: number;
}

/** What a look at the platform showed. Each copy of a VM is listed, but the two ends of one migration are one. */
export interface Sighting<Detail = unknown> {
  found: Found<Detail>[];
  silent: Silence[];
}

/** Everything on the platform. */
export interface Inventory<Detail = unknown> extends Sighting<Detail> {
  /** Empty where the platform hides its hosts. */
  hosts: FoundHost[];
}

/** A VM to look for. */
export interface VmRef {
  uid: string;
  id?: string | undefined;
  /** Where it was last seen or was to be created: a hint, since it may have moved. */
  host?: string | null | undefined;
}

/** A VM whose host does not answer, as it was last known. */
export interface LostVm {
  id: string;
  name: string;
  host: string;
  cpus: number;
  memoryMiB: number;
  mark: Mark;
}
