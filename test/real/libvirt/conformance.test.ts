import type { Vm } from "drover";
import { libvirt } from "drover/libvirt";
import { driverConformance, type WitnessedVm } from "drover/testing";
import { afterAll, beforeAll, expect, test } from "vitest";
import { ABRUPT, addImage, allVolumes, DRIVER, fileOf, HOSTS, lab, SMALL, seedFile } from "./harness.js";

async function dataDisksOf(host: string, id: string): Promise<{ sizeMiB: number }[]> {
  const files = (await lab.virsh(host, ["domblklist", id])).match(/\S+-data-\S+/g) ?? [];
  const sizes = await Promise.all(files.map((file) => lab.virsh(host, ["domblkinfo", id, file])));
  return sizes.map((info) => ({ sizeMiB: Number(/Capacity:\s+(\d+)/.exec(info)?.[1]) / 2 ** 20 }));
}

/** The definitions of a VM on whichever host has it. */
const xmlOf = async ({ id }: Vm): Promise<string> =>
  (await Promise.all(HOSTS.map((host) => lab.virsh(host, ["dumpxml", id]).catch(() => "")))).join();

const attach = (vm: Vm, xml: string) => lab.virsh(vm.host!, ["attach-device", vm.id, "/dev/stdin", "--config"], xml);

async function witnessOn(host: string): Promise<WitnessedVm[]> {
  const ids = (await lab.virsh(host, ["list", "--all", "--uuid"])).split(/\s+/).filter(Boolean);
  const describe = async (id: string): Promise<WitnessedVm> => {
    const info = await lab.virsh(host, ["dominfo", id]);
    return {
      id,
      host,
      running: /State:\s+running/.test(info),
      memoryMiB: Number(/Max memory:\s+(\d+)/.exec(info)?.[1]) / 1024,
      boots: /^Id:\s+(\S+)/m.exec(info)?.[1],
      disks: await dataDisksOf(host, id),
    };
  };
  return Promise.all(ids.map(describe));
}

let images: string[];
beforeAll(async () => {
  images = await addImage("next.qcow2");
});
afterAll(() => lab.reset());

const checks = driverConformance({
  driver: () => libvirt({ ...DRIVER, ...ABRUPT }),
  pools: { lan: lab.pool() },
  vm: SMALL,
  larger: { memory: "320MiB" },
  otherImage: "next.qcow2",
  diskSize: "16MiB",
  migrates: true,
  witness: async () => (await Promise.all(HOSTS.map(witnessOn))).flat(),
  holdings: {
    async "a snapshot"({ host, id }) {
      await lab.virsh(host!, ["snapshot-create-as", id, "by-hand"]);
      return {
        exists: async () => (await lab.virsh(host!, ["snapshot-list", id]).catch(() => "")).includes("by-hand"),
      };
    },
    async "an undeclared volume"(vm) {
      await lab.virsh(vm.host!, ["vol-create-as default mine.img 1M"]);
      await attach(vm, "<disk type='file'><source file='/var/lib/libvirt/images/mine.img'/><target dev='vdm'/></disk>");
      return {
        exists: async () => (await lab.volumes(vm.host!)).includes("mine.img"),
        undo: async () => void (await lab.shell(vm.host!, "rm -f /var/lib/libvirt/images/mine.img")),
      };
    },
  },
  handEdits: {
    async "a watchdog"(vm) {
      await attach(vm, "<watchdog model='i6300esb' action='none'/>");
      return { exists: async () => /<\/metadata>.*<watchdog/s.test(await xmlOf(vm)) };
    },
  },
  settings: {
    "an IPv6 address": {
      spec: { networks: [{ network: "br0", pool: "lan", ipv6: { address: "2001:db8::5/64" } }] },
      isInEffect: async ({ host, id }) => (await seedFile(host!, id, "network-config")).includes("2001:db8::5/64"),
      goesWhenUndeclared: true,
    },
  },
  impossible: { "an unknown CPU": { cpuModel: "abacus" }, "a bridge's port": { networks: [{ network: "uplink" }] } },
  rootDisk: {
    async write({ host, id }, text) {
      const file = await fileOf(host!, id);
      await lab.shell(
        host!,
        `cat >/run/text; truncate -s 512 /run/text; qemu-io -c 'write -s /run/text 30M 512' ${file}`,
        text,
      );
    },
    async read({ host, id }) {
      const read = `qemu-img dd -U bs=1M skip=30 count=31 if=${await fileOf(host!, id)} of=/run/text`;
      return lab.shell(host!, `${read}; head -c 512 /run/text | tr -d '\\0'`);
    },
  },
  capabilities: ["removal", "failover"],
  vmFor: { failover: { storage: "shared" } },
  hostPower: { off: (host) => lab.powerOff(host), on: (host) => lab.powerOn(host) },
});

for (const { name, run } of checks) {
  test(name, async () => {
    await run();
    expect(await allVolumes()).toEqual(images);
  });
}
