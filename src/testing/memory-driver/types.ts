import type { Clock } from "../../base/clock.js";
import type { Duration, Size } from "../../base/units.js";
import type { Capabilities, ExecRequest, ExecResult } from "../../drivers/capabilities.js";
import type { Driver } from "../../drivers/driver.js";
import type { CapabilityCall } from "../capability-calls.js";

/** What `memoryDriver` takes. */
export interface MemoryDriverOptions {
  hosts: readonly { name: string; cpus: number; memory: Size; disk?: Size; labels?: Record<string, string> }[];
  /** Default `"memory"`. */
  name?: string;
  /** Give the cluster the same one. */
  clock?: Clock;
  /** From a start until probes pass. Default 0. */
  bootTime?: Duration | ((vm: TrueVm) => Duration);
  /** How long a shutdown takes. Default 0. */
  stopTime?: Duration;
  /** How long a migration takes. Default 0. */
  migrationTime?: Duration;
  /** Whether a booted VM passes probes, such as `(vm) => vm.image !== "broken"`. By default all do. */
  healthy?: (vm: TrueVm) => boolean;
  flavors?: Record<string, { cpus: number; memory: Size }>;
  /** `true`, the default, gives numbers that are reused, as on Proxmox. `false` gives UUIDs per host, as on libvirt. */
  uniqueIds?: boolean;
  /** The storages that every host reaches. Any other dies with its host. Default `["shared"]`. */
  sharedStorage?: readonly string[];
  /** How long a snapshot keeps a running guest frozen. Default 0. */
  snapshotTime?: Duration;
  /** What a VM's console shows. By default, how far its last boot got. */
  bootLog?: (vm: TrueVm) => string;
  /** Runs a program in a guest. By default every program exits with 0 on a healthy VM, and with 1 on another. */
  exec?: (vm: TrueVm, request: ExecRequest) => Partial<ExecResult> | Promise<Partial<ExecResult>>;
  /** Whether a fleet's `images` are really downloaded and verified. Default `false`. */
  fetchImages?: boolean;
}

/** A VM as it really is. */
export interface TrueVm {
  name: string;
  id: string;
  host: string;
  state: "running" | "stopped";
  /** Whether it passes probes now. */
  healthy: boolean;
  /** It is the copy that a migration or a failover left behind. */
  stale: boolean;
  /** How often it has been started. */
  boots: number;
  cpus: number;
  memoryMiB: number;
  image: string | null;
  /** The root disk's id, which changes when it is made anew. */
  rootDisk: string;
  addresses: string[];
  macs: string[];
  /** Data disks. */
  disks: { name: string; id: string; sizeMiB: number }[];
  /** From its mark, if it has one. */
  fleet: string | null;
  key: string | null;
  /** The names of its snapshots, oldest first, if it has any. */
  snapshots?: string[];
  /** Its file systems are frozen for a snapshot. */
  frozen?: boolean;
}

/** A VM made behind Drover's back. */
export interface HandMadeVm {
  name: string;
  host: string;
  id?: string;
  cpus?: number;
  memory?: Size;
  state?: "running" | "stopped";
  networks?: { network: string; address?: string; ipv6?: string; vlan?: number }[];
  /** The storage that holds its disks. */
  storage?: string;
  disks?: { name: string; size: Size }[];
  /** What else would be lost with it, such as `"TPM state"`. */
  holds?: string[];
  /** Why it cannot migrate, such as a passed-through device. */
  immovable?: string;
}

/** One call of the driver. */
export interface DriverCall {
  /** For a call of a capability, `"converge"` if it writes and `"review"` if it only reads. */
  op: Exclude<keyof Driver, "type" | "name" | "traits" | "capabilities" | "diff" | "listsOnly" | "close">;
  /** Which call of a capability it is, if it is one. */
  capability?: CapabilityCall;
  writes: boolean;
  /** The VM's name, if the call concerns one. */
  vm?: string;
}

/** Wraps a call: it may delay it, or fail it before or after `next`. It returns what `next` returned. */
export type Interceptor = (call: DriverCall, next: () => Promise<unknown>) => unknown;

/** A cluster in memory, with the means to change it behind Drover's back. VMs are named by name or id. */
export interface MemoryDriver extends Driver {
  /** Every VM as it really is, on unreachable hosts too. */
  truth(): TrueVm[];
  /** The data disks that outlived their VMs. */
  keptDisks(): TrueVm["disks"];
  /** Calls `listener` after every change of the truth, until the returned function is called. */
  watch(listener: () => void): () => void;
  /** Wraps every driver call, until the returned function is called. */
  intercept(interceptor: Interceptor): () => void;
  /** Migrates a VM. `leaveCopy` leaves a stopped twin behind, which needs `uniqueIds: false`. */
  move(vm: string, host: string, options?: { leaveCopy?: boolean }): void;
  setState(vm: string, state: "running" | "stopped"): void;
  /** Makes a VM fail its probes although it runs, until this is undone or it is started again. */
  setHealthy(vm: string, healthy: boolean): void;
  /** Says how a VM can migrate: `"live"`, the default, `"cold"`, or never, for the reason given. */
  setMobility(vm: string, mobility: "live" | "cold" | { never: string }): void;
  /** Cuts a host off. Its VMs go on running. */
  setReachable(host: string, reachable: boolean): void;
  /** Makes an unmanaged VM, and returns its id. */
  add(vm: HandMadeVm): string;
  /** Clones a VM with its mark, and returns the clone's id. */
  clone(vm: string, name: string): string;
  rename(vm: string, name: string): void;
  /** Deletes a VM with all its disks. */
  delete(vm: string): void;
}

/** A memory driver with every capability, and the means to rehearse them. */
export interface MemoryLab extends MemoryDriver {
  readonly capabilities: Required<Capabilities>;
  /** Cuts a host's power: its VMs stop at once, and it does not answer. */
  powerOff(host: string): void;
  /** Boots a host that was off, and the VMs there that have `autostart`. One that was cut off stays cut off. */
  powerOn(host: string): void;
  isPoweredOn(host: string): boolean;
  /** Powers a host off. Give it to `createCluster` as `fence`. */
  fence(host: string): Promise<void>;
  /** Says whether a VM has a guest agent, which `exec` and quiesced snapshots need. By default all do. */
  setAgent(vm: string, hasAgent: boolean): void;
  /** Replaces the text on a disk, as its guest would. The disk's id is in `truth()`. */
  writeDisk(disk: string, text: string): void;
  /** The text on a disk, which is empty on a new one. */
  readDisk(disk: string): string;
  /** Takes a snapshot behind Drover's back. */
  snapshot(vm: string, name: string): void;
}
