import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type Server } from "node:https";
import type { AddressInfo, Socket } from "node:net";
import { type Clock, systemClock } from "../../../src/base/clock.js";
import { createAuthority } from "../certificates.js";
import { Access, type Acl } from "./access.js";
import { materialise } from "./config.js";
import { recover } from "./ha.js";
import { destroy, volumeEntries } from "./lifecycle.js";
import { relocate, start } from "./runtime.js";
import { type Front, handle, type Interceptor } from "./server.js";
import { addSnapshot, rollBack } from "./snapshots.js";
import { Cluster, type Guest, type Settings, type Snapshot, type Storage } from "./state.js";
import { type Config, cpusOf, fileOf, isBase, isCloudInit, memoryOf } from "./syntax.js";

export { hasOfficialSchema } from "./schema.js";
export type { Fault, SeenRequest } from "./server.js";
export { Failure } from "./syntax.js";
export { Killed } from "./tasks.js";

export interface StandInOptions {
  version?: Settings["version"];
  /** How many nodes, named `pve1` and so on. One is a standalone node. Default 3. */
  nodes?: number;
  cpus?: number;
  memoryMiB?: number;
  /** Beside `ceph` and `nfs` (shared), and `local` and `local-lvm`. */
  storages?: Record<string, Storage>;
  /** Default: `debian-12` (9000) and `debian-13` (9001), on `ceph` at `pve1`. */
  templates?: TemplateSpec[];
  nextId?: Settings["nextId"];
  clock?: Clock;
  taskMs?: number;
  lagMs?: number;
  lockTimeoutMs?: number;
  recoveryMs?: number;
  /** Added to each request. */
  latencyMs?: number;
  /** The names in each certificate. Default `localhost` and `127.0.0.1`. */
  certificateNames?: string[];
  /** The address to listen on. Default `127.0.0.1`. */
  address?: string;
}

export interface TemplateSpec {
  vmid: number;
  name: string;
  node?: string;
  storage?: string;
  /** `null` leaves a key out. */
  config?: Record<string, string | null>;
}

export interface GuestSpec extends TemplateSpec {
  running?: boolean;
  type?: Guest["type"];
}

export type StandIn = Awaited<ReturnType<typeof startProxmox>>;

const STORAGES: Record<string, Storage> = {
  ceph: { type: "rbd", shared: true, content: "images" },
  nfs: { type: "nfs", shared: true, content: "images,iso,snippets" },
  local: { type: "dir", shared: false, content: "iso,snippets,import" },
  "local-lvm": { type: "lvmthin", shared: false, content: "images,rootdir" },
};

const TEMPLATES = [
  { vmid: 9000, name: "debian-12" },
  { vmid: 9001, name: "debian-13" },
];

function addGuest(cluster: Cluster, spec: GuestSpec): Guest {
  const { vmid, name, node = "pve1", storage = "ceph", running = true, type = "qemu" } = spec;
  if (cluster.guests.has(vmid)) throw new Error(`VM ${vmid} already exists`);
  const guest = cluster.claim(vmid, node, {}, type);
  const config = {
    ...{ name, cores: "1", memory: "1024", agent: "1", ostype: "l26", scsihw: "virtio-scsi-single" },
    ...{ boot: "order=scsi0", scsi0: `${storage}:3,discard=on`, net0: "virtio,bridge=vmbr0" },
    ...{ smbios1: `uuid=${randomUUID()}`, ...spec.config },
  };
  for (const [key, value] of Object.entries<string | null>(config)) {
    if (value !== null) guest.config[key] = materialise(cluster, guest, key, value);
  }
  if (running) start(cluster, guest);
  return guest;
}

function addTemplate(cluster: Cluster, spec: TemplateSpec): Guest {
  const config = { ide2: `${spec.storage ?? "ceph"}:cloudinit`, ...spec.config };
  const guest = addGuest(cluster, { ...spec, config, running: false });
  for (const [key, drive] of volumeEntries(guest.config)) {
    const volume = cluster.volume(fileOf(drive), guest.node);
    if (!volume || isCloudInit(drive)) continue;
    volume.volid = volume.volid.replace(":vm-", ":base-");
    guest.config[key] = drive.replace(":vm-", ":base-");
  }
  guest.config.template = "1";
  return guest;
}

function truthOf(cluster: Cluster, guest: Guest) {
  const { vmid, node, status, boots, config } = guest;
  const volumes = volumeEntries(config).map(([key, drive]) => [key, cluster.volume(fileOf(drive), node)] as const);
  return {
    ...{ vmid, node, status, boots, name: config.name, cpus: cpusOf(config), memoryMiB: memoryOf(config) },
    config: { ...config } as Config,
    volumes: Object.fromEntries(volumes.map(([key, volume]) => [key, volume && { ...volume }])),
  };
}

