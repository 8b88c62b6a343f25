import type { Spread } from "../base/spread.js";

/** What a host has, or what a VM takes. Each may be fractional or 0. */
export interface Resources {
  cpus: number;
  memoryMiB: number;
  diskGiB: number;
}

/** How hard to search. `thorough` is bounded by counted work, so it gives the same answer on every machine. */
export type Effort = "quick" | "thorough";

/** A hypervisor in a snapshot. */
export interface PlacementHost extends Resources {
  name: string;
  labels?: Readonly<Record<string, string>>;
  /** It keeps its VMs and takes no more. */
  cordoned?: boolean;
}

/** A VM in a snapshot. List every guest that takes room, whoever owns it. */
export interface PlacementVm extends Resources {
  name: string;
  /** Where it is now. A VM without a host is one to place. */
  host?: string | null;
  group?: string | null;
  /** Overrides the `spread` option. Where the members of a group differ, the strictest holds for all. */
  spread?: Spread;
  /** A host label, such as `"rack"`, to spread the group over. */
  spreadOver?: string;
  /** The only host that it may be on. */
  pin?: string;
  /** Labels that its host must have. */
  hostLabels?: Readonly<Record<string, string>>;
  /** VMs with the same word share a host. */
  together?: string;
  /** Hosts that it cannot go to, each with the reason. Let VMs share one object where you can: that is faster. */
  excluded?: Readonly<Record<string, string>>;
  /** With `false`, no plan moves it. */
  movable?: boolean;
  /** With `false`, it can be migrated but is lost with its host, as when its disks are there. */
  failover?: boolean;
  /** It takes room, and does not count towards its group's floor. */
  stopped?: boolean;
}

/** A cluster at one moment, as plain JSON. Hosts may already be overfull, and rules already broken. */
export interface Snapshot {
  hosts: readonly PlacementHost[];
  vms: readonly PlacementVm[];
}

/** A host as a strategy of your own sees it, counting the VMs that this call has placed so far. */
export interface Candidate extends PlacementHost {
  /** After the reserve and overcommit. */
  capacity: Resources;
  used: Resources;
  free: Resources;
  vmCount: number;
}

/** Rates a host for a VM. The highest wins, and ties go to the less loaded host. */
export type ScoreHost = (host: Candidate, vm: PlacementVm) => number;

/** Says whether a host will do for a VM: `true`, or else `false` or the reason why not. */
export type FilterHost = (host: Candidate, vm: PlacementVm) => boolean | string;

/** A strategy of your own. It chooses among the hosts that the constraints and the spread leave. */
export interface CustomStrategy {
  filter?: FilterHost;
  score?: ScoreHost;
}

/** The built-in strategies. */
export type StrategyName = "least-loaded" | "round-robin" | "random" | "pack";

/** How to choose among the hosts that would do. A bare function is a `score`. */
export type Strategy = StrategyName | CustomStrategy | ScoreHost;

/** What counts as room and as a rule. A host's capacity is (its size − `reserve`) × `overcommit`. */
export interface ConstraintOptions {
  /** For groups whose VMs do not say. Default `"prefer"`. */
  spread?: Spread;
  /** Each ratio defaults to 1. */
  overcommit?: { cpus?: number; memory?: number; disk?: number };
  /** Kept back on every host. Each defaults to 0. */
  reserve?: Partial<Resources>;
}

/** The options of `place`. */
export interface PlaceOptions extends ConstraintOptions, Pick<ResilienceOptions, "floors"> {
  /** Leaves a VM unplaced rather than let the cluster fail a loss that it survives now. */
  tolerate?: Tolerance;
  /** Default `"least-loaded"`. */
  strategy?: Strategy;
  /** Default `"quick"`. */
  effort?: Effort;
  /** For `random`, and for the searches. Default 0. */
  seed?: number | string;
  /** The host that `round-robin` used last. It starts with the next one, or with the first if this one is gone. */
  after?: string;
}

/** A VM and the host chosen for it. */
export interface Assignment {
  name: string;
  host: string;
}

/** A VM that no host can take. */
export interface Unplaced {
  name: string;
  /** For each host, why not. */
  reasons: Readonly<Record<string, string>>;
}

