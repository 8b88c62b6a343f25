import { createHash } from "node:crypto";
import type { Call, Routes } from "./access.js";
import { applyPending, forgetHibernation, forkLocked } from "./config.js";
import { volumeEntries } from "./lifecycle.js";
import { snapshotsOf } from "./snapshots.js";
import type { Cluster, Guest } from "./state.js";
import {
  badParameters,
  cpusOf,
  Failure,
  fileOf,
  isBase,
  isCloudInit,
  isPlainCdrom,
  isUnusedKey,
  parseProperties,
  storageOf,
} from "./syntax.js";
import { Killed, type Worker } from "./tasks.js";

export const nicsOf = ({ config }: Guest): [string, string][] =>
  Object.entries(config).filter(([key]) => /^net\d+$/.test(key));

export function start(cluster: Cluster, guest: Guest, log: string[] = []): void {
  if (guest.config.template === "1") throw new Failure("you can't start a vm if it's a template");
  if (guest.status !== "stopped") throw new Failure(`VM ${guest.vmid} already running`);
  applyPending(cluster, guest);
  const { cpus } = cluster.node(guest.node);
  if (cpusOf({ sockets: "1", cores: "1", ...guest.config, vcpus: "" }) > cpus)
    throw new Failure(`MAX ${cpus} vcpus allowed per VM on this node`);
  const failInQemu = (reason: string): never => {
    log.push(reason);
    throw new Failure("start failed: QEMU exited with code 1");
  };
  for (const [, nic] of nicsOf(guest)) {
    const { bridge = "" } = parseProperties(nic);
    if (!cluster.bridgesOn(guest.node).includes(bridge)) failInQemu(`bridge '${bridge}' does not exist`);
  }
  for (const [, drive] of volumeEntries(guest.config)) {
    if (isBase(fileOf(drive))) failInQemu(`kvm: Could not open '${fileOf(drive)}': Operation not permitted`);
    if (isPlainCdrom(drive) || cluster.volume(fileOf(drive), guest.node)) continue;
    throw new Failure(`volume '${fileOf(drive)}' does not exist`);
  }
  const hashed = guest.config.cicustom?.includes("user=") ? /^ipconfig/ : /^(name|ciuser|sshkeys|ipconfig\d+)$/;
  const seed = Object.entries(guest.config).filter(([key]) => hashed.test(key));
  guest.instanceId = createHash("sha1").update(JSON.stringify(seed.sort())).digest("hex");
  guest.status = "running";
  guest.machine = guest.config.machine?.match(/^pc-\w+-[\d.]+/)?.[0] ?? cluster.machinesOn(guest.node).at(-1);
  if (guest.config.lock !== "suspended") guest.boots++;
  else forgetHibernation(cluster, guest);
}

/** Puts a guest and its local volumes on another node. */
export function relocate(cluster: Cluster, guest: Guest, target: string): void {
  for (const [, drive] of volumeEntries(guest.config)) {
    const volume = cluster.volume(fileOf(drive), guest.node);
    if (volume?.node) volume.node = target;
  }
  guest.node = target;
}

export function permitted(call: Call, privilege: string): Guest {
  call.need(`/vms/${call.vmid}`, privilege);
  return call.cluster.load(call.node, call.vmid);
}

/** The task of an HA member ends once the request is queued. */
function askManager(call: Call, guest: Guest, type: string, state: string, act: () => void): string {
  const { tasks } = call.cluster;
  const ha = guest.ha!;
  return tasks.fork(call, type, guest.vmid, () => {
    if (ha.ignores) return;
    if (type !== "hamigrate") ha.requested = type === "hastart" ? "started" : "stopped";
    tasks.background(async () => {
      await tasks.sleep(ha.delayMs / 2);
      ha.state = state;
      await tasks.sleep(ha.delayMs / 2);
      act();
      ha.state = guest.status === "stopped" ? "stopped" : "started";
      call.cluster.changed();
    });
  });
}

