import { createCluster, memoryStore } from "drover";
import { libvirt } from "drover/libvirt";
import { expect, onTestFinished, test } from "vitest";
import { Host } from "../../../src/drivers/libvirt/connect/host.js";
import { Session } from "../../../src/drivers/libvirt/connect/session.js";
import { readOptions } from "../../../src/drivers/libvirt/options.js";
import { readPools } from "../../../src/drivers/libvirt/storage/pools.js";
import { isSameFolder } from "../../../src/drivers/libvirt/storage/sharing.js";
import { context, FakeDaemon, markedDomain, refuse } from "./fake-daemon.js";

const INVALID_ARGUMENT = 8;
const WRONG_STATE = 55;

async function hostWith(handlers: FakeDaemon["handlers"] = {}): Promise<FakeDaemon> {
  const daemon = await FakeDaemon.start();
  Object.assign(daemon.handlers, FakeDaemon.withImage(["kvm"]), handlers);
  return daemon;
}

test("a move passes over hosts that lack the guest's machine type or CPU", async () => {
  const [ABLE, UNABLE] = [2, 0];
  const hosts = {
    home: await hostWith({ compareCpu: () => ABLE }),
    twin: await hostWith({ compareCpu: () => ABLE }),
    olderCpu: await hostWith({ compareCpu: () => UNABLE }),
    olderQemu: await hostWith({ domainCapabilities: () => refuse(INVALID_ARGUMENT, "Maschine nicht unterstützt") }),
  };
  const machine = "<os><type machine='pc-i440fx-10.0'>hvm</type></os><cpu mode='custom'><model>EPYC</model></cpu>";
  hosts.home.domains = [markedDomain({ machine })];
  const driver = libvirt({ hosts: Object.entries(hosts).map(([name, daemon]) => daemon.host(name)) });
  onTestFinished(() => driver.close());
  const [guest] = (await driver.observe(context)).found;
  expect(await driver.assessMove?.(guest!, context)).toEqual({
    how: "live",
    excluded: { olderCpu: expect.stringContaining("CPU lacks"), olderQemu: expect.stringContaining("pc-i440fx-10.0") },
  });
});

test("a shared folder is recognised in any language, and another refusal is not taken for one", async () => {
  const poolIn = async (files: Set<string>, isBroken = false) => {
    const daemon = await hostWith({
      createVolume(_, xml) {
        const name = /<name>(.*)<\/name>/.exec(xml)![1]!;
        if (isBroken || files.has(name)) refuse(WRONG_STATE, "Angeforderte Operation ist nicht gültig");
        files.add(name);
        return { pool: "default", name, key: name };
      },
      deleteVolume: ({ name }) => void files.delete(name),
    });
    const settings = readOptions({ hosts: [daemon.host("a")] });
    const host = new Host(settings.hosts[0]!);
    onTestFinished(() => host.close());
    return (await readPools(new Session(host, settings, context)))[0]!;
  };
  const [shared, own, { uuid }] = [new Set<string>(), new Set<string>(), markedDomain()];
  const pool = await poolIn(shared);
  expect(await isSameFolder(pool, await poolIn(shared), uuid)).toBe(true);
  expect(await isSameFolder(pool, await poolIn(own), uuid)).toBe(false);
  await expect(isSameFolder(pool, await poolIn(own, true), uuid)).rejects.toThrow(/nicht gültig/);
  expect([...shared, ...own]).toEqual([]);
});

function clusterOn(daemon: FakeDaemon, options = {}) {
  const cluster = createCluster({
    drivers: [libvirt({ hosts: [daemon.host("a")], ...options })],
    store: memoryStore(),
  });
  onTestFinished(() => cluster.close());
  return cluster;
}

test.each([
  ["<forward mode='nat'/><bridge name='virbr0'/>", /cannot tag on "lan"/],
  ["<forward mode='bridge'/><bridge name='br0'/>", /only if the bridge of "lan" has vlan_filtering on/],
  ["<forward mode='bridge'/><bridge name='ovs0'/><virtualport type='openvswitch'/>", /^$/],
])("under libvirt 11, a VLAN on a network with %s is judged in the plan", async (xml, expected) => {
  const daemon = await hostWith({
    version: () => 11_003_000,
    listNetworks: () => [{ name: "lan", uuid: markedDomain().uuid }],
    networkXml: () => `<network>${xml}</network>`,
  });
  const vms = [{ name: "db", image: "base.qcow2", networks: [{ network: "lan", vlan: 7 }] }];
  const said = clusterOn(daemon).plan({ name: "shop", vms });
  expect(await said.then(({ warnings }) => warnings.join(), String)).toMatch(expected);
});

test.each([
  ["apparmor", undefined, true],
  ["selinux", undefined, false],
  ["selinux", true, true],
  ["apparmor", false, false],
])("on a host with %s and bootLog %s, a new VM keeps a log: %s", async (model, bootLog, isKept) => {
  let definition = "";
  const daemon = await hostWith({
    ...FakeDaemon.withImage(["kvm"], `<host><secmodel><model>${model}</model></secmodel></host>`),
    define(xml) {
      definition = xml;
      return refuse(9, "enough");
    },
  });
  const applying = clusterOn(daemon, { bootLog }).apply({ name: "shop", vms: [{ name: "db", image: "base.qcow2" }] });
  await expect(applying).rejects.toThrow(/enough/);
  expect(definition.includes('<log file="/images/')).toBe(isKept);
});