/** Starts a stand-in for a Proxmox VE cluster, with one HTTPS endpoint for each node. */
export async function startProxmox(options: StandInOptions = {}) {
  const { version = "9", nodes: count = 3, cpus = 32, memoryMiB = 131_072, clock = systemClock, nextId } = options;
  const { taskMs = 1, lagMs = 10_000, lockTimeoutMs = 2000, latencyMs = 0, address = "127.0.0.1" } = options;
  const nodes = Array.from({ length: count }, (_, index) => ({ name: `pve${index + 1}`, cpus, memoryMiB }));
  const settings = {
    version,
    clock,
    taskMs,
    lagMs,
    lockTimeoutMs,
    nextId,
    recoveryMs: options.recoveryMs ?? 100,
    standalone: count === 1,
  };
  const cluster = new Cluster(settings, nodes, { ...STORAGES, ...options.storages });
  for (const template of options.templates ?? TEMPLATES) addTemplate(cluster, template);
  cluster.publish();

  const access = new Access(cluster);
  const front: Front = { cluster, access, requests: [], violations: [], interceptors: new Set(), latencyMs };
  const authority = createAuthority("Proxmox stand-in CA");
  const stats = { connections: 0 };

  const listeners = await Promise.all(
    nodes.map(async ({ name }) => {
      const certificate = authority.issue(options.certificateNames);
      const sockets = new Set<Socket>();
      const server: Server = createServer(certificate, (request, response) => handle(front, name, request, response));
      const listener = { name, server, sockets, fingerprint: certificate.fingerprint, up: true };
      server.keepAliveTimeout = 5000;
      // The port stays bound while the endpoint is down, so that nothing else can take it.
      server.on("connection", (socket: Socket) => {
        stats.connections++;
        sockets.add(socket.once("close", () => sockets.delete(socket)));
        if (!listener.up) socket.destroy();
      });
      await once(server.listen(0, address), "listening");
      return listener;
    }),
  );
  const endpoints = listeners.map(({ server }) => `https://${address}:${(server.address() as AddressInfo).port}`);

  function addToken(id: string, acl: Acl = { "/": ["*"] }): string {
    const secret = randomUUID();
    access.tokens.set(id, { secret, acl });
    return `${id}=${secret}`;
  }

  function setEndpointUp(node: string, up: boolean): void {
    const listener = listeners.find(({ name }) => name === node)!;
    listener.up = up;
    if (!up) for (const socket of listener.sockets) socket.destroy();
  }

  function guest(which: number | string): Guest {
    const all = [...cluster.guests.values()];
    const found = all.find(({ vmid, config }) => String(vmid) === String(which) || config.name === which);
    if (!found) throw new Error(`The stand-in has no guest ${which}.`);
    return found;
  }

  const subscribe = <T>(set: Set<T>, member: T): (() => void) => {
    set.add(member);
    return () => void set.delete(member);
  };

  return {
    /** What `proxmox()` needs to reach it. */
    options: { endpoints, token: addToken("drover@pve!lab"), ca: authority.ca },
    fingerprints: listeners.map(({ fingerprint }) => fingerprint),
    cluster,
    access,
    stats,
    requests: front.requests,
    violations: front.violations,
    addToken,
    setEndpointUp,
    /** The live record of a guest, by VMID or name. Change it to act behind the client's back. */
    guest,
    /** A copy of every guest but the templates that clones are made from, with its volumes by slot. */
    truth: () =>
      [...cluster.guests.values()]
        .filter(({ config }) => !config.template || !volumeEntries(config).some(([, drive]) => isBase(fileOf(drive))))
        .map((each) => truthOf(cluster, each))
        .sort((a, b) => a.vmid - b.vmid),
    /** Volumes that no guest's configuration names. */
    orphans: () =>
      cluster.volumes.filter(({ volid, owner }) => {
        const { config, pending } = cluster.guests.get(owner) ?? {};
        return !volumeEntries({ ...config, ...pending }).some(([, drive]) => fileOf(drive) === volid);
      }),
    addGuest: (spec: GuestSpec) => addGuest(cluster, spec),
    addTemplate: (spec: TemplateSpec) => addTemplate(cluster, spec),
    move: (which: number | string, node: string) => relocate(cluster, guest(which), node),
    destroy: (which: number | string) => destroy(cluster, guest(which)),
    setNodeUp(node: string, up: boolean): void {
      cluster.publish();
      cluster.node(node).downSince = up ? undefined : clock.now();
      setEndpointUp(node, up);
      if (!up) recover(cluster, node);
    },
    snapshot: (which: number | string, name: string, more?: Partial<Snapshot>) =>
      addSnapshot(cluster, guest(which), name, more),
    rollBack: (which: number | string, name: string) => rollBack(cluster, guest(which), name),
    hibernate(which: number | string): void {
      const { vmid, node, config } = Object.assign(guest(which), { status: "stopped" });
      const { volid } = cluster.allocate(`ceph:vm-${vmid}-state-suspend`, node, vmid, memoryOf(config) * 2 ** 20);
      Object.assign(config, { lock: "suspended", vmstate: volid });
    },
    intercept: (interceptor: Interceptor) => subscribe(front.interceptors, interceptor),
    /** Calls `watcher` after each write and each stage of a task. */
    watch: (watcher: () => void) => subscribe(cluster.watchers, watcher),
    /** Resolves once no task runs. */
    idle: () => cluster.tasks.idle(),
    async stop(): Promise<void> {
      cluster.tasks.stop();
      for (const { name } of listeners) setEndpointUp(name, false);
      await Promise.all(listeners.map(({ server }) => new Promise((resolve) => server.close(resolve))));
    },
  };
}
