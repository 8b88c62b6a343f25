import { randomUUID } from "node:crypto";
import type { Call, Routes } from "./access.js";
import { forkLocked, materialise, needBridge } from "./config.js";
import type { Cluster, Guest } from "./state.js";
import {
  badParameters,
  type Config,
  Failure,
  fileOf,
  isCloudInit,
  isDriveKey,
  isPlainCdrom,
  isUnusedKey,
  normaliseNic,
  parseProperties,
  printDrive,
  storageOf,
} from "./syntax.js";
import { Killed, type Worker } from "./tasks.js";

export const volumeEntries = (config: Config): [string, string][] =>
  Object.entries(config).filter(([key, value]) => (isDriveKey(key) || isUnusedKey(key)) && value.includes(":"));

export function destroy(cluster: Cluster, guest: Guest): void {
  for (const [, drive] of [...volumeEntries(guest.config), ...volumeEntries(guest.pending)]) {
    cluster.free(guest, fileOf(drive));
  }
  cluster.free(guest, guest.config.vmstate ?? "");
  cluster.guests.delete(guest.vmid);
}

function needAllocate(call: Call, vmid: number): void {
  const { pool } = call.params;
  if (pool && !call.cluster.pools.has(pool)) throw new Failure(`pool '${pool}' does not exist`);
  if (!pool || !call.can(`/pool/${pool}`, "VM.Allocate")) call.need(`/vms/${vmid}`, "VM.Allocate");
}

async function create(call: Call): Promise<string> {
  const { cluster, node, vmid } = call;
  const { node: _node, vmid: _vmid, pool, start: _start, ...values } = call.params;
  needAllocate(call, vmid);
  cluster.needQuorum(node);
  const claim = (): Guest => {
    const other = cluster.guests.get(vmid);
    if (other)
      throw new Failure(`${other.type === "lxc" ? "CT" : "VM"} ${vmid} already exists on node '${other.node}'`);
    return cluster.claim(vmid, node, { lock: "create" });
  };
  const guest = await cluster.withFileLock(node, vmid, claim, 0.5).catch((error: Error) => {
    throw new Failure(`unable to create VM ${vmid} - ${error.message}`);
  });
  return cluster.tasks.fork(call, "qmcreate", vmid, async ({ stage }) => {
    const config: Config = { smbios1: `uuid=${randomUUID()}`, vmgenid: randomUUID() };
    try {
      const unborn = { ...guest, config: values.template ? { template: "1", name: values.name ?? "" } : {} } as Guest;
      for (const [key, value] of Object.entries(values)) config[key] = materialise(cluster, unborn, key, value);
      await stage("allocate");
    } catch (error) {
      if (!(error instanceof Killed)) destroy(cluster, { ...guest, config });
      throw error;
    }
    guest.config = config;
    await stage("pool");
    guest.pool = pool;
  });
}

function checkClone(call: Call): { source: Guest; full: boolean; target: string; disks: [string, string][] } {
  const { cluster, node, vmid, params } = call;
  const { storage, target = node, newid } = params;
  const moves = cluster.node(target).name !== node;
  if (storage) {
    cluster.storage(storage, node);
    if (moves && !cluster.storage(storage, target).shared) {
      throw new Failure(`can't clone to non-shared storage '${storage}'`);
    }
  }
  cluster.needQuorum(node);
  const source = cluster.loadUnlocked(node, vmid);
  const full = params.full ? params.full === "1" : source.config.template !== "1";
  const needless = ["storage", "format"].find((key) => params[key] && !full);
  if (needless) throw new Failure(`parameter '${needless}' not allowed for linked clones`);
  const drives = volumeEntries(source.config).filter(([key]) => isDriveKey(key));
  const disks = drives.filter(([, drive]) => !isPlainCdrom(drive)).sort();
  for (const [, drive] of disks) call.need(`/storage/${storage ?? storageOf(drive)}`, "Datastore.AllocateSpace");
  for (const [key, nic] of Object.entries(source.config)) if (/^net\d+$/.test(key)) needBridge(call, nic);
  if (moves && drives.some(([, drive]) => !cluster.isShared(drive))) {
    throw new Failure(`can't clone VM to node '${target}' (VM uses local storage)`);
  }
  const other = cluster.guests.get(Number(newid));
  if (other?.node === node && other.type === "qemu") {
    throw new Failure(`unable to create VM ${newid}: config file already exists`);
  }
  for (const [key, drive] of full ? [] : disks) {
    if (!isCloudInit(drive) && (cluster.storage(storageOf(drive), node).type === "lvm" || !drive.includes(":base-"))) {
      throw new Failure(`Linked clone feature is not supported for '${fileOf(drive)}' (${key})`);
    }
  }
  return { source, full, target, disks };
}

