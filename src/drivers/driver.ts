import type { Mark } from "../model/mark.js";
import type {
  Diff,
  DriverContext,
  Intent,
  Mobility,
  Move,
  Refusal,
  Resolution,
  ResolveRequest,
  Review,
  Verdict,
  Wanted,
} from "./calls.js";
import type { Capabilities } from "./capabilities.js";
import type { Found, Inventory, Sighting, VmRef } from "./observed.js";

export type * from "./calls.js";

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
  readonly capabilities?: Capabilities<Detail, Resolved>;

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