function stop(call: Call, type: "qmstop" | "qmshutdown"): string {
  const guest = permitted(call, "VM.PowerMgmt");
  const forced = type === "qmstop" || call.params.forceStop === "1";
  const halt = (): void => {
    guest.status = "stopped";
    applyPending(call.cluster, guest);
  };
  if (guest.status === "paused" && !forced) throw new Failure("VM is paused - cannot shutdown");
  if (guest.ha) return askManager(call, guest, "hastop", "request_stop", halt);
  return forkLocked(call, type, () => {
    call.cluster.loadUnlocked(call.node, call.vmid);
    const obeys = guest.status === "stopped" || (guest.status === "running" && !guest.ignoresShutdown);
    if (!obeys && !forced) throw new Failure("VM quit/powerdown failed - got timeout");
    halt();
  });
}

const localDrives = (cluster: Cluster, guest: Guest): [string, string][] =>
  volumeEntries(guest.config).filter(([, drive]) => !cluster.isShared(drive));

function devices({ config }: Guest, mapped: boolean): string[] {
  return Object.keys(config).filter(
    (key) => /^(hostpci|usb)\d+$/.test(key) && config[key]!.includes("mapping=") === mapped,
  );
}

function missingStorages(cluster: Cluster, guest: Guest, node: string): string[] {
  const used = new Set(volumeEntries(guest.config).map(([, drive]) => storageOf(drive)));
  return [...used].filter((id) => cluster.storages[id]?.nodes?.includes(node) === false);
}

