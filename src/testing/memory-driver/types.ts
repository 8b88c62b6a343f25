import type { Clock } from "../../base/clock.js";
import type { Duration, Size } from "../../base/units.js";
import type { Driver } from "../../drivers/driver.js";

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
}

/** A VM as it really is. */
export interface TrueVm {
  name: string;
  id: string;
  host: string;
  state: "running" | "stopped";
  /** Whether it passes probes now. */
  healthy: boolean;
  /** It is the stopped copy that a migration left behind. */
  stale: boolean;
  /** How often it has been started. */
  boots: number;
  cpus: number;
  memoryMiB: number;
  image: string | null;
  /** The root disk's id, which changes when its data is lost. */
  rootDisk: string;
  addresses: string[];
  macs: string[];
  /** Data disks. */
  disks: { name: string; id: string; sizeMiB: number }[];
  /** From its mark, if it has one. */
  fleet: string | null;
  key: string | null;
}

/** A VM made behind Drover's back. */
export interface HandMadeVm {
  name: string;
  host: string;
  id?: string;
  cpus?: number;
  memory?: Size;
  state?: "running" | "stopped";
  networks?: { network: string; address?: string }[];
  /** Why it cannot migrate, such as a passed-through device. */
  immovable?: string;
}

/** One call of the driver. */
export interface DriverCall {
  op: Exclude<keyof Driver, "type" | "name" | "traits" | "capabilities" | "diff" | "listsOnly" | "close">;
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
