import type { DiskSpec, NetworkSpec } from "drover";
import type { OpenStackVmOptions } from "drover/openstack";
import ssh2 from "ssh2";
import { expect, it, onTestFinished } from "vitest";
import { cloud, connect, lab, reach, single } from "./harness.js";

it("adds, grows and removes volumes, and leaves only a kept one behind", async () => {
  const withDisks = (...disks: DiskSpec[]) => single({ disks });
  const volumes = async () =>
    (await cloud.volumes()).map(({ name, size, status }) => `${name} ${size} ${status}`).sort();
  const [data, scratch] = [
    { name: "data", size: "2GiB", keep: true },
    { name: "scratch", size: "1GiB" },
  ];
  const cluster = connect();
  await reach(cluster, withDisks({ ...data, size: "1GiB" }, { name: "old", size: "1GiB" }));
  const { vm, steps } = await reach(cluster, withDisks(data, scratch), true);
  expect(steps).toMatchObject([{ downtime: "live", loses: ["disk old"] }]);
  expect(await volumes()).toEqual(["db-data 2 in-use", "db-scratch 1 in-use"]);

  const { keptDisks } = await cluster.destroy("shop");
  expect(keptDisks).toMatchObject([{ key: "db", name: "data", id: vm.disks[0]?.id }]);
  expect(await cloud.everything()).toEqual(["volume db-data"]);
});

it("boots from a volume, grows it, takes its snapshot, and deletes both with the server", async () => {
  const cluster = connect();
  const driverOptions = { openstack: { bootFromVolume: true } };
  const { vm } = await reach(cluster, single({ rootDisk: "2GiB", driverOptions }));
  expect((await reach(cluster, single({ rootDisk: "3GiB", driverOptions }))).impacts).toEqual(["update live"]);
  expect((await cloud.server(vm.id)).image).toBe("");
  expect(await cloud.volumes()).toMatchObject([{ size: 3, bootable: "true", attachments: [{ server_id: vm.id }] }]);
  await expect(cluster.plan(single({ rootDisk: "2GiB", driverOptions }))).rejects.toThrow("cannot shrink");

  const fleet = single({ rootDisk: "3GiB", driverOptions });
  await cluster.snapshots.take(fleet, { name: "monday" });
  expect([await cloud.volumeSnapshots(), await cloud.images()]).toMatchObject([[{ size: 3 }], []]);
  const restore = cluster.snapshots.restore(fleet, { name: "monday", allowDataLoss: true });
  await expect(restore).rejects.toThrow("root volume");
  await cluster.destroy("shop");
  expect(await cloud.everything()).toEqual([]);
});

it("sets and changes interfaces, security groups and floating IPs, and releases only its own", async () => {
  const { public: public_key } = ssh2.utils.generateKeyPairSync("ecdsa", { bits: 256 });
  await cloud.call("compute", "POST", "/os-keypairs", { keypair: { name: "ops", public_key } });
  const made = await cloud.call("network", "POST", "/v2.0/security-groups", { security_group: { name: "web" } });
  const web = made.security_group!.id;
  onTestFinished(async () => {
    await cloud.call("compute", "DELETE", "/os-keypairs/ops");
    await cloud.call("network", "DELETE", `/v2.0/security-groups/${web}`);
  });
  const cluster = connect();
  const apply = (networks: NetworkSpec[], openstack: OpenStackVmOptions) =>
    reach(cluster, single({ networks, driverOptions: { openstack } }));
  const front = { network: "lab-net", address: "192.0.2.10/24", mac: "fa:16:3e:00:00:10" };

  const { vm } = await apply([front], {
    keyPair: "ops",
    securityGroups: ["web"],
    floatingIp: { network: "lab-public" },
  });
  const [port] = await cloud.ports();
  const [floating] = await cloud.floatingIps();
  expect(port).toMatchObject({ device_id: vm.id, mac_address: front.mac, security_groups: [web] });
  expect(floating).toMatchObject({ port_id: port?.id });
  expect(vm.addresses).toEqual(["192.0.2.10", floating?.floating_ip_address]);
  expect(await cloud.server(vm.id)).toMatchObject({ key_name: "ops" });

  const added = await apply([front, { network: "lab-back" }], { securityGroups: [] });
  expect([added.impacts, added.vm.macs.length]).toEqual([["update live"], 2]);
  expect(await cloud.ports()).toMatchObject(Array(2).fill({ device_id: vm.id, security_groups: [] }));

  const readdressed = await apply([{ ...front, address: "192.0.2.11/24" }], {});
  expect(readdressed.impacts).toEqual(["update restart"]);
  expect(await cloud.ports()).toMatchObject([{ id: port?.id, fixed_ips: [{ ip_address: "192.0.2.11" }] }]);
  expect(await cloud.floatingIps()).toMatchObject([{ id: floating?.id, fixed_ip_address: "192.0.2.11" }]);

  const request = { floatingip: { floating_network_id: lab.facts.publicNetworkId } };
  const held = (await cloud.call("network", "POST", "/v2.0/floatingips", request)).floatingip!;
  await apply([{ ...front, address: "192.0.2.11/24" }], { floatingIp: { address: String(held.floating_ip_address) } });
  expect(await cloud.floatingIps()).toMatchObject([{ id: held.id, port_id: port?.id }]);
  await cluster.destroy("shop");
  expect(await cloud.everything()).toEqual([`floatingIp ${held.id}`]);
});
