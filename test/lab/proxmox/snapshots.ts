import { randomUUID } from "node:crypto";
import type { Call, Routes } from "./access.js";
import { agentAnswers } from "./agent.js";
import { addUnused, forkLocked } from "./config.js";
import { permitted, start } from "./runtime.js";
import type { Cluster, Guest, Snapshot } from "./state.js";
import { badParameters, type Config, Failure, fileOf, isDriveKey, isUnusedKey, storageOf } from "./syntax.js";
import { Killed, type Worker } from "./tasks.js";

const isOutsideSnapshots = (key: string): boolean => key === "description" || isUnusedKey(key);

const pick = (config: Config, holds: (key: string) => boolean): Config =>
  Object.fromEntries(Object.entries(config).filter(([key]) => holds(key)));

const disksOf = (config: Config): string[] =>
  Object.values(pick(config, isDriveKey))
    .filter((drive) => !drive.includes("media=cdrom"))
    .map((drive) => fileOf(drive));

/** The names of the snapshots that hold a volume. */
export const snapshotsOf = ({ snapshots }: Guest, volid: string): string[] =>
  [...snapshots].filter(([, { config }]) => disksOf(config).includes(volid)).map(([name]) => name);

const canSnapshot = (cluster: Cluster, { config, node }: Guest): boolean =>
  disksOf(config).every((volid) => !volid.startsWith("/") && cluster.storage(storageOf(volid), node).type !== "lvm");

export function addSnapshot(cluster: Cluster, guest: Guest, name: string, more: Partial<Snapshot> = {}): Snapshot {
  const config = pick(guest.config, (key) => !isOutsideSnapshots(key) && key !== "lock");
  const volumes = disksOf(config).map((volid) => ({ ...cluster.volume(volid, guest.node)! }));
  const snapshot = {
    config,
    volumes,
    description: "",
    snaptime: Math.floor(cluster.settings.clock.now() / 1000),
    ...more,
  };
  guest.snapshots.set(name, snapshot);
  if (!snapshot.snapstate) guest.config.parent = name;
  return snapshot;
}

function named(guest: Guest, name = ""): Snapshot {
  const snapshot = guest.snapshots.get(name);
  if (!snapshot) throw new Failure(`snapshot '${name}' does not exist`);
  return snapshot;
}

export function rollBack(cluster: Cluster, guest: Guest, name: string): void {
  const snapshot = named(guest, name);
  const held = disksOf(snapshot.config);
  for (const volid of held) {
    if (cluster.storages[storageOf(volid)]?.type === "zfspool" && snapshotsOf(guest, volid).at(-1) !== name) {
      throw new Failure(`can't rollback, '${name}' is not most recent snapshot on '${volid}'`);
    }
  }
  for (const { volid, bytes, data } of snapshot.volumes)
    Object.assign(cluster.volume(volid, guest.node)!, { bytes, data });
  for (const volid of disksOf(guest.config)) if (!held.includes(volid)) addUnused(guest, volid);
  const kept = pick(guest.config, (key) => isOutsideSnapshots(key) && !held.includes(guest.config[key]!));
  const config = {
    ...kept,
    ...snapshot.config,
    parent: name,
    ...(snapshot.config.vmgenid && { vmgenid: randomUUID() }),
  };
  Object.assign(guest, { config, pending: {}, pendingDelete: new Map(), status: "stopped" });
  if (snapshot.vmstate) start(cluster, guest);
}

async function take({ cluster, node, vmid, params }: Call, { task, stage }: Worker): Promise<void> {
  const { snapname = "", description = "" } = params;
  const guest = cluster.loadUnlocked(node, vmid);
  if (guest.snapshots.has(snapname)) throw new Failure(`snapshot name '${snapname}' already used`);
  if (!canSnapshot(cluster, guest)) throw new Failure("snapshot feature is not available");
  const snapshot = addSnapshot(cluster, guest, snapname, { description, snapstate: "prepare" });
  guest.config.lock = "snapshot";
  // A freeze that fails is only a line in the log.
  if (agentAnswers(guest) && guest.refusesFreeze) task.log.push("unable to freeze guest fs - failed to freeze /srv");
  else guest.frozen = agentAnswers(guest);
  try {
    await stage("snapshot");
    delete snapshot.snapstate;
    guest.config.parent = snapname;
  } catch (error) {
    if (error instanceof Killed) throw error;
    guest.snapshots.delete(snapname);
    Object.assign(guest, { frozen: false, config: pick(guest.config, (key) => key !== "lock") });
    throw error;
  }
  guest.frozen = false;
  delete guest.config.lock;
}

function remove(guest: Guest, name = ""): void {
  const { parent } = named(guest, name).config;
  guest.snapshots.delete(name);
  for (const { config } of [guest, ...guest.snapshots.values()].filter((each) => each.config.parent === name)) {
    if (parent) config.parent = parent;
    else delete config.parent;
  }
}

export const snapshotRoutes: Routes = {
  "GET /nodes/{node}/qemu/{vmid}/feature": (call) => ({
    hasFeature: Number(canSnapshot(call.cluster, permitted(call, "VM.Audit"))),
  }),
  "GET /nodes/{node}/qemu/{vmid}/snapshot": (call) => {
    const guest = permitted(call, "VM.Audit");
    const rows = [...guest.snapshots].map(([name, { config, description, snaptime, snapstate, vmstate }]) => ({
      ...{ name, description, snaptime, snapstate },
      ...{ parent: config.parent, vmstate: Number(vmstate ?? 0) },
    }));
    // Perl lists a hash in no order.
    return [...rows.reverse(), { name: "current", description: "You are here!", parent: guest.config.parent }];
  },
  "POST /nodes/{node}/qemu/{vmid}/snapshot": (call) => {
    permitted(call, "VM.Snapshot");
    const { snapname = "" } = call.params;
    if (!/^[a-z][a-z0-9_-]{1,39}$/i.test(snapname)) throw badParameters({ snapname: "invalid configuration ID" });
    if (/^(current|pending)$/.test(snapname))
      throw new Failure(`unable to use snapshot name '${snapname}' (reserved name)`);
    return call.cluster.tasks.fork(call, "qmsnapshot", call.vmid, (worker) => take(call, worker));
  },
  "GET /nodes/{node}/qemu/{vmid}/snapshot/{snapname}/config": (call) => {
    const { config, description, snaptime } = named(permitted(call, "VM.Audit"), call.params.snapname);
    return { ...config, description, snaptime };
  },
  "PUT /nodes/{node}/qemu/{vmid}/snapshot/{snapname}/config": (call) => {
    permitted(call, "VM.Snapshot");
    named(call.cluster.loadUnlocked(call.node, call.vmid), call.params.snapname).description = call.params.description!;
  },
  "POST /nodes/{node}/qemu/{vmid}/snapshot/{snapname}/rollback": (call) => {
    const { cluster, node, vmid, params } = call;
    permitted(call, "VM.Snapshot");
    return forkLocked(call, "qmrollback", () => rollBack(cluster, cluster.loadUnlocked(node, vmid), params.snapname!));
  },
  "DELETE /nodes/{node}/qemu/{vmid}/snapshot/{snapname}": (call) => {
    const { cluster, node, vmid, params } = call;
    permitted(call, "VM.Snapshot");
    return forkLocked(call, "qmdelsnapshot", () => remove(cluster.loadUnlocked(node, vmid), params.snapname));
  },
};
