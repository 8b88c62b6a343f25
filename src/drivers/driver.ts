import type { Clock } from "../base/clock.js";
import type { Problem } from "../base/errors.js";
import type { Change, Downtime } from "../model/change.js";
import type { DesiredNic, DesiredVm } from "../model/desired.js";
import type { Mark } from "../model/mark.js";
import type { Found, Inventory, Sighting, VmRef } from "./observed.js";

/**
 * One platform. A driver knows nothing of rollouts or the store.
 *
 * Every write may be cut off at any point and called again with a fresh `Found`, and must then finish the job. It
 * resolves only once its effect is observed. Before each destructive call it reads the VM's mark afresh and passes it
 * to `assertOwned`. It never resends a request whose reply was lost: it looks, or throws with `outcomeUnknown`.
 * The core then looks the VM up and calls again, as it does for a `retryable` error.
 */
export interface Driver<Detail = unknown, Resolved = unknown> {
  /** The kind of platform, and the driver's key in `driverOptions`. */
  readonly type: string;
  /** Unique in a cluster. Defaults to the type. */
  readonly name: string;
  readonly traits: DriverTraits;

  /**
   * Lists every host and guest. What does not answer goes in `silent`; wrong credentials throw. Where addresses cost a
   * request of their own, a driver may leave out those of a guest for which `needsAddresses` is false.
   */
  observe(context: DriverContext, needsAddresses?: (guest: Found) => boolean): Promise<Inventory<Detail>>;

  /**
   * Whether every host answers, and a fresh listing has exactly these ids on these hosts. That spares the second
   * `observe` that is made before a VM is taken for absent.
   */
  listsOnly?(guests: readonly Pick<Found, "id" | "host">[], context: DriverContext): Promise<boolean>;

  /**
   * Takes a fresh look at some VMs, wherever they are: each guest with one of these ids, any with one of these uids
   * where the platform can search by it, and the remnants of a uid that has no guest. Nothing found and nothing silent
   * proves absence. Rollouts call this on every tick, so it is batched and does not wait again for a silent host.
   */
  lookup(refs: readonly VmRef[], context: DriverContext): Promise<Sighting<Detail>>;

  /** Checks a spec against the platform and looks up what it names. Only reads. Whatever it cannot do, it refuses. */
  resolve(request: ResolveRequest<Detail>, context: DriverContext): Promise<Resolution<Resolved> | Refusal>;

  /** What `converge` would change, and at what cost. Pure; build it on `diffVm`. An unmarked `have` is an adoption. */
  diff(have: Found<Detail>, want: Wanted<Resolved>): Diff | Refusal;

  /** Judges a plan's creates and changes together, as for a quota. Only reads. */
  review?(work: readonly Intent<Detail, Resolved>[], context: DriverContext): Promise<Review>;

  /** A free id for each uid, none in `avoid`. Only reads. Leave it out if the platform assigns ids. */
  proposeIds?(uids: readonly string[], avoid: ReadonlySet<string>, context: DriverContext): Promise<string[]>;

  /**
   * Creates or changes the VM until it matches `want`, power state included, restarting it if `diff` said so and
   * never otherwise. It never moves a VM that exists to `want.host`. It writes `want.mark` (with its own `notes`)
   * together with or after each change that only the mark records. Where it can, it keeps what a restart or a new
   * image replaced and returns `unconfirmed`. A create reuses the uid's remnants, and throws `id-taken` if a
   * stranger has `want.id`.
   */
  converge(have: Found<Detail> | undefined, want: Wanted<Resolved>, context: DriverContext): Promise<Found<Detail>>;

  /** Ends the `unconfirmed` phase. A revert leaves the VM running as it was before, and writes `mark` with it. */
  settle?(have: Found<Detail>, verdict: Verdict, context: DriverContext): Promise<Found<Detail>>;

  /**
   * Replaces the mark and changes nothing else; `undefined` removes it. The VM must still have the uid of
   * `have.mark`, or no mark if that has none. The core never calls it on a `busy` or `unconfirmed` VM.
   */
  writeMark(have: Found<Detail>, mark: Mark | undefined, context: DriverContext): Promise<Found<Detail>>;

  /** Starts the VM, or shuts it down gracefully. */
  power(have: Found<Detail>, state: "running" | "stopped", context: DriverContext): Promise<Found<Detail>>;

  /** Whether and where the VM can move. Only reads. A driver has this, `migrate` and `finishMigration`, or none. */
  assessMove?(have: Found<Detail>, context: DriverContext): Promise<Mobility>;

  /** Moves the VM as `assessMove` said, in the power state that it has, and leaves nothing behind. */
  migrate?(have: Found<Detail>, to: string, context: DriverContext): Promise<Found<Detail>>;

  /** Completes or undoes a migration that may have been cut off, cleans both hosts, and says where the VM is. */
  finishMigration?(have: Found<Detail>, move: Move, context: DriverContext): Promise<Found<Detail>>;

  /** Stops and forgets one of several copies that share an id, and touches no disk. For `uniqueIds: false`. */
  discard?(copy: Found<Detail>, context: DriverContext): Promise<void>;

  /**
   * Deletes the VM and all that hangs on its uid, the mark last, and resolves once it is seen to be gone. If `keep`
   * names data disks, those stay and are reported as `retained`. It also takes a `retained` or `remnant` find.
   */
  remove(have: Found<Detail>, keep: readonly string[], context: DriverContext): Promise<void>;

  /** Answers HTTP and TCP probes in place of the network. Only for drivers whose VMs are not real. */
  probe?(have: Found<Detail>, context: DriverContext): Promise<boolean>;

  /** Ends every connection and timer. A later call may open them again. */
  close(): Promise<void>;
}

/** What the core must know of a platform. */
export interface DriverTraits {
  /** Who picks a new VM's host. With `"platform"`, `want.host` is set only by a pin. */
  placement: "drover" | "platform";
  /** Whether an id can exist only once. If not, a stopped copy may be what a migration left behind. */
  uniqueIds: boolean;
  /** How many VMs may be written to at once. */
  concurrency: number;
}

/** What every driver call is given. */
export interface DriverContext {
  /** Fires on abort, at the call's deadline, and when the lease is lost. */
  signal: AbortSignal;
  clock: Clock;
  /** Call just before each write to the platform. It throws if this runner may no longer write. */
  beforeWrite(): void;
  /** Reports a long transfer, in any one unit. */
  progress(activity: "upload" | "migration", done: number, total: number): void;
  /** Shares one read among all calls of this operation, such as a list of flavors. A failure is not remembered. */
  once<T>(key: string, read: () => Promise<T>): Promise<T>;
}

/** What `resolve` is asked about. */
export interface ResolveRequest<Detail = unknown> {
  vm: DesiredVm;
  /** The VM as it is, if it exists. One that keeps its image does not need the image to be there still. */
  have: Found<Detail> | undefined;
  inventory: Inventory<Detail>;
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
}

/** What converging would do. */
export interface Diff {
  changes: Change[];
  downtime: Downtime;
  /** The data that it destroys, such as `"root disk"`. */
  loses: string[];
  /** The root disk is made anew. */
  replaces: boolean;
  warnings?: string[];
}

/** One create or change of a plan. */
export interface Intent<Detail = unknown, Resolved = unknown> {
  have: Found<Detail> | undefined;
  want: Wanted<Resolved>;
}

/** What speaks against a plan as a whole. */
export interface Review {
  refused: Problem[];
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