function obstacle({ cluster, params }: Call, guest: Guest): string | undefined {
  const live = guest.status !== "stopped";
  if (cluster.node(params.target!).downSince !== undefined)
    return "Can't connect to destination address using public key";
  if (devices(guest, false).length > 0) return `can't migrate VM which uses local devices: ${devices(guest, false)}`;
  if (live && devices(guest, true).length > 0) return "can't migrate running VM which uses mapped devices";
  for (const [, drive] of localDrives(cluster, guest)) {
    const refusal = `can't migrate local disk '${fileOf(drive)}'`;
    if (isPlainCdrom(drive)) return `${refusal}: local cdrom image`;
    if (/:base-.*\//.test(fileOf(drive))) return `${refusal}: it is a linked clone`;
    if (snapshotsOf(guest, fileOf(drive)).length > 0) {
      if (live && guest.replicatedTo !== params.target)
        return `${refusal}: online storage migration not possible if non-replicated snapshot exists`;
      if (cluster.storages[storageOf(drive)]?.type !== "zfspool") return `${refusal}: non-migratable snapshot exists`;
    }
    if (live && !isCloudInit(drive) && params["with-local-disks"] !== "1") {
      return `${refusal}: can't live migrate attached local disks without with-local-disks option`;
    }
  }
  return undefined;
}

async function migrate(call: Call, { task, stage }: Worker): Promise<void> {
  const { cluster, node, vmid } = call;
  const guest = await cluster.withFileLock(node, vmid, () => cluster.loadUnlocked(node, vmid));
  guest.config.lock = "migrate";
  try {
    const reason = obstacle(call, guest);
    for (let step = 0; step < 60; step++) task.log.push(`migration active, step ${step}`);
    if (reason) throw new Failure(reason);
    await stage("transfer");
    relocate(cluster, guest, call.params.target!);
    await stage("clean up");
    delete guest.config.lock;
  } catch (error) {
    if (error instanceof Killed) throw error;
    delete guest.config.lock;
    task.log.push(`ERROR: ${(error as Error).message}`);
    throw new Failure(guest.node === node ? "migration aborted" : "migration problems");
  }
}

export function liveStatus(cluster: Cluster, guest: Guest, full: boolean): Record<string, unknown> {
  const { maxcpu, template, ...usage } = cluster.usage(guest);
  const { vmid, config, status } = guest;
  const machine = status === "stopped" ? undefined : `${guest.machine}+pve0`;
  const rest = { lock: config.lock, tags: config.tags, template: template || undefined };
  return { ...usage, ...rest, vmid, cpus: maxcpu, ...(full && { qmpstatus: status, "running-machine": machine }) };
}

export const runtimeRoutes: Routes = {
  "GET /nodes/{node}/qemu/{vmid}/status/current": (call) => {
    const guest = permitted(call, "VM.Audit");
    const ha = guest.ha ? { managed: 1, state: guest.ha.state ?? "started" } : { managed: 0 };
    return { ...liveStatus(call.cluster, guest, true), ha };
  },
  "POST /nodes/{node}/qemu/{vmid}/status/start": (call) => {
    const { cluster, node, vmid } = call;
    const guest = permitted(call, "VM.PowerMgmt");
    cluster.needQuorum(node);
    if (guest.ha)
      return askManager(call, guest, "hastart", "started", () => guest.status === "stopped" && start(cluster, guest));
    return forkLocked(call, "qmstart", ({ log }) => start(cluster, cluster.loadUnlocked(node, vmid, "suspended"), log));
  },
  "POST /nodes/{node}/qemu/{vmid}/status/stop": (call) => stop(call, "qmstop"),
  "POST /nodes/{node}/qemu/{vmid}/status/shutdown": (call) => stop(call, "qmshutdown"),
  "POST /nodes/{node}/qemu/{vmid}/status/resume": (call) => {
    const guest = permitted(call, "VM.PowerMgmt");
    return forkLocked(call, "qmresume", () => {
      if (guest.status === "stopped") throw new Failure(`VM ${guest.vmid} not running`);
      guest.status = "running";
    });
  },
  "GET /cluster/replication": ({ cluster }) =>
    [...cluster.guests.values()].flatMap(({ vmid, replicatedTo }) =>
      replicatedTo ? [{ id: `${vmid}-0`, guest: vmid, type: "local", target: replicatedTo }] : [],
    ),
  "GET /nodes/{node}/qemu/{vmid}/migrate": (call) => {
    const { cluster, node, vmid } = call;
    permitted(call, "VM.Migrate");
    cluster.needQuorum(node);
    const guest = cluster.loadUnlocked(node, vmid);
    const others = cluster.nodes.filter(({ name }) => name !== node);
    const missing = others.map(({ name }) => [name, missingStorages(cluster, guest, name)] as const);
    return {
      running: Number(guest.status !== "stopped"),
      allowed_nodes: missing.filter(([, ids]) => ids.length === 0).map(([name]) => name),
      // Perl leaves an empty entry behind for each node that is allowed.
      not_allowed_nodes: Object.fromEntries(
        missing.map(([name, ids]) => [name, ids[0] ? { unavailable_storages: ids } : {}]),
      ),
      local_disks: localDrives(cluster, guest).map(([key, drive]) => ({
        volid: fileOf(drive),
        cdrom: Number(drive.includes("media=cdrom")),
        ...(snapshotsOf(guest, fileOf(drive)).length > 0 && {
          referenced_in_snapshot: Object.fromEntries(snapshotsOf(guest, fileOf(drive)).map((name) => [name, 1])),
        }),
        is_unused: Number(isUnusedKey(key)),
      })),
      local_resources: devices(guest, false),
      "mapped-resources": devices(guest, true),
    };
  },
  "POST /nodes/{node}/qemu/{vmid}/migrate": (call) => {
    const { cluster, node, vmid, params } = call;
    const target = params.target ?? "";
    permitted(call, "VM.Migrate");
    if (target === node) throw badParameters({ target: "target is local node." });
    cluster.needQuorum(node);
    cluster.node(target);
    const guest = cluster.loadUnlocked(node, vmid);
    if (guest.status !== "stopped" && params.online !== "1")
      throw new Failure("can't migrate running VM without --online");
    for (const id of missingStorages(cluster, guest, target)) cluster.storage(id, target);
    if (guest.ha) return askManager(call, guest, "hamigrate", "migrate", () => relocate(cluster, guest, target));
    return cluster.tasks.fork(call, "qmigrate", vmid, (worker) => migrate(call, worker));
  },
};
