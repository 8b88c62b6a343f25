import type { VmSpec } from "drover";
import { describe, expect, it } from "vitest";
import { Failure } from "../../lab/proxmox/index.js";
import { lab, one, STATEFUL } from "./support.js";

const KEPT = { disks: [{ name: "data", size: "1GiB", keep: true }] } satisfies Partial<VmSpec>;

describe("a deletion's plan", () => {
  it("names all that an adopted VM would lose, and nothing that survives", async () => {
    const { pve, cluster } = await lab();
    pve.addGuest({ vmid: 100, name: "owner", running: false });
    const config = { scsi1: "ceph:500", scsi2: "ceph:vm-100-disk-0", efidisk0: "ceph:1", tpmstate0: "ceph:1" };
    const nas = pve.addGuest({ vmid: 101, name: "nas", config });
    nas.config.unused0 = pve.cluster.allocate("ceph:vm-101-disk-9", "pve1", 101, 2 ** 30).volid;
    pve.snapshot("nas", "monday");
    await cluster.apply({ name: "shop", vms: [{ name: "nas", adopt: true }] });

    const { steps, warnings } = await cluster.destroy("shop", { dryRun: true });
    expect(steps[0]!.loses).toEqual([
      "root disk",
      "undeclared disk scsi1 (ceph:vm-101-disk-1, 500GiB)",
      "firmware variables",
      "TPM state",
      "detached volume ceph:vm-101-disk-9",
      "snapshot monday",
    ]);
    expect(warnings).toEqual([expect.stringMatching(/vm-100-disk-0 .* stays/)]);
    await cluster.destroy("shop");
    expect(pve.cluster.volumes.filter(({ owner }) => owner < 9000)).toMatchObject([{ volid: "ceph:vm-100-disk-0" }]);
  });

  it("says what stays beside kept disks, and is refused while a snapshot holds the root disk", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one({ ...KEPT, firmware: "uefi", driverOptions: { proxmox: { config: { tpmstate0: "ceph:1" } } } }));
    const { tpmstate0, scsi1 } = pve.truth()[0]!.volumes;
    pve.snapshot("db", "monday");
    await expect(cluster.destroy("shop", { dryRun: true })).rejects.toThrow(/snapshots \(monday\)/);
    pve.guest("db").snapshots.clear();
    const { steps, warnings } = await cluster.destroy("shop");
    expect(steps[0]!.loses).toEqual(["root disk", "firmware variables"]);
    expect(warnings).toEqual([expect.stringMatching(/tpmstate0 of db\) stays/)]);
    expect(pve.truth()[0]!.volumes).toEqual({ tpmstate0, scsi1 });
  });

  it("is followed by a warning of a volume that Proxmox could not free", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one());
    pve.cluster.volumes.find(({ owner }) => owner === 4000)!.isStuck = true;
    expect((await cluster.destroy("shop")).warnings).toEqual([expect.stringMatching(/Could not remove disk 'ceph:/)]);
  });
});

describe("a kept disk", () => {
  it("that a rollback has detached is neither erased nor replaced by an empty one", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one());
    pve.snapshot("db", "before");
    await reach(one(KEPT));
    const data = pve.truth()[0]!.volumes.scsi1!;
    pve.rollBack("db", "before");
    pve.guest("db").snapshots.clear();
    await expect(cluster.plan(one(KEPT))).rejects.toThrow(data.volid);
    await expect(cluster.destroy("shop")).rejects.toThrow(data.volid);
    expect(pve.truth()[0]!.volumes.unused0).toEqual(data);

    Object.assign(pve.guest("db").config, { scsi1: `${data.volid},serial=data,size=1G` });
    delete pve.guest("db").config.unused0;
    expect(await reach(one(KEPT))).toMatchObject([{ disks: [{ id: data.volid }] }]);
  });

  it.each(["pve3", "pve2"])("on shared storage is not abandoned with pve3, if the store has it on %s", async (host) => {
    const { pve, store, open, reach } = await lab();
    await reach(one({ ...STATEFUL, placement: { host } }));
    if (host !== "pve3") pve.move("db", "pve3");
    const before = pve.truth();
    pve.setNodeUp("pve3", false);
    const apply = open({}, { store, goneHosts: ["pve3"] }).apply(one(STATEFUL), { allowDataLoss: true });
    await expect(apply).rejects.toThrow(/intact on shared storage.*vm-4000-disk-1.*mv \/etc\/pve\/nodes\/pve3/s);
    expect(pve.truth()).toEqual(before);
  });

  it("has a holder that is not offered as an image", async () => {
    const { cluster, reach } = await lab();
    await reach(one(KEPT));
    await cluster.destroy("shop");
    const plan = cluster.plan({ name: "other", vms: [{ name: "a", image: "no-such-thing" }] });
    await expect(plan).rejects.toThrow(/Choose from: debian-12, debian-13\./);
  });
});

