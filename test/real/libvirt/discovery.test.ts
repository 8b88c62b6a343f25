import { expect, onTestFinished, test } from "vitest";
import {
  allVolumes,
  cleanUpAfterEach,
  defineByHand,
  expectNoChanges,
  lab,
  openCluster,
  untilCalibrated,
} from "./harness.js";

cleanUpAfterEach();

const IMAGES = "/var/lib/libvirt/images";
const SECRET = "6f1c7e52-0b7d-4c53-9a52-3f4d1c0aa002";

const disk = (file: string, target: string, inSource = "", more = "") =>
  `<disk type='file'><driver name='qemu' type='qcow2'/><source file='${IMAGES}/${file}'>${inSource}</source><target dev='${target}'/>${more}</disk>`;

const AWKWARD = `<domain type='qemu'><name>vault</name><memory unit='KiB'>200000</memory><vcpu current='2'>4</vcpu>
  <os firmware='efi'><type arch='x86_64' machine='q35'>hvm</type></os><features><acpi/></features>
  <cputune><shares>512</shares></cputune>
  <devices>
    ${disk("top", "vda")}
    ${disk("locked", "vdb", `<encryption format='luks'><secret type='passphrase' uuid='${SECRET}'/></encryption>`)}
    ${disk("odd", "vdc", "", "<serial>not a name</serial>")}
    <disk type='file' device='cdrom'><target dev='sda'/></disk>
    <interface type='bridge'><source bridge='br0'/><virtualport type='openvswitch'/><vlan><tag id='7'/></vlan><mtu size='9000'/></interface>
    <interface type='direct'><source dev='spare' mode='bridge'/></interface>
    <tpm model='tpm-crb'><backend type='emulator' version='2.0'/></tpm>
    <graphics type='vnc' passwd='hunter2'/>
    <watchdog model='i6300esb'/>
  </devices></domain>`;

test("the first plan of a discovered estate only adopts, and its apply changes nothing but metadata", async () => {
  await lab.virsh("host1", ["secret-define", "/dev/stdin"], `<secret><uuid>${SECRET}</uuid></secret>`);
  onTestFinished(async () => void (await lab.virsh("host1", ["secret-undefine", SECRET])));
  const luks = "--object secret,id=s,data=test -o encrypt.format=luks,encrypt.key-secret=s,encrypt.iter-time=10";
  const create = "qemu-img create -f qcow2";
  await lab.shell(
    "host1",
    `cd ${IMAGES} && ${create} -F qcow2 -b base.qcow2 middle && ${create} -F qcow2 -b middle top &&
     ${untilCalibrated(`${create} ${luks} locked 1500K`)} && ${create} odd 1M && virsh pool-refresh default`,
  );
  await lab.virsh("host1", ["define", "/dev/stdin"], AWKWARD);
  const address = await lab.boot("host2", "web", 100);
  await lab.virsh("host2", ["autostart web; setvcpus web 2 --config"]);
  await defineByHand("host3", { devices: "<interface type='user'/>" });
  await lab.virsh("host3", ["snapshot-create-as db first; start db --paused"]);

  const cluster = openCluster();
  expect((await cluster.discover({ name: "estate" })).skipped).toMatchObject([
    { name: "db", reason: expect.stringContaining("paused") },
  ]);
  await lab.virsh("host3", ["destroy db"]);
  const { fleet, skipped, unsaid } = await cluster.discover({ name: "estate" });
  expect(skipped).toEqual([]);
  expect(fleet.vms?.map((vm) => ({ ...fleet.defaults, ...vm }))).toMatchObject([
    { name: "db", state: "stopped", memory: "128MiB" },
    {
      name: "vault",
      cpus: 2,
      firmware: "uefi",
      disks: [{ name: "vdb", size: "2MiB", keep: true }],
      networks: [{ network: "br0", vlan: 7, mtu: 9000 }, { network: "spare" }],
    },
    { name: "web", autostart: true, networks: [{ network: "br0", address: `${address}/24` }] },
  ]);
  expect(unsaid.vault).toEqual([
    `backing files of root disk: ${IMAGES}/middle, ${IMAGES}/base.qcow2`,
    "encryption of disk vdb",
    `disk not a name (${IMAGES}/odd)`,
    "macvtap on spare",
    "TPM state",
    "UEFI variables",
    "devices: graphics, watchdog",
    "settings: cputune",
  ]);
  expect(unsaid.db).toEqual(["snapshot first", expect.stringContaining("of type user")]);
  expect(unsaid.web).toContain("changes that await a restart: cpus");
  expect(JSON.stringify([fleet, unsaid])).not.toContain("hunter2");

  const places = [
    ["host1", "vault"],
    ["host2", "web"],
    ["host3", "db"],
  ] as const;
  const witness = async () => {
    const dumps = places.map(([host, name]) =>
      lab.virsh(host, [`dumpxml ${name} --security-info; dumpxml ${name} --security-info --inactive`]),
    );
    return [(await Promise.all(dumps)).join().replace(/\s*<metadata>.*?<\/metadata>/gs, ""), await allVolumes()];
  };
  const before = await witness();
  const plan = await cluster.plan(fleet);
  expect(plan.steps).toMatchObject(places.map(() => ({ action: "adopt", impact: "none", loses: [] })));
  await cluster.apply(fleet, { plan });
  await expectNoChanges(cluster, fleet);
  expect(await witness()).toEqual(before);
  expect(await cluster.registry.allocate("lan", "next")).not.toBe(address);
});
