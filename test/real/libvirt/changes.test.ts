import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Fleet } from "drover";
import { expect, test } from "vitest";
import {
  ABRUPT,
  addImage,
  allDomains,
  allVolumes,
  answerOf,
  applyOne,
  cleanUpAfterEach,
  disksOf,
  expectNoChanges,
  expectOnly,
  HEALTHY,
  lab,
  openCluster,
  SMALL,
  single,
  temporaryFolder,
} from "./harness.js";

cleanUpAfterEach();

const impacts = async (cluster: ReturnType<typeof openCluster>, fleet: Fleet): Promise<string[]> =>
  (await cluster.plan(fleet)).steps.map(({ action, impact }) => `${action} ${impact}`);

test("disks, name, CPUs, memory and interfaces change in place, keeping the data and hand-added XML", async () => {
  const cluster = openCluster();
  const data = (size: string) => ({ name: "data", size, keep: true });
  const vm = await applyOne(cluster, single({ disks: [data("16MiB")], autostart: true }, HEALTHY));
  const { host, id, address } = vm;
  const { bootId } = await answerOf(address);
  await disksOf(address, "data=ledger");
  await lab.virsh(host, ["attach-device", id, "/dev/stdin", "--config"], "<watchdog model='i6300esb' action='none'/>");
  await lab.virsh(host, ["metadata", id, "urn:other", "--config", "--key", "other", "--set", "<note>mine</note>"]);

  const live = { name: "ledger", key: "db", rootDisk: "64MiB", disks: [data("32MiB"), { name: "logs", size: "8MiB" }] };
  expect(await impacts(cluster, single(live))).toEqual(["update live"]);
  expect(await applyOne(cluster, single(live, HEALTHY))).toMatchObject({ name: "ledger", id, address });
  await expect
    .poll(() => disksOf(address), { timeout: 60_000 })
    .toMatchObject({
      vda: { sizeMiB: 64 },
      data: { sizeMiB: 32, word: "ledger" },
      logs: { sizeMiB: 8 },
    });
  expect(await answerOf(address)).toMatchObject({ bootId });
  expect(await lab.virsh(host, ["desc", id, "--title"])).toBe("ledger");
  await expect(cluster.plan(single({ ...live, disks: [data("16MiB")] }))).rejects.toThrow(/disks.*cannot shrink/s);

  const networks = [...SMALL.networks, { network: "br0", address: `${lab.net}.250/24`, mtu: 1400 }];
  const larger = single({ ...live, cpus: 2, memory: "384MiB", disks: [data("32MiB")], networks }, HEALTHY);
  expect(await impacts(cluster, larger)).toEqual(["update data-loss"]);
  const grown = await applyOne(cluster, larger, true);
  expect(grown).toMatchObject({ id, address, macs: [vm.macs[0], expect.any(String)] });
  expect(await answerOf(address)).toMatchObject({ cpus: 2, boots: 2, hostname: "db" });
  expect(await disksOf(address)).toMatchObject({ data: { word: "ledger" } });
  expect(await lab.get(address, "/network-config")).toContain(`${lab.net}.250/24`);
  const xml = await lab.virsh(host, ["dumpxml", "ledger"]);
  expect(xml).toMatch(/<other:note.*>mine<.*<mtu size='1400'.*<watchdog/s);
  expect(xml).not.toContain("<title>");
  expect(await lab.virsh(host, ["dominfo", id])).toMatch(/Autostart:\s+enable/);
  expect(await lab.shell(host, "cat /var/log/libvirt/qemu/db.log")).toContain("reason=shutdown");
  await expectOnly([grown]);
});

test("a guest that ignores the power button is left running and unchanged, unless force is set", async () => {
  const deaf = (memory: string): Fleet => single({ memory, cloudInit: { userData: "#!/bin/sh\n# lab-deaf\n" } });
  const patient = openCluster({ shutdown: { timeout: "2s" } });
  const { address, host, id } = await applyOne(patient, deaf("256MiB"));
  const { bootId } = await answerOf(address);
  await expect(patient.apply(deaf("320MiB"))).rejects.toThrow(/did not shut down within 2s.*shutdown\.force/s);
  expect(await answerOf(address)).toMatchObject({ bootId });
  expect(await lab.virsh(host, ["dumpxml", "--inactive", id])).toContain("<memory unit='KiB'>262144<");

  await applyOne(openCluster({ shutdown: { timeout: "2s", force: true } }), deaf("320MiB"));
  expect(await lab.virsh(host, ["dominfo", id])).toMatch(/State:\s+running.*Max memory:\s+327680/s);
});

