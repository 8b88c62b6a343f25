import type { Call, Routes } from "./access.js";
import { liveStatus } from "./runtime.js";
import { badParameters, Failure, GIB, splitList, storageOf } from "./syntax.js";
import type { Task } from "./tasks.js";

function guestRows({ cluster, can }: Call): unknown[] {
  return [...cluster.guests.values()]
    .filter(({ vmid }) => can(`/vms/${vmid}`, "VM.Audit"))
    .map((guest) => ({
      ...cluster.publishedUsage(guest),
      id: `${guest.type}/${guest.vmid}`,
      type: guest.type,
      vmid: guest.vmid,
      node: guest.node,
      tags: guest.config.tags,
      lock: guest.config.lock,
      pool: can(`/pool/${guest.pool}`, "Pool.Audit") ? guest.pool : undefined,
      hastate: guest.ha && (guest.ha.state ?? "started"),
    }));
}

function nodeRows({ cluster, can }: Call): unknown[] {
  return cluster.nodes.map(({ name, cpus, memoryMiB, downSince }) => ({
    id: `node/${name}`,
    type: "node",
    node: name,
    status: downSince === undefined ? "online" : "offline",
    ...(can(`/nodes/${name}`, "Sys.Audit") && { maxcpu: cpus, maxmem: memoryMiB * 2 ** 20 }),
  }));
}

function storageRows({ cluster, can }: Call): unknown[] {
  return cluster.nodes.flatMap(({ name: node, downSince }) =>
    Object.entries(cluster.storages)
      .filter(([id, { nodes }]) => nodes?.includes(node) !== false && can(`/storage/${id}`, "Datastore.Audit"))
      .map(([id, { type, shared, content, sizeGiB = 65_536 }]) => ({
        id: `storage/${node}/${id}`,
        type: "storage",
        storage: id,
        node,
        status: downSince === undefined ? "available" : "unknown",
        plugintype: type,
        shared: Number(shared),
        content,
        maxdisk: sizeGiB * GIB,
        disk: cluster.volumes
          .filter((volume) => storageOf(volume.volid) === id && (volume.node ?? node) === node)
          .reduce((sum, { bytes }) => sum + bytes, 0),
      })),
  );
}

function taskOf({ cluster, node, params, user, need }: Call): Task {
  const task = cluster.tasks.all.get(params.upid ?? "");
  if (task?.node !== node) throw badParameters({ upid: "no such task" });
  if (task.user !== user) need(`/nodes/${node}`, "Sys.Audit");
  return task;
}

export const listingRoutes: Routes = {
  "GET /version": ({ cluster }) => {
    const release = cluster.settings.version === "9" ? "9.1" : "8.4";
    return { release, version: `${release}.1`, repoid: "0123abcd" };
  },
  "GET /cluster/status": ({ cluster, node: local, need }) => {
    need("/", "Sys.Audit");
    const side = Boolean(cluster.node(local).inquorate);
    const rows = cluster.nodes.map(({ name, downSince, inquorate = false }) => ({
      id: `node/${name}`,
      type: "node",
      name,
      online: Number(downSince === undefined && inquorate === side),
      local: Number(name === local),
    }));
    const quorate = Number(cluster.hasQuorum(local));
    return cluster.settings.standalone ? rows : [{ id: "cluster", type: "cluster", name: "lab", quorate }, ...rows];
  },
  "GET /cluster/resources": (call) => {
    const rows = { vm: guestRows, node: nodeRows, storage: storageRows };
    return Object.entries(rows).flatMap(([type, list]) => ((call.params.type ?? type) === type ? list(call) : []));
  },
  "GET /cluster/options": ({ cluster }) => ({ keyboard: "en-us", "next-id": cluster.settings.nextId }),
  "GET /cluster/nextid": ({ cluster, params: { vmid } }) => {
    if (vmid && cluster.guests.has(Number(vmid))) throw badParameters({ vmid: `VM ${vmid} already exists` });
    if (vmid) return vmid;
    const { lower = 100, upper = 1_000_000 } = cluster.settings.nextId ?? {};
    for (let id = lower; id < upper; id++) if (!cluster.guests.has(id)) return String(id);
    throw new Failure(`unable to get any free VMID in range [${lower}, ${upper}]`);
  },
  "GET /pools": ({ cluster, can }) =>
    [...cluster.pools].filter((poolid) => can(`/pool/${poolid}`, "Pool.Audit")).map((poolid) => ({ poolid })),
  "PUT /pools": ({ cluster, params, need }) => {
    const { poolid = "" } = params;
    need(`/pool/${poolid}`, "Pool.Allocate");
    if (!cluster.pools.has(poolid)) throw new Failure(`update pools failed: pool '${poolid}' does not exist`);
    for (const vmid of splitList(params.vms)) {
      const guest = cluster.guests.get(Number(vmid));
      if (!guest) throw new Failure(`update pools failed: no such VMID '${vmid}'`);
      if (guest.pool === poolid) throw new Failure(`update pools failed: VM ${vmid} is already a pool member`);
      if (guest.pool && params["allow-move"] !== "1") {
        throw new Failure(`update pools failed: VM ${vmid} belongs already to pool '${guest.pool}'`);
      }
      guest.pool = poolid;
    }
  },
  "GET /nodes/{node}/qemu": ({ cluster, node, params, can }) =>
    [...cluster.guests.values()]
      .filter((guest) => guest.node === node && guest.type === "qemu" && can(`/vms/${guest.vmid}`, "VM.Audit"))
      .map((guest) => liveStatus(cluster, guest, params.full === "1")),
  "GET /nodes/{node}/network": ({ cluster, node, can }) =>
    cluster
      .bridgesOn(node)
      .filter((iface) => can(`/sdn/zones/localnetwork/${iface}`, "SDN.Use"))
      .map((iface) => ({ iface, type: "bridge" })),
  "GET /nodes/{node}/capabilities/qemu/machines": ({ cluster, node }) => cluster.machinesOn(node).map((id) => ({ id })),
  "GET /nodes/{node}/status": ({ cluster, node, need }) => {
    need(`/nodes/${node}`, "Sys.Audit");
    return { cpuinfo: cluster.node(node).cpu ?? { model: "Example CPU", flags: "fpu sse2" } };
  },
  "GET /nodes/{node}/tasks": ({ cluster, node, params, user, can }) => {
    const { source = "archive", vmid, typefilter, limit = 50 } = params;
    return [...cluster.tasks.all.values()]
      .filter((task) => task.node === node && (task.user === user || can(`/nodes/${node}`, "Sys.Audit")))
      .filter((task) => source === "all" || (source === "active") === (task.exitstatus === undefined))
      .filter((task) => (vmid ?? task.id) === task.id && (typefilter ?? task.type) === task.type)
      .reverse()
      .slice(0, Number(limit))
      .map(({ log: _log, warnings: _warnings, exitstatus, ...task }) => ({ ...task, status: exitstatus ?? "RUNNING" }));
  },
  "GET /nodes/{node}/tasks/{upid}/status": (call) => {
    const { log: _log, warnings: _warnings, ...task } = taskOf(call);
    return { ...task, status: task.exitstatus === undefined ? "running" : "stopped" };
  },
  "GET /nodes/{node}/tasks/{upid}/log": (call) => {
    const [start, limit] = [Number(call.params.start ?? 0), Number(call.params.limit ?? 50)];
    const rows = taskOf(call).log.map((t, index) => ({ n: index + 1, t }));
    return rows.slice(start, limit === 0 ? undefined : start + limit);
  },
};
