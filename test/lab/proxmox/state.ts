import { createHash, randomUUID } from "node:crypto";
import type { Clock } from "../../../src/base/clock.js";
import { type Config, cpusOf, Failure, GIB, memoryOf, storageOf } from "./syntax.js";
import { Tasks } from "./tasks.js";

export interface Node {
  name: string;
  cpus: number;
  memoryMiB: number;
  /** When it went down. */
  downSince?: number;
  /** It is cut off from the majority, and answers from what it last knew. */
  inquorate?: boolean;
  /** Its bridges, in place of the cluster's. */
  bridges?: string[];
  /** Snippets on its own storages, by volume id. */
  files?: string[];
  /** The newest machine version that its QEMU knows. Default 9. */
  qemu?: number;
  cpu?: { model: string; flags: string };
}

export interface Storage {
  type: "rbd" | "nfs" | "dir" | "lvm" | "lvmthin" | "zfspool" | "zfs";
  shared: boolean;
  content: string;
  sizeGiB?: number;
  /** Only these nodes have it. */
  nodes?: string[];
}

export interface Volume {
  volid: string;
  /** `null` on shared storage. */
  node: string | null;
  owner: number;
  bytes: number;
  /** Stands for what is on it: it survives renames and moves, and is never given twice. */
  identity: string;
  /** The name of the template that it was made from. */
  origin?: string | undefined;
  /** What the guest has written, which a rollback takes back. */
  data?: string | undefined;
  /** The storage fails to free it. */
  isStuck?: boolean;
}

export interface Snapshot {
  config: Config;
  volumes: Volume[];
  description: string;
  snaptime: number;
  /** Set while it is half made. */
  snapstate?: string;
  /** It holds the guest's memory. */
  vmstate?: boolean;
}

export interface Upload {
  volid: string;
  node: string | null;
  data: Buffer;
  ctime: number;
}

/** How a program in a guest ends. */
export interface Outcome {
  exitcode?: number;
  signal?: number;
  stdout?: string;
  stderr?: string;
}

export interface Guest {
  vmid: number;
  type: "qemu" | "lxc";
  node: string;
  config: Config;
  pending: Config;
  /** Keys whose removal is pending, and whether the volume goes too. */
  pendingDelete: Map<string, boolean>;
  /** QEMU's run state, or `stopped`. */
  status: string;
  boots: number;
  /** Oldest first. */
  snapshots: Map<string, Snapshot>;
  /** The machine type of its last start. */
  machine?: string | undefined;
  /** The node to which its local disks are replicated. */
  replicatedTo?: string;
  /** Its file systems are frozen. */
  frozen?: boolean;
  refusesFreeze?: boolean;
  refusesExec?: boolean;
  /** The cloud-init instance of its last start. A new one makes the guest renew its host keys. */
  instanceId?: string;
  pool?: string | undefined;
  /** An HA member, whose manager acts on a request after a delay, or ignores it. */
  ha?: {
    delayMs: number;
    ignores?: boolean;
    state?: string;
    requested?: string | undefined;
    comment?: string | undefined;
    /** How long after its node's death it starts elsewhere. By default never. */
    recoversAfterMs?: number;
  };
  /** It does not react to a shutdown request. */
  ignoresShutdown?: boolean;
  /** Its guest does not release devices. */
  refusesUnplug?: boolean;
  /** Its agent answers with these addresses in place of its own, or not at all. */
  agent?: "silent" | { name: string; mac: string; addresses: string[] }[];
}

export interface Settings {
  version: "8.4" | "9";
  clock: Clock;
  /** How long each stage of a task takes. */
  taskMs: number;
  /** How old the usage part of `/cluster/resources` may be. */
  lagMs: number;
  /** How long a request waits for a VM's file lock. */
  lockTimeoutMs: number;
  /** How long the HA manager takes to recover the members that were added through the API. */
  recoveryMs: number;
  standalone: boolean;
  nextId?: { lower?: number; upper?: number } | undefined;
}

const STALE_AFTER_MS = 300_000;

