import type { CallOptions, WriteOptions } from "../base/call.js";
import { ValidationError } from "../base/errors.js";
import { suggest } from "../base/text.js";
import type { ExecResult } from "../drivers/capabilities.js";
import type { Registry } from "../identity/registry-types.js";
import type { Fleet } from "../model/fleet.js";
import type { Host, Vm } from "../model/vm.js";
import type { Resilience } from "../placement/types.js";
import type { Discovery } from "../plan/fleet/discover.js";
import type { Plan } from "../plan/plan.js";
import { type ClusterEvents, EVENT_NAMES } from "./events.js";
import type { HistoryEntry } from "./history/entry.js";
import { logged } from "./history/logged.js";
import { type ApplyOptions, apply, type PlanOptions, plan } from "./operations/apply.js";
import { cordon, uncordon } from "./operations/cordon.js";
import { type DestroyOptions, destroy } from "./operations/destroy.js";
import { type DiscoverOptions, discover } from "./operations/discover.js";
import { drain } from "./operations/drain.js";
import { failover, heal } from "./operations/failover.js";
import { bootLog, type ExecOptions, exec, status, type VmStatus } from "./operations/guest.js";
import { type HistoryOptions, history } from "./operations/history.js";
import type {
  ClusterRebalanceOptions,
  ClusterResilienceOptions,
  DrainOptions,
  DrainResult,
  FailoverOptions,
  FailoverResult,
  HealOptions,
  HealResult,
  MaintainHost,
  MaintainOptions,
  MaintainResult,
  MigrateOptions,
  RebalanceResult,
} from "./operations/host-types.js";
import { type ClusterImages, imagesOf } from "./operations/images.js";
import {
  type DeleteKeptDiskOptions,
  deleteKeptDisk,
  type FleetKeptDisk,
  type KeptDisksOptions,
  keptDisks,
} from "./operations/kept-disks.js";
import { type ClusterGuest, guests, hosts, type VmsOptions, vms } from "./operations/list.js";
import { MAINTENANCE_LOCK, maintain } from "./operations/maintain.js";
import { migrate, rebalance } from "./operations/move.js";
import { disown, type ResolveOptions, resolve } from "./operations/ownership.js";
import { resilience } from "./operations/resilience.js";
import { type RestartOptions, restart } from "./operations/restart.js";
import { openSnapshots, type Snapshots } from "./operations/snapshots.js";
import type { ClusterOptions } from "./options.js";
import type { Result } from "./result.js";
import { Runtime } from "./runtime.js";

