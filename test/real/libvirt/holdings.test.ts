import { memoryStore } from "drover";
import { expect, onTestFinished, test } from "vitest";
import {
  ABRUPT,
  addImage,
  adopted,
  allVolumes,
  applyOne,
  cleanUpAfterEach,
  defineByHand,
  expectOnly,
  fileOf,
  isStamped,
  lab,
  openCluster,
  seedFile,
  single,
  stamp,
  stopped,
  untilCalibrated,
  withXml,
} from "./harness.js";

cleanUpAfterEach();

const KEPT = [{ name: "data", size: "16MiB", keep: true }];
const overlay = (more = "") => lab.virsh("host1", [`snapshot-create-as db before --disk-only --atomic ${more}`]);

test("a delete names its snapshots and takes their overlays, and the next VM gets only the kept disk", async () => {
  const cluster = openCluster();
  const fleet = stopped({ disks: KEPT });
  await applyOne(cluster, fleet);
  await stamp("host1", await fileOf("host1", "db"));
  await overlay("--diskspec vda,file=/var/lib/libvirt/images/any-name");
  await stamp("host1", await fileOf("host1", "db", "vdb"));
  expect(await cluster.plan(fleet)).toMatchObject({ steps: [], warnings: [] });

  expect((await cluster.destroy("shop")).steps[0]?.loses).toEqual(["root disk", "snapshot before"]);
  expect(await allVolumes()).toEqual([
    expect.stringMatching(/data-data.before$/),
    expect.stringMatching(/data-data.qcow2$/),
  ]);
  await applyOne(cluster, fleet);
  expect(await isStamped("host1", await fileOf("host1", "db"))).toBe(false);
  expect(await isStamped("host1", await fileOf("host1", "db", "vdb"))).toBe(true);
  await cluster.destroy("shop", { deleteKeptDisks: true });
  await expectOnly([]);
});

test("volumes that a delete had to spare are named, and never come back in the next VM", async () => {
  const cluster = openCluster();
  const fleet = stopped({ disks: [...KEPT, { name: "logs", size: "1MiB" }] });
  await applyOne(cluster, fleet);
  const files = [await fileOf("host1", "db"), await fileOf("host1", "db", "vdc")];
  for (const [index, file] of files.entries()) {
    await stamp("host1", file);
    await lab.shell("host1", `qemu-img create -f qcow2 -F qcow2 -b ${file} /var/lib/libvirt/images/top${index}`);
  }
  const { steps, warnings } = await cluster.destroy("shop");
  expect(steps[0]?.loses).toEqual(["definition"]);
  expect(warnings.join()).toMatch(/root.* is not deleted, because top0 is built on it/);

  await lab.shell("host1", "rm /var/lib/libvirt/images/top?");
  await applyOne(cluster, fleet);
  for (const target of ["vda", "vdc"])
    expect(await isStamped("host1", await fileOf("host1", "db", target))).toBe(false);
  for (const file of files) expect(await isStamped("host1", file)).toBe(true);
});

test("a new seed and a new image leave what a snapshot needs, until it has gone", async () => {
  const images = await addImage("next.qcow2");
  const cluster = openCluster();
  await applyOne(cluster, stopped({ cloudInit: { user: "one" } }));
  const [root, seed] = [await fileOf("host1", "db"), await fileOf("host1", "db", "vdz")];
  const sums = () => lab.shell("host1", `sha256sum ${root} ${seed}`);
  await overlay();
  const before = await sums();

  const next = (user: string) => stopped({ image: "next.qcow2", cloudInit: { user } });
  expect((await cluster.plan(next("two"))).warnings.join()).toMatch(/as long as its snapshots need them: before/);
  await applyOne(cluster, next("two"), true);
  expect((await lab.virsh("host1", ["domblklist", "db"])).match(/-seed-/g)).toHaveLength(1);
  expect(await seedFile("host1", "db", "user-data")).toContain("two");
  expect(await sums()).toBe(before);

  await lab.virsh("host1", ["snapshot-delete db before --metadata"]);
  await expectOnly([await applyOne(cluster, next("three"))], images);
});

test("a VM under overlays moves with its data, and leaves none of them", async () => {
  const cluster = openCluster();
  await applyOne(cluster, stopped());
  await overlay("--no-metadata");
  await stamp("host1", await fileOf("host1", "db"));
  await expectOnly([await applyOne(cluster, stopped({ placement: { host: "host2" } }))]);
  expect(await isStamped("host2", await fileOf("host2", "db"))).toBe(true);
  expect(await seedFile("host2", "db", "meta-data")).toContain("db");
});