/** What the cluster file system and the storages hold. */
export class Cluster {
  readonly guests = new Map<number, Guest>();
  readonly pools = new Set<string>();
  readonly bridges = new Set(["vmbr0", "vmbr1", "vmbr2"]);
  /** Snippets and ISO images, by volume id. */
  readonly files = new Set<string>();
  readonly uploads = new Set<Upload>();
  readonly processes: { looks: number; outcome: Outcome }[] = [];
  /** What a guest does with a command. `undefined` stands for a program that it lacks. */
  runProgram: (guest: Guest, command: string[], input: string | undefined) => Outcome | undefined = () => ({
    exitcode: 0,
  });
  readonly watchers = new Set<() => void>();
  readonly tasks: Tasks;
  volumes: Volume[] = [];
  /** How many clones failed on a storage lock, and the most that ever ran at once. */
  readonly clones = { collisions: 0, mostAtOnce: 0, storagesInUse: new Set<string>() };
  private readonly fileLocks = new Map<string, Promise<void>>();
  private published = new Map<number, Record<string, string | number>>();
  private publishedAt = -Infinity;

  constructor(
    readonly settings: Settings,
    readonly nodes: Node[],
    readonly storages: Record<string, Storage>,
  ) {
    this.tasks = new Tasks(settings, () => this.changed());
  }

  changed(): void {
    for (const watcher of this.watchers) watcher();
  }

  node(name: string): Node {
    const node = this.nodes.find((candidate) => candidate.name === name);
    if (!node) throw new Failure(`no such cluster node '${name}'`);
    return node;
  }

  bridgesOn(node: string): string[] {
    return this.node(node).bridges ?? [...this.bridges];
  }

  machinesOn(node: string): string[] {
    return [7, 8, 9, 10].filter((major) => major <= (this.node(node).qemu ?? 9)).map((major) => `pc-i440fx-${major}.0`);
  }

  uploadsOn(node: string): Upload[] {
    return [...this.uploads].filter((upload) => (upload.node ?? node) === node);
  }

  hasQuorum(name: string): boolean {
    const votes = this.nodes.filter((node) => node.downSince === undefined && !node.inquorate).length;
    return !this.node(name).inquorate && votes * 2 > this.nodes.length;
  }

  needQuorum(name: string): void {
    if (!this.hasQuorum(name)) throw new Failure("cluster not ready - no quorum?");
  }

  /** Refuses a change to a VM's file, as a cluster file system without quorum does. */
  needWritable({ node, vmid }: Guest): void {
    if (this.hasQuorum(node)) return;
    throw new Failure(
      `unable to open file '/etc/pve/nodes/${node}/qemu-server/${vmid}.conf.tmp.1' - Permission denied`,
    );
  }

  load(node: string, vmid: number): Guest {
    const guest = this.guests.get(vmid);
    if (guest?.node === node && guest.type === "qemu") return guest;
    throw new Failure(`Configuration file 'nodes/${node}/qemu-server/${vmid}.conf' does not exist`);
  }

  loadUnlocked(node: string, vmid: number, tolerated?: string): Guest {
    const guest = this.load(node, vmid);
    if (guest.config.lock && guest.config.lock !== tolerated) throw new Failure(`VM is locked (${guest.config.lock})`);
    return guest;
  }

  claim(vmid: number, node: string, config: Config, type: Guest["type"] = "qemu"): Guest {
    const guest = {
      vmid,
      type,
      node,
      config,
      pending: {},
      pendingDelete: new Map(),
      status: "stopped",
      boots: 0,
      snapshots: new Map(),
    };
    this.guests.set(vmid, guest);
    return guest;
  }