function inherit(source: Guest, { name, description }: Config): Config {
  const config: Config = { lock: "clone" };
  for (const [key, value] of Object.entries(source.config)) {
    if (/^(template|parent)$/.test(key) || isUnusedKey(key) || (isDriveKey(key) && !isPlainCdrom(value))) continue;
    config[key] = /^net\d+$/.test(key) ? normaliseNic(value, true) : value;
  }
  return {
    ...config,
    ...(description && { description: description.trimEnd() }),
    name: name ?? `Copy-of-VM-${source.config.name ?? source.vmid}`,
    smbios1: `uuid=${randomUUID()}`,
    vmgenid: randomUUID(),
  };
}

/** Stricter than Proxmox, which waits a while for the lock: here any overlap on one storage fails. */
async function withStorageLock(
  cluster: Cluster,
  storage: string,
  node: string,
  work: () => Promise<void>,
): Promise<void> {
  const { clones } = cluster;
  const { shared } = cluster.storage(storage, node);
  const key = shared ? storage : `${node}/${storage}`;
  if (clones.storagesInUse.has(key)) {
    clones.collisions++;
    throw new Failure(
      shared
        ? `cfs-lock 'storage-${storage}' error: got lock request timeout`
        : `can't lock file '/var/lock/pve-manager/pve-storage-${storage}' - got timeout`,
    );
  }
  clones.storagesInUse.add(key);
  clones.mostAtOnce = Math.max(clones.mostAtOnce, clones.storagesInUse.size);
  await work().finally(() => clones.storagesInUse.delete(key));
}

async function clone(call: Call, { stage }: Worker): Promise<void> {
  const { cluster, node, params } = call;
  const newid = Number(params.newid);
  const { source, full, target, disks } = checkClone(call);
  if (cluster.guests.has(newid)) {
    throw new Failure(
      `close (rename) atomic file '/etc/pve/nodes/${node}/qemu-server/${newid}.conf' failed: File exists`,
    );
  }
  const guest = cluster.claim(newid, node, { lock: "clone", description: "qmclone temporary file" });
  const config = inherit(source, params);
  try {
    for (const [key, drive] of disks) {
      const storage = params.storage ?? storageOf(drive);
      await withStorageLock(cluster, storage, node, () => stage("copy"));
      const linked = !full && cluster.storage(storage, node).type !== "lvmthin";
      const volid = isCloudInit(drive)
        ? `${storage}:vm-${newid}-cloudinit`
        : cluster.freeName(storage, node, newid, linked ? `${fileOf(drive).split(":")[1]}/` : "");
      const { bytes, data } = cluster.volume(fileOf(drive), node)!;
      cluster.allocate(volid, node, newid, bytes, source.config.name).data = data;
      config[key] = printDrive({ ...parseProperties(drive), file: volid });
      guest.config = config;
    }
    delete config.lock;
    guest.config = config;
    await stage("move");
    guest.node = target;
    await stage("pool");
    guest.pool = params.pool;
  } catch (error) {
    if (error instanceof Killed) throw error;
    destroy(cluster, guest);
    throw new Failure(`clone failed: ${(error as Error).message}`);
  }
}

function checkDestroy({ cluster, node, vmid, params }: Call): Guest {
  const guest = cluster.load(node, vmid);
  if (guest.config.protection === "1") throw new Failure(`can't remove VM ${vmid} - protection mode enabled`);
  if (guest.ha && params.purge !== "1") {
    throw new Failure(`unable to remove VM ${vmid} - used in HA resources and purge parameter not set.`);
  }
  if (guest.status !== "stopped") throw new Failure(`VM ${vmid} is running - destroy failed`);
  return guest;
}