test("a delete is refused while the VM's pool is not active", async () => {
  const cluster = openCluster();
  await applyOne(cluster, stopped({ storage: "shared" }));
  await lab.virsh("host1", ["pool-destroy shared"]);
  const refusal = await cluster.destroy("shop").catch((error) => error);
  await lab.virsh("host1", ["pool-start shared"]);
  expect(refusal.message).toMatch(/in no active pool of host1/);
  await cluster.destroy("shop");
  await expectOnly([]);
});

test("a detached disk is reported, keeps the VM from moving, and is not deleted unnamed", async () => {
  const cluster = openCluster();
  const fleet = stopped({ placement: {}, disks: KEPT });
  const { host } = await applyOne(cluster, fleet);
  await lab.virsh(host, ["detach-disk db vda --config; detach-disk db vdb --config"]);
  expect((await cluster.plan(fleet)).warnings.join()).toMatch(/db has no root disk/);
  const volumes = await allVolumes();
  await expect(cluster.migrate("shop", "db", host === "host1" ? "host2" : "host1")).rejects.toThrow(/detached volume/);
  await expect(cluster.destroy("shop")).rejects.toThrow(/disk data, which is kept/);
  expect(await allVolumes()).toEqual(volumes);
  expect((await cluster.destroy("shop", { deleteKeptDisks: true })).steps[0]?.loses).toEqual([
    "root disk",
    "disk data",
  ]);
  await expectOnly([]);
});