describe("a snapshot", () => {
  it("blocks the removal of a disk that it holds, in the plan and if it appears later", async () => {
    const { pve, cluster, reach } = await lab();
    const withDisk = one({ disks: [{ name: "logs", size: "1GiB" }] });
    await reach(withDisk);
    pve.intercept(({ params }) => void (params.delete === "scsi1" && pve.snapshot("db", "monday")));
    await expect(cluster.apply(one({ disks: [] }), { allowDataLoss: true })).rejects.toThrow(/snapshot of db/);
    expect(pve.guest("db")).toMatchObject({ status: "running", boots: 1, pendingDelete: new Map() });
    await expect(cluster.plan(one({ disks: [] }))).rejects.toThrow(/snapshot holds this disk \(monday\)/);
    await reach(withDisk);
  });

  it("keeps a replaced root disk, and a rollback by hand shows in the next plan", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one({ cloudInit: { user: "old" } }));
    pve.snapshot("db", "monday");
    const fleet = one({ image: "debian-13", cloudInit: { user: "new" } });
    expect((await cluster.plan(fleet)).warnings).toEqual([expect.stringMatching(/old root disk .* \(monday\)/)]);
    await reach(fleet, true);
    pve.rollBack("db", "monday");
    const [step] = (await cluster.plan(fleet)).steps;
    expect(step!.changes).toContainEqual({ field: "image", from: "debian-12", to: "debian-13" });
    expect(step!.changes).toContainEqual(expect.objectContaining({ field: "cloudInit", from: "(rolled back)" }));
    await reach(fleet, true);
    expect(pve.truth()).toMatchObject([{ volumes: { scsi0: { origin: "debian-13" } }, config: { ciuser: "new" } }]);
  });

  it("on a local disk makes a move cold, or impossible, unless the disk is replicated", async () => {
    const { pve, cluster, reach } = await lab({
      storages: { tank: { type: "zfspool", shared: false, content: "images" } },
    });
    const vms = ["local-lvm", "tank"].map((storage) => ({ name: storage, storage, image: "debian-12" }));
    const fleet = { name: "shop", vms };
    await reach(fleet);
    for (const { name } of vms) {
      pve.move(name, "pve1");
      pve.snapshot(name, "monday");
    }
    await expect(cluster.migrate(fleet, "local-lvm", "pve2")).rejects.toThrow(/cannot move its snapshots \(monday\)/);
    expect((await cluster.migrate(fleet, "tank", "pve2")).steps).toMatchObject([{ impact: "restart" }]);
    pve.guest("tank").replicatedTo = "pve1";
    await expect(cluster.migrate(fleet, "tank", "pve3")).rejects.toThrow(/no replica/);
    await cluster.migrate(fleet, "tank", "pve1");
    expect(pve.guest("tank")).toMatchObject({ node: "pve1", status: "running", boots: 2 });
  });
});

describe("a hibernated VM", () => {
  it("is resumed if it should run, left alone if not, and takes no other change", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one({ state: "stopped" }));
    pve.hibernate("db");
    expect((await cluster.plan(one({ state: "stopped" }))).steps).toEqual([]);
    await expect(cluster.plan(one({ cpus: 4 }))).rejects.toThrow(/hibernated/);
    await reach(one());
    expect(pve.guest("db")).toMatchObject({ status: "running", boots: 0 });
  });

  it("can be deleted, and the plan names its memory", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one());
    pve.hibernate("db");
    expect((await cluster.destroy("shop")).steps[0]!.loses).toEqual(["root disk", "hibernated memory"]);
    expect([pve.truth(), pve.orphans()]).toEqual([[], []]);
  });
});

describe("a disk that was changed by hand", () => {
  it("fails its resize with the remedy if the volume is larger than its record", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one());
    pve.cluster.volume(pve.truth()[0]!.volumes.scsi0!.volid, "pve1")!.bytes = 8 * 2 ** 30;
    await expect(cluster.apply(one({ rootDisk: "8GiB" }))).rejects.toThrow(/qm rescan --vmid 4000/);
  });

  it("is warned of if it is the root disk and is gone", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one());
    delete pve.guest("db").config.scsi0;
    expect((await cluster.plan(one())).warnings).toEqual([expect.stringMatching(/no root disk in scsi0/)]);
  });
});

describe("Proxmox's own words", () => {
  it("reach the result from a task that warns, and the error from the log of one that fails", async () => {
    const { pve, cluster } = await lab();
    pve.cluster.tasks.onStage = (task, stage) => {
      if (stage !== "fork" || task.type !== "qmclone") return;
      task.warnings = 1;
      task.log.push("WARN: thin pool is nearly full");
    };
    expect((await cluster.apply(one({ state: "stopped" }))).warnings).toEqual([expect.stringMatching(/thin pool/)]);
    pve.cluster.bridges.delete("vmbr0");
    await expect(cluster.apply(one())).rejects.toThrow(/exited with code 1.*bridge 'vmbr0' does not exist/);
  });

  it("do not leave the keys of a write that failed halfway to the next start", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one({ state: "stopped" }));
    pve.intercept(({ params: { memory, description } }) => {
      if (!memory) return;
      Object.assign(pve.guest("db").pending, { memory, description });
      throw new Failure("no space left on device");
    });
    await expect(cluster.apply(one({ state: "stopped", memory: "4GiB" }))).rejects.toThrow(/no space left/);
    expect(pve.guest("db").pending).toEqual({});
  });
});