function checkReassign({ cluster, node, vmid, params }: Call): {
  source: Guest;
  target: Guest;
  disk: string;
  slot: string;
} {
  const { disk = "", "target-disk": slot = disk } = params;
  const other = cluster.guests.get(Number(params["target-vmid"]));
  if (!other) throw new Failure(`could not find target VM ${params["target-vmid"]}`);
  if (other.node !== node) throw new Failure(`Both VMs need to be on the same node (${node} != ${other.node})`);
  const [source, target] = [cluster.loadUnlocked(node, vmid), cluster.loadUnlocked(node, other.vmid)];
  if (source.config.template || target.config.template) throw new Failure("Can't move disks from or to template VMs");
  for (const [guest, digest] of [[source, params.digest] as const, [target, params["target-digest"]] as const]) {
    if (digest && digest !== cluster.digest(guest)) {
      throw new Failure(`VM ${guest.vmid}: detected modified configuration - file changed by other user? Try again.`);
    }
  }
  if (!source.config[disk]) throw new Failure(`Disk '${disk}' for VM '${vmid}' does not exist`);
  if (cluster.storages[storageOf(source.config[disk]!)]?.type === "zfs")
    throw new Failure("Storage does not support moving of this disk to another VM");
  if (target.config[slot]) throw new Failure(`Target disk key '${slot}' is already in use for VM '${target.vmid}'`);
  if (source.status !== "stopped" && !isUnusedKey(disk)) {
    throw new Failure("Cannot move disk to another VM while the source VM is running - detach first");
  }
  return { source, target, disk, slot };
}

function reassign(call: Call): void {
  const { source, target, disk, slot } = checkReassign(call);
  const drive = parseProperties(source.config[disk]!);
  const volume = call.cluster.volume(drive.file!, source.node)!;
  const base = /:(.*\/)/.exec(volume.volid)?.[1];
  volume.volid = call.cluster.freeName(storageOf(volume.volid), source.node, target.vmid, base);
  volume.owner = target.vmid;
  delete source.config[disk];
  target.config[slot] = isUnusedKey(slot) ? volume.volid : printDrive({ ...drive, file: volume.volid });
}

export const lifecycleRoutes: Routes = {
  "POST /nodes/{node}/qemu": create,
  "POST /nodes/{node}/qemu/{vmid}/clone": (call) => {
    const { cluster, node, vmid } = call;
    const newid = Number(call.params.newid);
    call.need(`/vms/${vmid}`, "VM.Clone");
    needAllocate(call, newid);
    checkClone(call);
    return cluster.tasks.fork(call, "qmclone", vmid, (worker) =>
      cluster.withFileLock(node, newid, () => clone(call, worker), 0.1),
    );
  },
  "DELETE /nodes/{node}/qemu/{vmid}": (call) => {
    const { cluster, node, vmid } = call;
    call.need(`/vms/${vmid}`, "VM.Allocate");
    checkDestroy(call);
    return cluster.tasks.fork(call, "qmdestroy", vmid, ({ task, stage }) =>
      cluster.withFileLock(node, vmid, async () => {
        checkDestroy(call);
        const guest = cluster.loadUnlocked(node, vmid, "suspended");
        cluster.needWritable(guest);
        const base = cluster.volumes.find(({ volid }) => volid.includes(`:base-${vmid}-`) && volid.includes("/"));
        if (base) throw new Failure(`base volume '${base.volid.split("/")[0]}' is still in use by linked cloned`);
        destroy(cluster, guest);
        for (const { volid } of cluster.volumes.filter(({ owner, isStuck }) => owner === vmid && isStuck)) {
          task.log.push(`WARN: Could not remove disk '${volid}', check manually: image still has watchers`);
          task.warnings++;
        }
        cluster.claim(vmid, node, { lock: "destroyed" }).pool = guest.pool;
        await stage("forget");
        cluster.guests.delete(vmid);
      }),
    );
  },
  "POST /nodes/{node}/qemu/{vmid}/move_disk": (call) => {
    if (!call.params["target-vmid"]) throw badParameters({ "target-vmid": "the stand-in only reassigns disks" });
    for (const vmid of [call.vmid, call.params["target-vmid"]]) call.need(`/vms/${vmid}`, "VM.Config.Disk");
    checkReassign(call);
    return forkLocked(call, "qmmove", () => reassign(call));
  },
};