test("an encrypted disk is never copied, and on shared storage moves only to a host with its secret", async () => {
  const uuid = "6f1c7e52-0b7d-4c53-9a52-3f4d1c0aa001";
  const addSecret = async (host: string): Promise<void> => {
    await lab.virsh(host, ["secret-define", "/dev/stdin"], `<secret><uuid>${uuid}</uuid></secret>`);
    onTestFinished(async () => void (await lab.virsh(host, ["secret-undefine", uuid])));
  };
  const luks = "--object secret,id=s,data=test -o encrypt.format=luks,encrypt.key-secret=s,encrypt.iter-time=10";
  await lab.shell(
    "host1",
    `cd /var/lib/libvirt && ${untilCalibrated(`qemu-img create -f qcow2 ${luks} images/locked 1M`)} && cp images/locked shared/`,
  );
  const disk = (folder: string): string =>
    `<disk type='file'><driver name='qemu' type='qcow2'/><source file='/var/lib/libvirt/${folder}/locked'><encryption format='luks'><secret type='passphrase' uuid='${uuid}'/></encryption></source><target dev='vdb'/></disk>`;
  await defineByHand("host1", { devices: disk("images") });
  await addSecret("host2");
  const cluster = openCluster();
  await cluster.apply(adopted({ state: "stopped", disks: [{ name: "vdb", size: "1MiB" }] }));
  await expect(cluster.migrate("shop", "db", "host2", { dryRun: true })).rejects.toThrow(/vdb is encrypted/);
  await expect(cluster.plan(adopted({ state: "stopped", disks: [{ name: "vdb", size: "2MiB" }] }))).rejects.toThrow(
    /encrypted, so it can grow only while/,
  );

  await lab.virsh("host1", ["detach-disk db vdb --config"]);
  await lab.virsh("host1", ["attach-device", "db", "/dev/stdin", "--config"], disk("shared"));
  await expect(cluster.migrate("shop", "db", "host3")).rejects.toThrow(/lacks the libvirt secret/);
  await cluster.migrate("shop", "db", "host2");
  expect(await lab.virsh("host2", ["dumpxml", "db"])).toMatch(/shared\/locked'>\s*<encryption format='luks'/);
});

test("a stopped VM's UEFI variables move with it, its TPM keeps it in place, and a delete names both", async () => {
  const cluster = openCluster();
  const on = (host: string, more = {}) => stopped({ firmware: "uefi", placement: { host }, ...more });
  const { id } = await applyOne(cluster, on("host1"));
  const variables = (host: string) =>
    lab.shell(host, `cd /var/lib/libvirt/qemu/nvram; for f in ${id}*; do [ ! -e $f ] || sha256sum $f; done`);
  await lab.virsh("host1", ["start db --paused; destroy db"]);
  await lab.shell("host1", `printf mine | dd of=/var/lib/libvirt/qemu/nvram/${id}_VARS.fd bs=1 seek=9000 conv=notrunc`);
  const before = await variables("host1");
  await expectOnly([await applyOne(cluster, on("host2"))]);
  expect([await variables("host1"), await variables("host2")]).toEqual(["", before]);
  expect(await lab.virsh("host2", ["pool-list --name"])).not.toContain("drover");

  const tpm = withXml("<tpm model='tpm-crb'><backend type='emulator' version='2.0'/></tpm>");
  await applyOne(cluster, on("host2", tpm));
  await expect(cluster.plan(on("host1", tpm))).rejects.toThrow(/TPM moves only while it runs/);
  expect((await cluster.destroy("shop", { dryRun: true })).steps[0]?.loses).toEqual([
    "root disk",
    "TPM state",
    "UEFI variables",
  ]);

  await applyOne(cluster, on("host2", { firmware: "bios", driverOptions: { libvirt: {} } }));
  await cluster.destroy("shop");
  expect(await variables("host2")).toBe("");
});

test("a running VM takes its TPM and UEFI variables along, but not to a host where another domain has that file", async () => {
  const tpm = "<tpm model='tpm-crb'><backend type='emulator' version='2.0'/></tpm>";
  for (const host of ["host1", "host3"]) await defineByHand(host, { machine: "q35", isUefi: true, devices: tpm });
  await lab.shell(
    "host3",
    "virsh -q 'start db --paused'; virsh dumpxml db --migratable >/run/db; virsh -q 'destroy db; define /run/db; domrename db older'",
  );
  await lab.virsh("host1", ["start db --paused"]);
  const cluster = openCluster();
  const [vm] = (await cluster.apply(adopted())).vms;
  const state = (host: string) =>
    lab.shell(host, `cd /var/lib/libvirt; ls -d swtpm/${vm!.id} qemu/nvram/db_VARS.fd 2>/dev/null; true`);
  await expect(cluster.migrate("shop", "db", "host3")).rejects.toThrow(/older keeps its UEFI variables in/);
  await cluster.migrate("shop", "db", "host2");
  expect([await state("host1"), await state("host2")]).toEqual(["", `qemu/nvram/db_VARS.fd\nswtpm/${vm!.id}`]);
});

test("UEFI variables that only a domain's name points to outlast a rename and a move", async () => {
  await defineByHand("host1", { machine: "q35", isUefi: true, folder: "shared" });
  await lab.virsh("host1", ["start db --paused; destroy db"]);
  await lab.shell("host1", "printf mine | dd of=/var/lib/libvirt/qemu/nvram/db_VARS.fd bs=1 seek=9000 conv=notrunc");
  const cluster = openCluster();
  await cluster.apply(adopted({ state: "stopped" }));
  expect((await cluster.destroy("shop", { dryRun: true })).steps[0]?.loses).toContain("UEFI variables");
  await applyOne(cluster, adopted({ state: "stopped", name: "ledger", key: "db" }));
  await cluster.migrate("shop", "db", "host2");
  const file = /<nvram[^>]*>([^<]+)/.exec(await lab.virsh("host2", ["start ledger --paused; dumpxml ledger"]))?.[1];
  expect(await lab.shell("host2", `dd if=${file} bs=1 skip=9000 count=4`)).toBe("mine");
});

test("a delete of an adopted VM names the disk that it leaves, and does not call it lost", async () => {
  const file = await defineByHand("host1");
  const cluster = openCluster();
  await cluster.apply(adopted({ state: "stopped" }));
  await expect(cluster.apply({ name: "shop", vms: [] })).rejects.toMatchObject({ code: "data-loss" });
  const { steps, warnings } = await cluster.destroy("shop");
  expect([steps[0]?.loses, warnings.join()]).toEqual([["definition"], expect.stringContaining(file)]);
});

const withoutHost3 = (store: ReturnType<typeof memoryStore>) =>
  openCluster(
    { ...ABRUPT, hosts: ["qemu+ssh://host1/system", "qemu+ssh://host2/system"] },
    { store, goneHosts: ["host3"] },
  );

test("a VM whose host is gone is built again around its shared disks, and loses only the local one", async () => {
  const store = memoryStore();
  const disks = [
    { name: "near", size: "1MiB", storage: "default" },
    { name: "far", size: "1MiB" },
  ];
  const fleet = single({ state: "stopped", storage: "shared", disks });
  await applyOne(openCluster({ hosts: ["qemu+ssh://host3/system"] }, { store }), fleet);
  const root = await fileOf("host3", "db");
  await stamp("host3", root);

  const { steps, vms } = await withoutHost3(store).apply(fleet, { allowDataLoss: true });
  expect(steps[0]?.loses).toEqual(["disk near"]);
  expect(await fileOf(vms[0]!.host!, "db")).toBe(root);
  expect(await isStamped("host1", root)).toBe(true);
});

test("an adopted VM whose host is gone is not rebuilt while its own disk is intact", async () => {
  const store = memoryStore();
  await defineByHand("host3", { folder: "shared" });
  const fleet = adopted({ state: "stopped", image: "base.qcow2" });
  await openCluster({}, { store }).apply(fleet);
  await expect(withoutHost3(store).apply(fleet, { allowDataLoss: true })).rejects.toThrow(/shared\/db.qcow2 is intact/);
});
