import type { Json } from "../base/json.js";
import type { Change, Downtime, Impact } from "../model/change.js";
import type { Loss } from "../model/loss.js";

export const PLAN_FORMAT = 1;

/** What a step does to its VM. */
export type Action = "create" | "update" | "replace" | "migrate" | "adopt" | "delete";

/** One change to one VM. */
export interface Step {
  action: Action;
  fleet: string;
  key: string;
  name: string;
  group: string | null;
  /** The VM's lasting identity; `null` if it has none yet. A reviewed step holds for this VM alone. */
  uid: string | null;
  /** Where the VM will be; `null` where the platform chooses or hides it. */
  host: string | null;
  /** Why that host, or why the step is needed. */
  reason: string | null;
  changes: Change[];
  /** What else a create, adoption or change sets, by field. Secrets show as digests. */
  sets?: Record<string, Json>;
  downtime: Downtime;
  /** The data that the step destroys. */
  loses: string[];
  /** The same as `loses`, with types. Absent if nothing is lost. */
  losses?: Loss[];
  impact: Impact;
}

/** A key about which nothing can be decided now. */
export interface Blocked {
  key: string;
  reason: string;
}

/** How one group's changes are paced, in whole numbers. */
export interface PlannedRollout {
  /** `null` for the VMs outside groups. */
  group: string | null;
  /** The members that should be running. */
  size: number;
  /** The fewest that stay available. */
  floor: number;
  /** The most that are down at once. */
  window: number;
  batches: number[];
  surge: number;
}

/** What an operation would do. Plain JSON, without secrets. */
export interface Plan {
  version: number;
  steps: Step[];
  blocked: Blocked[];
  warnings: string[];
  rollouts: PlannedRollout[];
}