  /** The node-local lock on a VM's file, which is not the `lock` key. */
  async withFileLock<T>(node: string, vmid: number, work: () => T | Promise<T>, share = 1): Promise<T> {
    const { clock, lockTimeoutMs } = this.settings;
    const key = `${node}/${vmid}`;
    const until = clock.now() + lockTimeoutMs * share;
    for (let held = this.fileLocks.get(key); held; held = this.fileLocks.get(key)) {
      if (clock.now() >= until) {
        throw new Failure(`can't lock file '/var/lock/qemu-server/lock-${vmid}.conf' - got timeout`);
      }
      await Promise.race([held, this.tasks.sleep(until - clock.now())]);
    }
    let release = (): void => {};
    this.fileLocks.set(key, new Promise((resolve) => (release = resolve)));
    try {
      return await work();
    } finally {
      this.fileLocks.delete(key);
      release();
    }
  }

  storage(id: string, node: string): Storage {
    const storage = this.storages[id];
    if (!storage) throw new Failure(`storage '${id}' does not exist`);
    if (storage.nodes?.includes(node) === false)
      throw new Failure(`storage '${id}' is not available on node '${node}'`);
    return storage;
  }

  isShared = (volid: string): boolean => this.storages[storageOf(volid)]?.shared ?? false;

  volume(volid: string, node: string): Volume | undefined {
    return this.volumes.find((volume) => volume.volid === volid && (volume.node ?? node) === node);
  }

  /** The lowest free `vm-N-disk-K` on a storage. A linked clone's name starts with that of its base. */
  freeName(storage: string, node: string, owner: number, base = ""): string {
    const taken = this.volumes.filter(
      (volume) => volume.owner === owner && storageOf(volume.volid) === storage && (volume.node ?? node) === node,
    );
    let index = 0;
    while (taken.some(({ volid }) => volid.endsWith(`-${owner}-disk-${index}`))) index++;
    return `${storage}:${base}vm-${owner}-disk-${index}`;
  }

  allocate(volid: string, node: string, owner: number, bytes: number, origin?: string): Volume {
    const storage = this.storage(storageOf(volid), node);
    if (!storage.content.includes("images"))
      throw new Failure(`storage '${storageOf(volid)}' does not support vm images`);
    if (this.volume(volid, node)) throw new Failure(`volume '${volid}' already exists`);
    if (bytes > (storage.sizeGiB ?? Infinity) * GIB) throw new Failure(`no space left on '${storageOf(volid)}'`);
    const volume = { volid, node: storage.shared ? null : node, owner, bytes, identity: randomUUID(), origin };
    this.volumes.push(volume);
    return volume;
  }

  /** Frees a volume, if it is the guest's own. */
  free(guest: Guest, volid: string): void {
    const volume = this.volume(volid, guest.node);
    if (volume?.owner === guest.vmid && !volume.isStuck)
      this.volumes = this.volumes.filter((other) => other !== volume);
  }

  digest({ config, pending, pendingDelete }: Guest): string {
    const parts = [Object.entries(config), Object.entries(pending), [...pendingDelete]].map((part) => part.sort());
    return createHash("sha1").update(JSON.stringify(parts)).digest("hex");
  }

  usage(guest: Guest): Record<string, string | number> {
    return {
      name: guest.config.name ?? `VM ${guest.vmid}`,
      status: guest.status === "stopped" ? "stopped" : "running",
      template: Number(guest.config.template ?? 0),
      maxcpu: cpusOf(guest.config),
      maxmem: memoryOf(guest.config) * 2 ** 20,
    };
  }

  /** What the status daemons send round. A dead node sends nothing, and its last word stands for five minutes. */
  publish(): void {
    const earlier = this.published;
    this.published = new Map();
    this.publishedAt = this.settings.clock.now();
    for (const guest of this.guests.values()) {
      const usage = this.node(guest.node).downSince === undefined ? this.usage(guest) : earlier.get(guest.vmid);
      if (usage) this.published.set(guest.vmid, usage);
    }
  }

  publishedUsage(guest: Guest): Record<string, string | number> {
    const now = this.settings.clock.now();
    if (now - this.publishedAt > this.settings.lagMs) this.publish();
    const expired = now - (this.node(guest.node).downSince ?? now) > STALE_AFTER_MS;
    return (!expired && this.published.get(guest.vmid)) || { status: "unknown" };
  }
}