test("an image that does not boot stops at the first member, which answers again from its old disk", async () => {
  const blank = join(await temporaryFolder(), "blank.img");
  await writeFile(blank, Buffer.alloc(2 ** 20));
  const web = (image: string, healthTimeout: string): Fleet => ({
    name: "shop",
    groups: [
      { name: "web", count: 2, vm: { ...SMALL, image }, rollout: { ...HEALTHY, healthTimeout, onFailure: "revert" } },
    ],
  });
  const cluster = openCluster({ shutdown: { timeout: "5s", force: true } });
  const { vms } = await cluster.apply(web("base.qcow2", "3m"));
  const before = await Promise.all(vms.map(({ address }) => answerOf(address)));

  await expect(cluster.apply(web(blank, "5s"))).rejects.toMatchObject({ code: "data-loss" });
  await expect(cluster.apply(web(blank, "5s"), { allowDataLoss: true })).rejects.toThrow(/web-1/);
  expect(await answerOf(vms[0]!.address)).toMatchObject({ hostname: "web-1", boots: 2 });
  expect(await answerOf(vms[1]!.address)).toMatchObject({ bootId: before[1]!.bootId });
  await cluster.apply(web("base.qcow2", "3m"));
  await expectNoChanges(cluster, web("base.qcow2", "3m"));
  await expectOnly(
    vms,
    (await allVolumes()).filter((name) => name.includes("drover-image-")),
  );
});

test("a kept disk outlives a new image and a delete, and nothing startable stays", async () => {
  const images = await addImage("next.qcow2");
  const disks = [{ name: "data", size: "16MiB", keep: true }];
  const cluster = openCluster(ABRUPT);
  const vm = await applyOne(cluster, single({ disks }, HEALTHY));
  await disksOf(vm.address, "data=ledger");

  const next = single({ disks, image: "next.qcow2" });
  expect(await impacts(cluster, next)).toEqual(["replace data-loss"]);
  const replaced = await applyOne(cluster, next, true);
  expect(replaced).toMatchObject({ id: vm.id, address: vm.address, macs: vm.macs, disks: vm.disks });
  await expectOnly([replaced], images);

  await cluster.destroy("shop");
  expect(await allVolumes()).toEqual([...images, `${vm.host}/${vm.disks[0]?.id}`].sort());
  expect(await allDomains()).toEqual([`${vm.host}/drover-kept-${vm.id}`]);
  await expect(lab.virsh(vm.host, ["start", vm.id])).rejects.toThrow(/deleted-by-drover/);

  const again = await applyOne(openCluster(), single({ disks, image: "next.qcow2" }, HEALTHY));
  expect(await answerOf(again.address)).toMatchObject({ boots: 1 });
  expect(await disksOf(again.address)).toMatchObject({ data: { word: "ledger" } });
  expect(await allDomains()).toEqual([`${vm.host}/db`]);
});

test("the escape hatch can change, and one that QEMU or libvirt refuses leaves the guest running as before", async () => {
  const cluster = openCluster(ABRUPT);
  // libvirt's validator refuses these sections in this order after the devices.
  const sections = "<on_crash>restart</on_crash><memoryBacking><nosharepages/></memoryBacking>";
  const hatch = (devices: string): Fleet =>
    single({ driverOptions: { libvirt: { xml: `<domain>${sections}<devices>${devices}</devices></domain>` } } });
  const { host, id } = await applyOne(cluster, hatch("<watchdog model='i6300esb' action='none'/>"));
  const working = hatch("<rng model='virtio'><backend model='random'>/dev/urandom</backend></rng>");
  const vm = await applyOne(cluster, working);

  const missing = "<disk type='file'><source file='/nowhere.img'/><target dev='vdx'/></disk>";
  await expect(cluster.apply(hatch(missing))).rejects.toThrow(/nowhere\.img/);
  await expect(cluster.apply(hatch("<teapot/>"))).rejects.toThrow(/validate/);
  expect(await lab.virsh(host, ["domstate", id])).toBe("running");
  const xml = await lab.virsh(host, ["dumpxml", id]);
  expect(xml.slice(xml.indexOf("</metadata>")).match(/<rng |<watchdog |nowhere|<on_crash>restart/g)).toEqual([
    "<on_crash>restart",
    "<rng ",
  ]);
  await applyOne(cluster, working);
  await expectOnly([vm]);
});

test("a rename by hand does not lose the VM, and a new VM can take a name that a running one has given up", async () => {
  const cluster = openCluster(ABRUPT);
  const pinned = { placement: { host: "host1" } };
  const vm = await applyOne(cluster, single({ ...pinned, state: "stopped" }));
  await lab.virsh("host1", ["domrename", "db", "oops"]);
  expect(await applyOne(cluster, single(pinned))).toMatchObject({ id: vm.id, name: "db" });

  const vms = [
    { name: "db-old", key: "db", ...pinned },
    { name: "db", key: "db2", ...pinned },
  ];
  await applyOne(cluster, { ...single(), vms });
  await cluster.restart({ ...single(), vms });
  await cluster.restart({ ...single(), vms });
  expect(await allDomains()).toEqual(["host1/db", "host1/db-old"]);
  expect(await lab.virsh("host1", ["domuuid", "db-old"])).toBe(vm.id);
});
