import type { Fleet } from "drover";
import { expect, test } from "vitest";
import {
  ABRUPT,
  adopted,
  allDomains,
  allVolumes,
  answerOf,
  applyOne,
  cleanUpAfterEach,
  defineByHand,
  disksOf,
  expectNoChanges,
  HEALTHY,
  lab,
  openCluster,
  SMALL,
  single,
  stopped,
  withXml,
} from "./harness.js";

cleanUpAfterEach();

const SHARED = { storage: "shared", failover: true };
const WATCHDOG = "<watchdog model='i6300esb' action='none'/>";
const fence = (host: string) => lab.powerOff(host);
const standbyFiles = async () => (await allVolumes()).filter((name) => name.includes("-standby-"));

test("nothing starts while a host is only cut off, and once it is off its guests return with what they wrote", async () => {
  const old = await lab.boot("host3", "old", 100, "shared");
  const fleet: Fleet = {
    name: "shop",
    vms: [
      { ...SMALL, ...SHARED, name: "db", protect: true, disks: [{ name: "data", size: "16MiB" }] },
      { name: "old", adopt: true, failover: true, networks: [{ network: "br0", address: `${old}/24` }] },
    ],
    rollout: HEALTHY,
  };
  const cluster = openCluster(
    { timeout: "10s" },
    { fence: () => Promise.reject(new Error("The BMC does not answer.")) },
  );
  for (const host of ["host1", "host2"]) await cluster.cordon(host);
  const { vms } = await cluster.apply(fleet);
  for (const host of ["host1", "host2"]) await cluster.uncordon(host);
  const addresses = vms.map(({ address }) => address);
  const boots = () => Promise.all(addresses.map(async (address) => (await answerOf(address)).bootId));
  const before = await boots();
  await disksOf(addresses[0]!, "data=ledger");
  // An empty word only flushes the disk. Like any write, a count of boots survives a power cut only after that.
  for (const address of addresses) await disksOf(address, "vda=");
  for (const { name } of vms) await lab.virsh("host3", ["attach-device", name, "/dev/stdin", "--config"], WATCHDOG);
  expect((await cluster.apply(fleet)).steps).toEqual([]);

  await lab.cut("host3");
  await expect(cluster.failover("host3")).rejects.toMatchObject({ code: "fence-failed" });
  expect([await allDomains(), await boots()]).toEqual([["host3/db", "host3/old"], before]);

  // This cluster has an empty store, as if that had been on the host.
  const rescuer = openCluster({ ...ABRUPT, timeout: "10s" }, { fence });
  const moved = (await rescuer.failover("host3")).vms.toSorted((a, b) => a.name.localeCompare(b.name));
  expect(moved).toMatchObject(vms.map(({ id, macs, address, memoryMiB }) => ({ id, macs, address, memoryMiB })));
  for (const address of addresses) expect(await answerOf(address)).toMatchObject({ boots: 2 });
  expect(await disksOf(addresses[0]!)).toMatchObject({ data: { word: "ledger" } });
  for (const { host, name } of moved) expect(await lab.virsh(host!, ["dumpxml", name])).toContain("<watchdog");

  await lab.powerOn("host3");
  expect([await lab.domains("host3"), await lab.virsh("host3", ["list --name"])]).toEqual([["db", "old"], ""]);
  const [after, files] = [await boots(), await allVolumes()];
  await rescuer.apply(fleet);
  await expectNoChanges(rescuer, fleet);
  expect([await lab.domains("host3"), await boots()]).toEqual([[], after]);
  const isDisk = (name: string) => !name.includes("-standby-");
  expect((await allVolumes()).filter(isDisk)).toEqual(files.filter(isDisk));
  expect(await disksOf(addresses[0]!)).toMatchObject({ data: { word: "ledger" } });
  expect(await standbyFiles()).toHaveLength(2);
}, 600_000);

test("failover is refused for what would die with the host", async () => {
  const cluster = openCluster();
  const tpm = withXml("<tpm><backend type='emulator' version='2.0'/></tpm>");
  await expect(cluster.plan(stopped({ failover: true }))).rejects.toThrow(/no other host shares the pool "default"/);
  await expect(
    cluster.plan(single({ ...SHARED, disks: [{ name: "a", size: "1MiB", storage: "default" }] })),
  ).rejects.toThrow(/"default"/);
  await expect(cluster.plan(single({ ...SHARED, ...tpm }))).rejects.toThrow(/state of its TPM/);
  await defineByHand("host1", { folder: "shared" });
  await lab.virsh("host1", ["autostart db"]);
  await expect(cluster.plan(adopted({ failover: true }))).rejects.toThrow(/autostart/);
});

test("the standby definition follows a move, and goes when the VM opts out or is deleted", async () => {
  const cluster = openCluster();
  const fleet = (failover: boolean) => single({ ...SHARED, failover, firmware: "uefi", state: "stopped" });
  const { host } = await applyOne(cluster, fleet(true));
  expect(await lab.virsh(host, ["dumpxml db"])).toMatch(/<nvram[^>]*>\/var\/lib\/libvirt\/shared\//);
  const to = host === "host1" ? "host2" : "host1";
  await cluster.migrate("shop", "db", to);
  expect(await lab.shell(to, "cat /var/lib/libvirt/shared/*-standby-*")).toMatch(new RegExp(`^<standby host="${to}"`));
  await applyOne(cluster, fleet(false));
  expect(await standbyFiles()).toEqual([]);
  await applyOne(cluster, fleet(true));
  expect(await standbyFiles()).toHaveLength(1);
  await cluster.destroy("shop");
  expect(await allVolumes()).toEqual([]);
});

test("a VM is not started on a disk that a snapshot by hand has since overlaid", async () => {
  const cluster = openCluster({}, { fence });
  const { host } = await applyOne(cluster, single({ ...SHARED, state: "stopped" }));
  await lab.virsh(host, ["snapshot-create-as db late --disk-only"]);
  await lab.powerOff(host);
  await expect(cluster.failover(host)).rejects.toThrow(/must not be written to/);
  await lab.powerOn(host);
  expect(await allDomains()).toEqual([`${host}/db`]);
});
