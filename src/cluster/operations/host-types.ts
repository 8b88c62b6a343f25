import type { CallOptions, HookContext, WriteOptions } from "../../base/call.js";
import type { Duration } from "../../base/units.js";
import type { Fleet } from "../../model/fleet.js";
import type { Breach, Effort, Tolerance } from "../../placement/types.js";
import type { GuestVerdict, Unmovable } from "../../plan/hosts/drain.js";
import type { StrandedVm } from "../../plan/hosts/failover.js";
import type { Result } from "../result.js";
import type { ReviewOptions } from "./call-options.js";

export type { Resilience, ResilienceVerdict, Scenario, Tolerance } from "../../placement/types.js";
export type { GuestVerdict, StrandedVm, Unmovable };

/** The options of `cluster.migrate`. */
export interface MigrateOptions extends WriteOptions, ReviewOptions {
  dryRun?: boolean | undefined;
}

/** What the operations that move VMs of any fleet take. */
export interface MoveOptions extends WriteOptions, ReviewOptions {
  /** The declarations, for their health probes and hooks. A VM whose group has a probe is not taken down without it. */
  fleets?: readonly Fleet[] | undefined;
  /** The most migrations that one host sends and receives at once. Default 2. */
  movesPerHost?: number | undefined;
}

/** The options of `cluster.drain`. */
export interface DrainOptions extends MoveOptions {
  dryRun?: boolean | undefined;
  /** What to do about a guest that runs and cannot move. Default `"refuse"`. Only Drover's own VMs are ever stopped. */
  unmovable?: Unmovable | undefined;
  /** Treats a required spread as preferred, for the groups that would otherwise keep a VM on the host. */
  relaxSpread?: boolean | undefined;
}

/** The result of `cluster.drain`. */
export interface DrainResult extends Result {
  /** One for each guest that was on the hosts. */
  verdicts: GuestVerdict[];
  /** Whether the last look showed that no guest runs on the hosts. */
  empty: boolean;
  /** The names of the guests that ran there at that look. */
  remaining: string[];
}

/** The options of `cluster.rebalance`. */
export interface ClusterRebalanceOptions extends MoveOptions {
  dryRun?: boolean | undefined;
  /** The most migrations to make. Repairs come first. */
  maxMoves?: number | undefined;
  /** With `false`, it only repairs broken rules. That is the default if the cluster's strategy is `"pack"`. */
  balance?: boolean | undefined;
  /** Default `"quick"`. `"thorough"` gets the load more even, with more moves. */
  effort?: Effort | undefined;
  /** Also moves the VMs that need a restart for it, within their groups' floors. */
  allowRestart?: boolean | undefined;
}

/** The result of `cluster.rebalance`. */
export interface RebalanceResult extends Result {
  /** The hard rules that the moves do not repair. */
  breaches: Breach[];
}

/** Your work on one drained host, such as patching and rebooting it. After a kill it may be called again. */
export type MaintainHost = (host: string, context: HookContext) => unknown;

/** The options of `cluster.maintain`. */
export interface MaintainOptions extends DrainOptions {
  /** Names this round of maintenance. A call with the same id skips the hosts that are done. */
  runId: string;
  /** The most hosts that are out of service together, or `"auto"` for as many as the rest can stand in for. Default 1. */
  atOnce?: number | "auto" | undefined;
  /** Your own test that a host is back, beyond its hypervisor answering. Only `true` passes. */
  ready?: ((host: string, context: HookContext) => boolean | Promise<boolean>) | undefined;
  /** How long to wait for a host to be back. Default 15m. */
  hostTimeout?: Duration | undefined;
}

/** The result of `cluster.maintain`. */
export interface MaintainResult extends Result {
  /** The hosts that this call finished. */
  done: string[];
  /** The hosts that an earlier call with this `runId` had finished. */
  skipped: string[];
  /** The hosts that this call took out together, wave by wave, or in a dry run would. Drover always gives it. */
  waves?: { hosts: string[] }[];
}

/** The options of `cluster.resilience`. */
export interface ClusterResilienceOptions extends CallOptions {
  /** By default the cluster's `placement.tolerate`, or else `{ hosts: 1 }`. */
  tolerate?: Tolerance | undefined;
  effort?: Effort | undefined;
}

/** Powers a host off and leaves it off. It resolves only once the host is seen to be off, and throws otherwise. */
export type Fence = (host: string, context: HookContext) => unknown;

/** The options of `cluster.failover`. */
export interface FailoverOptions extends WriteOptions, ReviewOptions {
  /** The declarations, for their health probes and `after` hooks. */
  fleets?: readonly Fleet[] | undefined;
  /** Fences nothing and starts nothing. */
  dryRun?: boolean | undefined;
  /** Your word that the hosts are off and stay off, in place of `fence`. If it is wrong, disks get two writers. */
  fenced?: boolean | undefined;
  /** Treats a required spread as preferred, for the VMs that could not start otherwise. */
  relaxSpread?: boolean | undefined;
}

/** The result of `cluster.failover`. */
export interface FailoverResult extends Result {
  /** The hosts that were made sure to be off, or in a dry run would be. None is fenced if no VM could start. */
  fenced: string[];
  /** The VMs that stay down, each with the reason. Those with `failover: true` are also in `blocked`. */
  stranded: StrandedVm[];
}

/** The options of `cluster.heal`. */
export interface HealOptions extends Omit<FailoverOptions, "fenced"> {
  /** How long ago a pass must first have found a host silent. Default 2m. */
  silentFor?: Duration | undefined;
}

/** The result of `cluster.heal`. */
export interface HealResult extends FailoverResult {
  /** The hosts that have not yet been silent for long enough. `silentSince` is in ISO 8601. */
  waiting: { host: string; silentSince: string }[];
}
