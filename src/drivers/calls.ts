import type { Clock } from "../base/clock.js";
import type { ErrorCode, Problem } from "../base/errors.js";
import type { Change, Downtime } from "../model/change.js";
import type { DesiredNic, DesiredVm } from "../model/desired.js";
import type { Loss } from "../model/loss.js";
import type { Mark, NicSetting } from "../model/mark.js";
import type { Found, Inventory, LostVm } from "./observed.js";

/** What every driver call is given. */
export interface DriverContext {
  /** Fires on abort, at the call's deadline, and when the lease is lost. */
  signal: AbortSignal;
  clock: Clock;
  /** Call just before each write to the platform. It throws if this runner may no longer write. */
  beforeWrite(): void;
  /** Reports a long transfer, in any one unit. */
  progress(activity: "upload" | "migration", done: number, total: number): void;
  /** Adds to the result's warnings, as for a leftover or a warning of the platform. Drover always gives it. */
  warn?(message: string): void;
  /** Shares one read among all calls of this operation, such as a list of flavors. A failure is not remembered. */
  once<T>(key: string, read: () => Promise<T>): Promise<T>;
}

/** What `resolve` is asked about. */
export interface ResolveRequest<Detail = unknown> {
  vm: DesiredVm;
  /** The VM as it is, if it exists. One that keeps its image does not need the image to be there still. */
  have: Found<Detail> | undefined;
  inventory: Inventory<Detail>;
  /** The VM that this one is built in place of, because its host was declared gone. */
  lost?: LostVm | undefined;
}

/** A spec that the platform can build. */
export interface Resolution<Resolved = unknown> {
  /** The size that it will have, from the spec, the flavor, the VM as it is, or the driver's default. */
  cpus: number;
  memoryMiB: number;
  hostDiskMiB: number;
  /** Hosts that cannot take it, with the reason: a missing image, network or storage. */
  excluded?: Record<string, string>;
  warnings?: string[];
  /** For a `lost` VM, what building it again gives up. By default that is every disk. */
  losses?: Loss[];
  resolved: Resolved;
}

/** Why a spec cannot be built. Paths are relative to the VM, such as `disks[0].size`. */
export interface Refusal {
  refused: Problem[];
}

/** A VM as it should be. */
export interface Wanted<Resolved = unknown> extends Resolution<Resolved> {
  vm: DesiredVm;
  /** The id to create it with. Absent while planning, and where the platform assigns ids. */
  id?: string;
  /** The host to create it on. */
  host: string | null;
  /** The declared interfaces with their values. While planning, a pool's address may be missing. */
  nics?: WantedNic[];
  mark: Mark;
}

/** An interface with its pool's address, prefix, gateway and name servers filled in. */
export interface WantedNic extends DesiredNic {
  /** The declared MAC, else the one that it has, else one derived from the uid. A platform may assign its own instead of the last. */
  mac: string;
  /** Settings that Drover applied and that have left the spec. Any other that is not declared is left alone. */
  unset?: NicSetting[];
}

/** What converging would do. */
export interface Diff {
  changes: Change[];
  downtime: Downtime;
  /** The data that it destroys, such as `"root disk"`. */
  loses: string[];
  /** The same as `loses`, with types. Without it, only a permission for the whole VM covers what `loses` names. */
  losses?: Loss[];
  /** The root disk is made anew. */
  replaces: boolean;
  /** What the driver keeps beside the mark is out of date. An apply then calls `writeMark`, with no step in the plan. */
  rewritesMark?: boolean;
  warnings?: string[];
}

/** One create or change of a plan. */
export interface Intent<Detail = unknown, Resolved = unknown> {
  have: Found<Detail> | undefined;
  want: Wanted<Resolved>;
}

/** What speaks against a plan as a whole. */
export interface Review {
  /** The code is `"no-capacity"` unless it is given. */
  refused: (Problem & { code?: ErrorCode })[];
  warnings: string[];
}

/** How an `unconfirmed` change ends. */
export type Verdict = { action: "confirm" } | { action: "revert"; mark: Mark };

/** The hosts of a migration. */
export interface Move {
  from: string;
  to: string;
}

/** How a VM can move: while it runs, with a restart that `migrate` performs, or not at all. */
export type Mobility =
  { how: "live" | "cold"; reason?: string; excluded?: Record<string, string> } | { how: "never"; reason: string };
