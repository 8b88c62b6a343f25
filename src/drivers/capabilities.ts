import type { Downtime } from "../model/change.js";
import type { VmTemplate } from "../model/fleet.js";
import type { ImageSource } from "../model/image.js";
import type { Loss } from "../model/loss.js";
import type { Mark } from "../model/mark.js";
import type { DriverContext, Refusal, Wanted } from "./calls.js";
import type { Found, LostVm } from "./observed.js";

/**
 * What a platform can do beyond the basics. Each part is whole or absent, and Drover refuses up front whatever needs
 * a part that is absent. Writes follow the rules of `Driver`: each can be cut off and called again.
 */
export interface Capabilities<Detail = unknown, Resolved = unknown> {
  removal?: RemovalCapability<Detail>;
  snapshots?: SnapshotCapability<Detail>;
  console?: ConsoleCapability<Detail>;
  exec?: ExecCapability<Detail>;
  images?: ImageCapability<Resolved>;
  discovery?: DiscoveryCapability<Detail>;
  failover?: FailoverCapability<Detail>;
}

/** Without this, a deletion is taken to lose the root disk and those of `have.disks` that are not kept. */
export interface RemovalCapability<Detail = unknown> {
  /** All that `remove(have, keep)` would destroy, by the platform's own definition of the VM. Only reads. */
  assess(have: Found<Detail>, keep: readonly string[], context: DriverContext): Promise<Removal | Refusal>;
}

/** What deleting a VM costs. The warnings name what it leaves behind. */
export interface Removal {
  losses: Loss[];
  warnings?: string[];
}

/** The state of a snapshot's disks: the guest was off, had its file systems frozen, or was caught as by a power cut. */
export type Consistency = "stopped" | "quiesced" | "crash" | "unknown";

/** A snapshot as the platform has it, whoever took it. */
export interface FoundSnapshot {
  name: string;
  /** In ISO 8601. */
  createdAt: string;
  consistency: Consistency;
  /** The VM's mark when the snapshot was taken, which says what a restore takes back. */
  mark?: Mark;
}

/** One thing to do with a snapshot. */
export interface SnapshotIntent {
  action: "take" | "restore" | "delete";
  name: string;
}

/** What a {@link SnapshotIntent} costs. */
export interface SnapshotCost {
  /** With `"restart"`, Drover stops the VM before the call and starts it afterwards. */
  downtime: Extract<Downtime, "none" | "live" | "restart">;
  /** For a restore, each disk that goes back, and any snapshot that goes with it. */
  losses: Loss[];
  warnings?: string[];
}

/** Snapshots of a VM's disks. */
export interface SnapshotCapability<Detail = unknown> {
  /** Only reads. Drover has already checked the name against `list`. */
  assess(have: Found<Detail>, intent: SnapshotIntent, context: DriverContext): Promise<SnapshotCost | Refusal>;
  /** Oldest first, without those that are half made. */
  list(have: Found<Detail>, context: DriverContext): Promise<FoundSnapshot[]>;
  /** Gives the snapshot of this name, taking or finishing it if need be. A freeze is bounded, and undone on failure. */
  take(have: Found<Detail>, name: string, context: DriverContext): Promise<FoundSnapshot>;
  /** Undoes any freeze that a killed `take` left. */
  thaw(have: Found<Detail>, context: DriverContext): Promise<void>;
  /** Takes a stopped VM's disks back. It stays stopped, with today's id, name and MACs, and with `mark`. */
  restore(have: Found<Detail>, name: string, mark: Mark, context: DriverContext): Promise<Found<Detail>>;
  /** Resolves once the snapshot is gone, also if it was gone already. */
  remove(have: Found<Detail>, name: string, context: DriverContext): Promise<void>;
}

/** The guest's serial console. */
export interface ConsoleCapability<Detail = unknown> {
  /** The end of the log, as the guest wrote it. It throws `unsupported`, with the remedy, for a VM that keeps none. */
  read(have: Found<Detail>, context: DriverContext): Promise<string>;
}

