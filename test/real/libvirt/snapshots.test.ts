import { createCluster, DroverError, memoryStore } from "drover";
import { libvirt } from "drover/libvirt";
import { expect, onTestFinished, test } from "vitest";
import {
  ABRUPT,
  addImage,
  adopted,
  applyOne,
  cleanUpAfterEach,
  DRIVER,
  defineByHand,
  expectNoChanges,
  expectOnly,
  fileOf,
  isStamped,
  lab,
  openCluster,
  single,
  stamp,
  stopped,
} from "./harness.js";

cleanUpAfterEach();

const virsh = (command: string) => lab.virsh("host1", [command]);
const inside = async (file: string): Promise<string[]> => {
  const { snapshots = [] } = JSON.parse(await lab.shell("host1", `qemu-img info -U --output=json ${file}`));
  return snapshots.map(({ name }: { name: string }) => name);
};
const RESTORE = { name: "one", allowDataLoss: true };

test("a restore takes back the image, the size and a removed disk, and keeps today's identity and newer disks", async () => {
  const images = await addImage("next.qcow2");
  const cluster = openCluster();
  const then = stopped({ disks: [{ name: "logs", size: "1MiB" }] });
  const { id } = await applyOne(cluster, then);
  const [root, logs] = [await fileOf("host1", id), await fileOf("host1", id, "vdb")];
  await cluster.snapshots.take("shop", { name: "one" });
  await stamp("host1", logs);
  await expect(cluster.plan(stopped({ placement: { host: "host2" } }))).rejects.toThrow(/snapshots.*\(one\)/);

  await applyOne(cluster, stopped({ disks: [] }), true);
  const networks = [{ network: "br0", pool: "lan" }, { network: "br0" }];
  const spec = { name: "pg", key: "pg", formerly: ["db"], image: "next.qcow2", memory: "320MiB", networks };
  const today = stopped({ ...spec, disks: [{ name: "data", size: "1MiB", keep: true }] });
  await applyOne(cluster, today, true);
  const data = await fileOf("host1", id, "vdb");
  await stamp("host1", data);
  const interfaces = await virsh(`domiflist ${id}`);

  await expect(cluster.snapshots.restore("shop", { name: "one" })).rejects.toThrow(/root disk and disk logs/);
  await cluster.snapshots.restore("shop", RESTORE);
  expect(await cluster.vms({ fleet: "shop" })).toMatchObject([{ id, key: "pg", name: "pg", memoryMiB: 256 }]);
  expect(await virsh(`domiflist ${id}`)).toBe(interfaces);
  expect([await fileOf("host1", id), await fileOf("host1", id, "vdc")]).toEqual([root, data]);
  expect([await isStamped("host1", logs), await isStamped("host1", data)]).toEqual([false, true]);
  const [step] = (await cluster.plan(today)).steps;
  expect(step?.changes.map(({ field }) => field)).toEqual(["image", "memory", "disks.logs", "addressing"]);

  const vm = await applyOne(cluster, today, true);
  expect((await cluster.destroy("shop", { dryRun: true })).steps[0]?.loses).toContain("snapshot one");
  await cluster.snapshots.delete("shop", { name: "one" });
  await expectOnly([vm], images);
});

test("a running UEFI guest is snapshotted without a pause, and one with no agent says why it runs nothing", async () => {
  const cluster = openCluster(ABRUPT);
  const fleet = single({ firmware: "uefi", networks: [], placement: { host: "host1" } });
  await applyOne(cluster, fleet);
  const root = await fileOf("host1", "db");
  const boot = await virsh("domid db; domstate db --reason");
  await expect(cluster.exec("shop", "db", ["true"])).rejects.toThrow(
    /Nothing was run.*qemu-guest-agent is not running/,
  );
  await expect(cluster.snapshots.take("shop", { name: "12" })).rejects.toThrow(/not a number/);
  for (const name of ["two", "one"]) await cluster.snapshots.take("shop", { name });
  expect(await cluster.snapshots.list("shop")).toMatchObject([{ name: "two" }, { name: "one", consistency: "crash" }]);
  expect(await inside(root)).toEqual(["two", "one"]);
  await cluster.snapshots.delete("shop", { name: "two" });
  expect([await inside(root), await virsh("snapshot-list db --name")]).toEqual([["one"], "one"]);
  expect(await virsh("domid db; domstate db --reason")).toBe(boot);

  await virsh("destroy db");
  await stamp("host1", root);
  await cluster.snapshots.restore("shop", RESTORE);
  expect(await isStamped("host1", root)).toBe(false);
  await applyOne(cluster, fleet);

  const { steps } = await cluster.snapshots.restore("shop", RESTORE);
  expect(steps).toMatchObject([{ downtime: "restart", loses: ["root disk"] }]);
  expect(await virsh("domstate db")).toBe("running");
  await expectNoChanges(cluster, fleet);
});

