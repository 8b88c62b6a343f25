import { allocationResource as resource, UNKNOWN } from "drover/resource";
import { expect, it, onTestFinished } from "vitest";
import { startProxmox } from "../../lab/proxmox/index.js";
import { createWorld } from "./world.js";

async function created() {
  const world = createWorld();
  await world.registry.allocate("vmid", "other");
  const inputs = { cluster: world.cluster, pool: "vmid", key: "db" };
  return { ...world, inputs, state: await resource.create(inputs, world.context) };
}

it("gives parallel resources distinct values", async () => {
  const { cluster, context } = createWorld();
  const creates = Array.from({ length: 10 }, (_, n) =>
    resource.create({ cluster, pool: "lan", key: `k${n}` }, context),
  );
  expect(new Set((await Promise.all(creates)).map(({ value }) => value)).size).toBe(10);
});

it("names a pool that the cluster lacks, unless either is unknown", () => {
  const { cluster } = createWorld();
  expect(resource.check({ cluster, pool: "vmids", key: "db" })).toEqual([
    { path: "pool", message: 'The cluster has no such pool. Did you mean "vmid"?' },
  ]);
  expect(resource.check({ cluster, pool: UNKNOWN, key: UNKNOWN })).toEqual([]);
  expect(resource.check({ cluster: { ...cluster, pools: UNKNOWN }, pool: "vmids", key: "db" })).toEqual([]);
});

it("is replaced for a new key, and otherwise has no changes", async () => {
  const { state, inputs, context } = await created();
  expect(await resource.diff(state, inputs, context)).toEqual({ changes: false, replaces: [] });
  expect(await resource.diff(state, { ...inputs, key: "web" }, context)).toEqual({ changes: true, replaces: ["key"] });
  await expect(resource.update(state, { ...inputs, key: "web" }, context)).rejects.toThrow("cannot change");
});

it("keeps its value for a successor with the same key, and frees it with the last", async () => {
  const { state, inputs, context, registry } = await created();
  const successor = await resource.create(inputs, context);
  await resource.delete(state, context);
  expect([successor.value, await registry.lookup("vmid", "db")]).toEqual([state.value, state.value]);
  await resource.delete(successor, context);
  expect([await registry.lookup("vmid", "db"), await registry.remembered()]).toEqual([undefined, []]);
});

it("puts its value back in a store that has lost it", async () => {
  const { state, inputs, context, registry } = await created();
  await Promise.all(["db", "other"].map((key) => registry.release("vmid", key)));
  expect(await resource.read(state, context)).toEqual(state);
  expect(await resource.diff(state, inputs, context)).toEqual({ changes: true, replaces: [] });
  expect(await resource.update(state, inputs, context)).toEqual(state);
  expect(await registry.lookup("vmid", "db")).toBe("4001");
});

it("fails, and takes nothing, if its lost value has gone to another key", async () => {
  const { state, inputs, context, registry } = await created();
  await registry.release("vmid", "db");
  await registry.reserve("vmid", "thief", state.value);
  await expect(resource.update(state, inputs, context)).rejects.toMatchObject({ code: "conflict" });
  await resource.delete(state, context);
  expect(await registry.lookup("vmid", "thief")).toBe(state.value);
});

it("needs no secret of the cluster's drivers, and says that it could not ask them", async () => {
  const { cluster, context, warnings } = createWorld();
  const locked = { ...cluster, drivers: [{ type: "proxmox", token: { env: "NOT_SET" } }] };
  expect((await resource.create({ cluster: locked, pool: "vmid", key: "db" }, context)).value).toBe("4000");
  expect(warnings).toEqual([expect.stringMatching(/not checked against.*NOT_SET/s)]);
});

it("passes over the ids and addresses of guests, and allocates nothing new while they cannot be seen", async () => {
  const pve = await startProxmox({ lagMs: 0 });
  onTestFinished(() => pve.stop());
  pve.addGuest({
    vmid: 4000,
    name: "static",
    running: false,
    config: { ide2: "ceph:cloudinit", ipconfig0: "ip=192.0.2.1/24" },
  });
  pve.addGuest({ vmid: 4001, name: "container", type: "lxc" });
  const cluster = { ...createWorld().cluster, drivers: [{ type: "proxmox", ...pve.options }] };
  const allocate = async (pool: string, key: string) => (await resource.create({ cluster, pool, key })).value;
  expect([await allocate("vmid", "nas"), await allocate("lan", "nas")]).toEqual(["4002", "192.0.2.2"]);

  for (const node of ["pve1", "pve2", "pve3"]) pve.setEndpointUp(node, false);
  expect(await allocate("vmid", "nas")).toBe("4002");
  await expect(allocate("vmid", "other")).rejects.toMatchObject({ code: "unreachable" });
});