/** A set of hypervisors, treated as one. */
export interface Cluster extends AsyncDisposable {
  /** Allocations, remembered values and locks in the cluster's store. */
  readonly registry: Registry;
  /** Takes, lists, restores and deletes snapshots of VMs' disks. */
  readonly snapshots: Snapshots;
  /** The images that were put on the platforms by URL. */
  readonly images: ClusterImages;
  /** What `apply` would do now. It writes nothing and reserves nothing. */
  plan(fleet: Fleet, options?: PlanOptions): Promise<Plan>;
  /**
   * Makes the fleet as it is declared. Once work has begun, it rejects with an `ApplyError` that has the `result`.
   *
   * @example
   * ```ts
   * import type { Cluster, Fleet } from "drover";
   * declare const cluster: Cluster, fleet: Fleet;
   *
   * const plan = await cluster.plan(fleet);
   * const { vms } = await cluster.apply(fleet, { plan, allowDataLoss: [{ group: "web", rootDisk: true }] });
   * ```
   */
  apply(fleet: Fleet, options?: ApplyOptions): Promise<Result>;
  /** Deletes a fleet's VMs, and reports the kept disks that stay. Given the declaration, it also runs its hooks. */
  destroy(fleet: Fleet | string, options?: DestroyOptions): Promise<Result>;
  /** Restarts VMs under their groups' policies. After a failure, the same call does only what is left. */
  restart(fleet: Fleet, options?: RestartOptions): Promise<Result>;
  /** Removes a VM's mark and leaves it as it is. Its addresses stay taken. */
  disown(fleet: string, key: string, options?: WriteOptions): Promise<Vm>;
  /** Settles a conflict by naming the real VM. Its twins are stopped and undefined, and clones lose the mark. */
  resolve(fleet: string, key: string, options: ResolveOptions): Promise<Vm>;
  /** Keeps new VMs and migrations off a host, for every runner that shares the store. Its guests stay. */
  cordon(host: string, options?: WriteOptions): Promise<void>;
  /** Lifts a cordon. It moves and starts nothing. */
  uncordon(host: string, options?: WriteOptions): Promise<void>;
  /** Moves one VM, with those that are kept together with it. A move that would break a hard rule is refused. */
  migrate(fleet: Fleet | string, key: string, to: string, options?: MigrateOptions): Promise<Result>;
  /** Gives every guest of the hosts a verdict, and unless one is `refuse`, cordons the hosts and empties them. */
  drain(hosts: string | readonly string[], options?: DrainOptions): Promise<DrainResult>;
  /** Repairs broken placement rules and evens the load. */
  rebalance(options?: ClusterRebalanceOptions): Promise<RebalanceResult>;
  /**
   * Checks every host. Then, one or a wave at a time: drains it, calls `work`, waits for it, and puts it back.
   *
   * @example
   * ```ts
   * import type { Cluster } from "drover";
   * declare const cluster: Cluster;
   * declare function patchAndReboot(host: string): Promise<void>;
   *
   * await cluster.maintain(["hv1", "hv2", "hv3"], patchAndReboot, { runId: "kernel-6.1", atOnce: "auto" });
   * ```
   */
  maintain(hosts: readonly string[], work: MaintainHost, options: MaintainOptions): Promise<MaintainResult>;
  /** Whether the cluster could lose any one host, or what `tolerate` names, and fail its VMs over within their floors. */
  resilience(options?: ClusterResilienceOptions): Promise<Resilience>;
  /**
   * Fences silent hosts, and starts their `failover: true` VMs elsewhere on their own disks.
   *
   * @example
   * ```ts
   * import type { Cluster } from "drover";
   * declare const cluster: Cluster;
   *
   * const { stranded } = await cluster.failover("hv2", { dryRun: true });
   * ```
   */
  failover(hosts: string | readonly string[], options?: FailoverOptions): Promise<FailoverResult>;
  /** One pass, for cron: fails over the hosts that have been silent for `silentFor`. It needs `fence`. */
  heal(options?: HealOptions): Promise<HealResult>;
  /**
   * Describes guests that no fleet has as a fleet that adopts them. It writes nothing.
   *
   * @example
   * ```ts
   * import type { Cluster } from "drover";
   * declare const cluster: Cluster;
   *
   * const { fleet, skipped } = await cluster.discover({ name: "estate", filter: ({ host }) => host === "hv1" });
   * ```
   */
  discover(options: DiscoverOptions): Promise<Discovery>;
  /** Every host, with what is assigned on it. */
  hosts(options?: CallOptions): Promise<Host[]>;
  /** The VMs that Drover manages. One that cannot be seen now has the state `unknown`. */
  vms(options?: VmsOptions): Promise<Vm[]>;
  /** A fleet's VMs, each with the answer of its health probe and the reason for it. */
  status(fleet: Fleet | string, options?: CallOptions): Promise<VmStatus[]>;
  /** The end of what a VM has written to its serial console, as it wrote it. */
  bootLog(fleet: Fleet | string, key: string, options?: CallOptions): Promise<string>;
  /**
   * Runs a program in a VM, once and without a shell: through the guest agent, or else over SSH.
   *
   * @example
   * ```ts
   * import type { Cluster } from "drover";
   * declare const cluster: Cluster;
   *
   * const { exitCode, stdout } = await cluster.exec("shop", "db", ["uname", "-a"]);
   * ```
   */
  exec(fleet: Fleet | string, key: string, command: readonly string[], options?: ExecOptions): Promise<ExecResult>;
  /** Every guest on every host. Other people's have `fleet: null`. */
  guests(options?: CallOptions): Promise<ClusterGuest[]>;
  /** The disks that have outlived their VMs, on the hosts that answer. */
  keptDisks(options?: KeptDisksOptions): Promise<FleetKeptDisk[]>;
  /** Deletes one of the disks that `keptDisks` lists, by its name or id. The call is its own permission. */
  deleteKeptDisk(fleet: string, key: string, disk: string, options?: DeleteKeptDiskOptions): Promise<Result>;
  /** The latest operations that changed something, oldest first: who ran each, its steps, and how it ended. */
  history(options?: HistoryOptions): Promise<HistoryEntry[]>;
  /** Listens to an event, and returns a function that stops that. What a listener throws is ignored. */
  on<Name extends keyof ClusterEvents>(name: Name, listener: (event: ClusterEvents[Name]) => unknown): () => void;
  /** Aborts what is running, releases its locks, and ends every connection. */
  close(): Promise<void>;
}

