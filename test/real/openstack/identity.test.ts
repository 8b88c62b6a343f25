import { expect, it } from "vitest";
import { admin, cloud, connect, lab, reach, single } from "./harness.js";

const pools = { lan: { cidr: "192.0.2.0/24", gateway: "192.0.2.1" } };

it("keeps id, address and disk through a new name, a new key, and a rename by hand", async () => {
  const cluster = connect();
  const disks = [{ name: "data", size: "2048MiB" }];
  const { vm } = await reach(cluster, single({ disks, tags: ["b", "a"], description: "Orders" }));
  const same = { id: vm.id, address: vm.address, macs: vm.macs, disks: vm.disks };
  expect((await cluster.plan(single({ disks: [{ name: "data", size: "2G" }], tags: ["a", "b"] }))).steps).toEqual([]);
  await expect(cluster.plan(single({ disks: [{ name: "data", size: "2GB" }] }))).rejects.toThrow("disks[0].size");

  const renamed = await reach(cluster, single({ key: "db", name: "db1.example.com", disks, tags: ["c"] }));
  expect(renamed).toMatchObject({ impacts: ["update none"], vm: same });
  expect(await cloud.server(vm.id)).toMatchObject({ name: "db1.example.com", description: "Orders" });
  await cloud.call("compute", "PUT", `/servers/${vm.id}`, { server: { name: "by-hand" } });
  await cloud.call("compute", "DELETE", `/servers/${vm.id}/tags`);
  const moved = await reach(cluster, single({ name: "orders", formerly: ["db"], disks }));
  expect(moved).toMatchObject({ impacts: ["update none"], vm: { ...same, key: "orders" } });
  expect(await cloud.servers()).toMatchObject([{ id: vm.id, name: "orders" }]);
  expect(await cloud.actions(vm.id)).toEqual(["create"]);
});

it("adopts a hand-made server without a restart, finds it without a store, and lets it go again", async () => {
  const { id } = await cloud.boot("db");
  const cluster = connect({}, { pools });
  const networks = [{ network: lab.facts.networkId, pool: "lan" }];
  const fleet = single({ adopt: true, image: "lab-image-2", cloudInit: { user: "ops" }, networks });
  const { vm, impacts } = await reach(cluster, fleet);
  expect([vm.id, impacts]).toEqual([id, ["adopt none"]]);
  expect((await cluster.registry.list("lan")).map(({ value }) => value)).toEqual([vm.address]);
  expect((await connect({}, { pools }).plan(fleet)).steps).toEqual([]);

  await cluster.disown("shop", "db");
  const { metadata, tags } = await cloud.server(id);
  expect([metadata, tags, await cloud.actions(id)]).toEqual([{}, [], ["create"]]);
});

it("rebuilds for a new image only with leave to lose the root disk, and keeps everything else", async () => {
  const cluster = connect();
  const { vm } = await reach(cluster, single({ cloudInit: { userData: "one" } }));
  const next = single({ image: "lab-image-2", flavor: "lab.large", cloudInit: { userData: "two" } });
  expect((await cluster.plan(next)).steps).toMatchObject([{ action: "replace", impact: "data-loss" }]);
  await expect(cluster.apply(next)).rejects.toMatchObject({ code: "data-loss" });
  expect(await cloud.actions(vm.id)).toEqual(["create"]);

  expect((await reach(cluster, next, true)).vm).toMatchObject({ id: vm.id, address: vm.address, macs: vm.macs });
  expect(await cloud.actions(vm.id)).toEqual(["create", "resize", "confirmResize", "rebuild"]);
  expect(await admin.server(vm.id)).toMatchObject({
    image: { id: lab.facts.images["lab-image-2"] },
    "OS-EXT-SRV-ATTR:user_data": btoa("two"),
  });
});

it("gives a server that was deleted by hand its address and its disk back", async () => {
  const cluster = connect();
  const fleet = single({ disks: [{ name: "data", size: "1GiB" }] });
  const { vm } = await reach(cluster, fleet);
  await cloud.deleteServers([vm.id]);
  const again = await reach(cluster, fleet);
  expect(again.vm).toMatchObject({ address: vm.address, macs: vm.macs, disks: vm.disks });
  expect(await cloud.volumes()).toMatchObject([{ attachments: [{ server_id: again.vm.id }] }]);

  await cloud.deleteServers([again.vm.id]);
  await cluster.destroy("shop");
  expect(await cloud.everything()).toEqual([]);
});