/** The result of `place`. */
export interface Placement {
  /** For the VMs that had no host, in the order of the snapshot. */
  assignments: Assignment[];
  /** `why[i]` says why `assignments[i]` has its host. */
  why: string[];
  unplaced: Unplaced[];
  /** With `round-robin`: the `after` to give to the next call. */
  after?: string;
  /** With `tolerate`: how the cluster stands with the VMs placed. */
  resilience?: Resilience;
}

/** The options of `planRebalance`. */
export interface RebalanceOptions extends ConstraintOptions, Pick<ResilienceOptions, "floors"> {
  /** Only a drain, or the repair of a hard rule, may make the cluster fail a loss that it survives now. */
  tolerate?: Tolerance;
  /** The most moves to plan. Repairs come first. */
  maxMoves?: number;
  /** Hosts to empty. Only their VMs move. */
  drain?: readonly string[];
  /** With `false`, broken rules are repaired and the load is left as it is. */
  balance?: boolean;
  /** Default `"quick"`. `"thorough"` also exchanges VMs, for a more even load at the price of more moves. */
  effort?: Effort;
  /** For the search that a tight drain needs. Default 0. */
  seed?: number | string;
}

/** One migration. */
export interface Move {
  name: string;
  from: string;
  to: string;
}

/** The standard deviation of used ÷ capacity over the hosts in service, in percentage points. */
export interface Imbalance {
  cpus: number;
  memory: number;
}

/** A hard rule that is broken on a host. */
export interface Breach {
  host: string;
  /** The VM concerned. An overfull host has none. */
  name?: string;
  reason: string;
}

/** The result of `planRebalance`. */
export interface Rebalance {
  /** In an order that is safe to run. */
  moves: Move[];
  /** `why[i]` says what `moves[i]` is for. */
  why: string[];
  /** The VMs that stay on a drained host. */
  stuck: Unplaced[];
  /** The hard rules that are still broken after the moves. */
  breaches: Breach[];
  before: Imbalance;
  after: Imbalance;
  /** With `tolerate`: how the cluster stands after the moves. Drained hosts take no VM in it. */
  resilience?: Resilience;
}

/** The loss that a cluster should survive: any so many hosts, or all that share one value of a label such as `"rack"`. */
export type Tolerance = { hosts: number } | { label: string };

/** The options of `checkResilience`. */
export interface ResilienceOptions extends ConstraintOptions {
  /** Default `{ hosts: 1 }`. */
  tolerate?: Tolerance;
  /** By group, the fewest members that must run once the failover is through. */
  floors?: Readonly<Record<string, number>>;
  /** Default `"quick"`. `"thorough"` searches longer before it calls a loss undecided. */
  effort?: Effort;
}

/** `undecided` means that the search neither found a placement nor ruled one out. */
export type ResilienceVerdict = "safe" | "unsafe" | "undecided";

/** One loss, and what becomes of the VMs that were on those hosts. The other VMs stay where they are. */
export interface Scenario {
  hosts: string[];
  verdict: ResilienceVerdict;
  /** Where each VM starts again. Empty unless they all fit. */
  assignments: Assignment[];
  /** The VMs that cannot start elsewhere, whatever the room. They count only against a floor. */
  lost: string[];
  /** Why it is not safe. */
  reason: string | null;
}

/** The result of `checkResilience`. */
export interface Resilience {
  /** That of the worst scenario. */
  verdict: ResilienceVerdict;
  /** Why it is not safe, naming the loss. */
  reason: string | null;
  scenarios: Scenario[];
}

/** The options of `planMaintenance`. */
export interface MaintenanceOptions extends ConstraintOptions {
  /** The hosts to empty. By default, all. */
  hosts?: readonly string[];
  /** The most hosts in a wave. Default `"auto"`: as many as can be emptied together. */
  atOnce?: number | "auto";
  /** VMs that stay on their host and are down during its wave. */
  stop?: readonly string[];
  /** By group, the fewest members that must run while those in `stop` are down. */
  floors?: Readonly<Record<string, number>>;
}

/** Hosts that are out of service together. */
export interface Wave {
  hosts: string[];
  /** Run in this order, they empty the hosts, and none overfills a host or breaks a hard rule. */
  moves: Move[];
}

/** The result of `planMaintenance`. */
export interface Maintenance {
  waves: Wave[];
  /** The hosts that cannot be emptied. */
  left: { host: string; reason: string }[];
}