/**
 * Checks the options and connects to nothing: connections open on first use.
 *
 * @example
 * ```ts
 * import { createCluster, fileStore } from "drover";
 * import { libvirt } from "drover/libvirt";
 *
 * await using cluster = createCluster({
 *   drivers: [libvirt({ hosts: ["qemu+ssh://hv1/system", "qemu+ssh://hv2/system"] })],
 *   store: fileStore(".drover"),
 * });
 * await cluster.apply({ name: "shop", vms: [{ name: "db", image: "debian-12.qcow2", memory: "4GiB" }] });
 * ```
 */
export function createCluster(options: ClusterOptions): Cluster {
  const runtime = new Runtime(options);
  return {
    registry: runtime.registry,
    snapshots: openSnapshots(runtime),
    images: imagesOf(runtime),
    discover: (...args) => discover(runtime, ...args),
    plan: (...args) => plan(runtime, ...args),
    apply: (fleet, options) =>
      logged(runtime, { operation: "apply", fleet }, options, (it, own) => apply(it, fleet, own)),
    destroy: (fleet, options) =>
      logged(runtime, { operation: "destroy", fleet }, options, (it, own) => destroy(it, fleet, own)),
    restart: (fleet, options) =>
      logged(runtime, { operation: "restart", fleet }, options, (it, own) => restart(it, fleet, own)),
    disown: (fleet, key, options) =>
      logged(runtime, { operation: "disown", fleet, key, isAlwaysLogged: true }, options, (it, own) =>
        disown(it, fleet, key, own),
      ),
    resolve: (fleet, key, options) =>
      logged(runtime, { operation: "resolve", fleet, key, isAlwaysLogged: true }, options, (it, own) =>
        resolve(it, fleet, key, own),
      ),
    cordon: (host, options) =>
      logged(runtime, { operation: "cordon", hosts: host, isAlwaysLogged: true }, options, (it, own) =>
        cordon(it, host, own),
      ),
    uncordon: (host, options) =>
      logged(runtime, { operation: "uncordon", hosts: host, isAlwaysLogged: true }, options, (it, own) =>
        uncordon(it, host, own),
      ),
    migrate: (fleet, key, to, options) =>
      logged(runtime, { operation: "migrate", fleet, key, hosts: to }, options, (it, own) =>
        migrate(it, fleet, key, to, own),
      ),
    drain: (hosts, options) =>
      logged(runtime, { operation: "drain", hosts, isAlwaysLogged: true }, options, (it, own) => drain(it, hosts, own)),
    rebalance: (options) => logged(runtime, { operation: "rebalance" }, options, (it, own) => rebalance(it, own)),
    maintain: (hosts, work, options) =>
      logged(
        runtime,
        { operation: "maintain", hosts, isAlwaysLogged: true, lock: MAINTENANCE_LOCK },
        options,
        (it, own) => maintain(it, hosts, work, own),
      ),
    resilience: (...args) => resilience(runtime, ...args),
    failover: (hosts, options) =>
      logged(runtime, { operation: "failover", hosts, isAlwaysLogged: true }, options, (it, own) =>
        failover(it, hosts, own),
      ),
    heal: (options) => logged(runtime, { operation: "heal" }, options, (it, own) => heal(it, own)),
    deleteKeptDisk: (fleet, key, disk, options) =>
      logged(runtime, { operation: "deleteKeptDisk", fleet, key }, options, (it, own) =>
        deleteKeptDisk(it, fleet, key, disk, own),
      ),
    keptDisks: (...args) => keptDisks(runtime, ...args),
    guests: (...args) => guests(runtime, ...args),
    history: (...args) => history(runtime, ...args),
    hosts: (...args) => hosts(runtime, ...args),
    vms: (...args) => vms(runtime, ...args),
    status: (...args) => status(runtime, ...args),
    bootLog: (...args) => bootLog(runtime, ...args),
    exec: (...args) => exec(runtime, ...args),
    on(name, listener) {
      if (EVENT_NAMES.includes(name)) return runtime.events.on(name, listener);
      const message = `There is no event "${name}". ${suggest(String(name), EVENT_NAMES)}`;
      throw new ValidationError("The call to on", [{ path: "name", message }]);
    },
    close: () => runtime.close(),
    [Symbol.asyncDispose]: () => runtime.close(),
  };
}
