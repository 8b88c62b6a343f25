import type { Json } from "../base/json.js";
import type { Change, Downtime, Impact } from "../model/change.js";
import type { Loss } from "../model/loss.js";

export const PLAN_FORMAT = 1;

/** The oldest format that holds the plan safely. The first release would apply a partial plan to the whole fleet. */
export const formatOfPlan = ({ only }: Pick<Plan, "only">): number => (only ? 2 : PLAN_FORMAT);

/** A part of a fleet: the members of these groups, and the VMs with these keys. */
export interface Only {
  groups?: readonly string[];
  keys?: readonly string[];
}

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
  /** The part of the fleet that was planned, if not all. */
  only?: Only;
  /** With `only`, the keys outside it that are not as declared, or cannot be judged. */
  leftOut?: string[];
}