/** A program to run in a guest, without a shell. */
export interface ExecRequest {
  command: readonly string[];
  input?: string | undefined;
  /** How much of each stream to keep. */
  maxOutputBytes: number;
}

/** How a program in a guest ended. One that a signal killed has 128 plus the signal's number. */
export interface ExecResult {
  exitCode: number;
  stdout: string;
  stderr: string;
  /** Some output was cut off. */
  truncated?: boolean;
}

/** Running programs through the guest agent. */
export interface ExecCapability<Detail = unknown> {
  /**
   * Starts the program at most once, and waits for it until the signal fires. It throws `unsupported` only if nothing
   * was started, as when no agent answers, so that Drover may try SSH. It changes no VM, so it skips `beforeWrite`.
   */
  run(have: Found<Detail>, request: ExecRequest, context: DriverContext): Promise<ExecResult>;
}

/** An image on the runner's disk: verified, unpacked, and naming no other file. */
export interface ImageFile {
  path: string;
  format: "qcow2" | "raw";
  bytes: number;
  /** The size of the disk that a guest sees. */
  virtualMiB: number;
}

/** One copy of an image that `ensure` stored. */
export interface FoundImage {
  checksum: string;
  /** The platform's name for this copy. */
  id: string;
  /** `null` where all hosts share it. */
  host: string | null;
  sizeMiB: number;
  /** In ISO 8601, where the platform knows it. */
  createdAt?: string;
  /** Why it must stay: a disk or snapshot that needs it, or a silent host that may have one. */
  neededBy?: string;
}

/** Images by checksum. Given `vm.imageSource`, `resolve` accepts an image that is not on the platform yet. */
export interface ImageCapability<Resolved = unknown> {
  /** Only reads. */
  list(context: DriverContext): Promise<FoundImage[]>;
  /**
   * Puts the image where `converge` needs it for `want`. It calls `fetch` only if the image is not there, is safe
   * beside other calls for the same image, and leaves nothing half made.
   */
  ensure(
    source: ImageSource,
    want: Wanted<Resolved>,
    fetch: () => Promise<ImageFile>,
    context: DriverContext,
  ): Promise<void>;
  /** Looks again, and throws `busy` if the image is needed. */
  remove(image: FoundImage, context: DriverContext): Promise<void>;
}

/** A guest in a fleet's words. */
export interface Description {
  /** Adopting the guest with these settings changes nothing on it. They hold no secret. */
  spec: VmTemplate;
  /** What it has that a spec cannot say, and that Drover leaves alone. */
  unsaid: string[];
}

/** Describing guests that Drover did not build. */
export interface DiscoveryCapability<Detail = unknown> {
  /** Only reads. It refuses a guest that cannot be adopted. */
  describe(have: Found<Detail>, context: DriverContext): Promise<Description | Refusal>;
}

/** Where a VM whose host is off can start. */
export interface Takeover {
  /** Hosts that cannot run it, with the reason. */
  excluded?: Record<string, string>;
  warnings?: string[];
}

/**
 * Starting a dead host's VMs elsewhere, on their own disks. While a mark has `rules.failover`, every write of the
 * driver keeps what this needs where it outlives both the host and the store. `resolve` refuses `vm.failover` for a VM
 * with anything that would die with its host.
 */
export interface FailoverCapability<Detail = unknown> {
  /** Who picks the new host. With `"platform"`, `takeOver` may pass over `to`. */
  readonly placement: "drover" | "platform";
  /** Every VM that is prepared for failover, with its last host, read without that host or the store. */
  list(context: DriverContext): Promise<LostVm[]>;
  /** Only reads. */
  assess(lost: LostVm, context: DriverContext): Promise<Takeover | Refusal>;
  /**
   * Defines the VM on `to` with its id, disks and devices and with `mark`, and brings it to `state`. Drover calls it
   * only once `lost.host` is known to be off. The copy there must not start by itself when that host returns.
   */
  takeOver(
    lost: LostVm,
    target: { to: string; mark: Mark; state: "running" | "stopped" },
    context: DriverContext,
  ): Promise<Found<Detail>>;
}