test("a hand-made snapshot with memory is restored, wherever that is cut off, and never brings back its old metadata", async () => {
  const file = await defineByHand("host1");
  await virsh("start db --paused; snapshot-create-as db one 'by hand'; destroy db");
  const original = await virsh("snapshot-dumpxml db one");
  const driver = libvirt(DRIVER);
  const snapshots = driver.capabilities!.snapshots!;
  const { restore } = snapshots;
  let writesLeft = 0;
  snapshots.restore = (have, name, mark, context) =>
    restore(have, name, mark, {
      ...context,
      beforeWrite() {
        if (writesLeft-- <= 0) throw new DroverError("platform", "cut off");
      },
    });
  const cluster = createCluster({ drivers: [driver], store: memoryStore() });
  onTestFinished(() => cluster.close());
  const fleet = adopted({ state: "stopped", networks: [{ network: "br0" }] });
  await cluster.apply(adopted({ state: "stopped" }));
  await applyOne(cluster, fleet);
  const interfaces = await virsh("domiflist db");

  for (const writes of [1, 2, 3, 4]) {
    await stamp("host1", file);
    writesLeft = writes;
    await expect(cluster.snapshots.restore("shop", RESTORE)).rejects.toThrow(/cut off/);
    expect(await openCluster().vms({ fleet: "shop" })).toMatchObject([{ key: "db" }]);
    writesLeft = Number.POSITIVE_INFINITY;
    await cluster.snapshots.restore("shop", RESTORE);
    expect([await isStamped("host1", file), await virsh("domstate db")]).toEqual([false, "shut off"]);
    expect([await virsh("domiflist db"), await virsh("snapshot-dumpxml db one")]).toEqual([interfaces, original]);
  }
  await expectNoChanges(cluster, fleet);
});

test("a plan refuses to grow a disk of the older format that has a snapshot, and a restore takes back the size of another", async () => {
  const file = await defineByHand("host1");
  const cluster = openCluster();
  const sized = (rootDisk: string) => adopted({ state: "stopped", rootDisk });
  await cluster.apply(sized("32MiB"));
  await cluster.snapshots.take("shop", { name: "one" });
  await applyOne(cluster, sized("40MiB"));
  await cluster.snapshots.restore("shop", RESTORE);
  expect((await cluster.plan(sized("40MiB"))).steps).toMatchObject([{ changes: [{ from: "32MiB", to: "40MiB" }] }]);
  await lab.shell("host1", `qemu-img amend -o compat=0.10 ${file}`);
  await expect(cluster.plan(sized("40MiB"))).rejects.toThrow(/older qcow2 format.*Delete one first/);
});

test("an adopted VM goes back to the root disk that it came with, and the one that replaced it is deleted", async () => {
  const images = await addImage("next.qcow2");
  const file = await defineByHand("host1");
  const cluster = openCluster();
  await cluster.apply(adopted({ state: "stopped", image: "base.qcow2" }));
  await cluster.snapshots.take("shop", { name: "one" });
  await applyOne(cluster, adopted({ state: "stopped", image: "next.qcow2" }), true);
  await cluster.snapshots.restore("shop", RESTORE);
  expect(await fileOf("host1", "db")).toBe(file);
  await expectOnly([await applyOne(cluster, adopted({ state: "stopped", image: "base.qcow2" }))], images);
});

test("a namesake that is left inside a disk is not restored, and what libvirt cannot do is refused", async () => {
  const file = await defineByHand("host1");
  const cluster = openCluster();
  await cluster.apply(adopted({ state: "stopped" }));
  await expect(cluster.bootLog("shop", "db")).rejects.toThrow(/keeps no log/);
  await lab.shell("host1", `qemu-img snapshot -c one ${file}`);
  await stamp("host1", file);
  await cluster.snapshots.take("shop", { name: "one" });
  await cluster.snapshots.restore("shop", RESTORE);
  expect([await inside(file), await isStamped("host1", file)]).toEqual([["one"], true]);

  await virsh("snapshot-create-as db outer --disk-only");
  await expect(cluster.snapshots.restore("shop", RESTORE)).rejects.toThrow(/db.outer is built on it/);
  await expect(cluster.snapshots.restore("shop", { ...RESTORE, name: "outer" })).rejects.toThrow(/is external/);
  await virsh("vol-create-as default plain 1M; attach-disk db /var/lib/libvirt/images/plain vdb --config");
  await expect(cluster.snapshots.take("shop", { name: "two" })).rejects.toThrow(/disk vdb has the format raw/);
  expect(await virsh("snapshot-list db --name")).toBe("one\nouter");
});
