import type { DriverContext, Found } from "drover/driver";
import { describe, expect, it, onTestFinished } from "vitest";
import { Killed } from "../../lab/proxmox/index.js";
import { lab, one, STATEFUL } from "./support.js";

/** A lab, with a driver whose capabilities are called as the core would. */
async function bench(...args: Parameters<typeof lab>) {
  const made = await lab(...args);
  const driver = made.newDriver();
  onTestFinished(() => driver.close());
  const warnings: string[] = [];
  const context: DriverContext = {
    ...{ signal: new AbortController().signal, clock: made.clock, beforeWrite() {}, progress() {} },
    warn: (message) => warnings.push(message),
    once: (_key, read) => read(),
  };
  const find = async (name = "db"): Promise<Found> =>
    (await driver.observe(context)).found.find((each) => each.name === name)!;
  const parts = driver.capabilities as Required<NonNullable<typeof driver.capabilities>>;
  return { ...made, ...parts, driver, context, warnings, find };
}

describe("a snapshot", () => {
  it("says whether the freeze worked, and is listed among those taken by hand", async () => {
    const { pve, reach, snapshots, context, warnings, find } = await bench();
    await reach(one());
    const have = await find();
    await snapshots.take(have, "frozen", context);
    pve.guest("db").refusesFreeze = true;
    await snapshots.take(have, "refused", context);
    pve.guest("db").agent = "silent";
    await snapshots.take(have, "silent", context);
    pve.snapshot("db", "by-hand");
    expect(
      (await snapshots.list(have, context)).map(({ name, consistency, mark }) => [name, consistency, mark?.key]),
    ).toEqual([
      ["frozen", "quiesced", "db"],
      ["refused", "crash", "db"],
      ["silent", "crash", "db"],
      ["by-hand", "unknown", undefined],
    ]);
    expect(warnings).toEqual([expect.stringMatching(/refused .* crash-consistent.*failed to freeze/)]);
  });

  it("whose task was killed leaves no freeze, and is taken afresh once the VM is unlocked", async () => {
    const { pve, reach, snapshots, context, find } = await bench();
    await reach(one());
    const have = await find();
    pve.cluster.tasks.onStage = (_task, stage) => {
      if (stage === "snapshot") throw new Killed();
    };
    await expect(snapshots.take(have, "monday", context)).rejects.toThrow(/unexpected status/);
    expect([pve.guest("db").frozen, await snapshots.list(have, context)]).toEqual([true, []]);
    await snapshots.thaw(have, context);
    expect(pve.guest("db").frozen).toBe(false);
    pve.cluster.tasks.onStage = undefined;
    delete pve.guest("db").config.lock;
    expect(await snapshots.take(have, "monday", context)).toMatchObject({ consistency: "quiesced" });
  });

  it("takes a running VM's data back through the cluster, and the next plan shows what else went back", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one(STATEFUL));
    const data = pve.cluster.volume(pve.truth()[0]!.volumes.scsi1!.volid, "pve1")!;
    data.data = "monday";
    expect((await cluster.snapshots.take("shop", { name: "monday" })).snapshots).toMatchObject([
      { consistency: "quiesced" },
    ]);
    const today = one({ ...STATEFUL, memory: "4GiB" });
    await reach(today);
    data.data = "tuesday";
    await expect(cluster.snapshots.restore(today, { name: "monday" })).rejects.toMatchObject({ code: "data-loss" });
    await cluster.snapshots.restore(today, { name: "monday", allowDataLoss: true });
    expect([data.data, pve.guest("db").status]).toEqual(["monday", "running"]);
    expect((await cluster.plan(today)).steps).toMatchObject([{ changes: [{ field: "memory", from: "2GiB" }] }]);
    await cluster.snapshots.delete(today, { name: "monday", allowDataLoss: true });
    expect(pve.guest("db").snapshots.size).toBe(0);
  });

  it("is refused with the reason where Proxmox would fail", async () => {
    const local = { shared: false, content: "images" };
    const { pve, reach, snapshots, context, find } = await bench({
      storages: { tank: { ...local, type: "zfspool" }, thick: { ...local, type: "lvm" } },
    });
    await reach({ name: "shop", vms: ["tank", "thick"].map((name) => ({ name, image: "debian-12", storage: name })) });
    for (const name of ["monday", "tuesday"]) pve.snapshot("tank", name);
    const refusals = [
      ["tank", "take", "1st", /starts with a letter/],
      ["thick", "take", "monday", /cannot have snapshots/],
      ["tank", "restore", "monday", /Delete tuesday first/],
    ] as const;
    for (const [vm, action, name, reason] of refusals) {
      expect(await snapshots.assess(await find(vm), { action, name }, context)).toMatchObject({
        refused: [{ message: expect.stringMatching(reason) }],
      });
    }
  });

  it("is restored with today's name, addresses and newer disks, also by a rerun after a crash", async () => {
    const { pve, cluster, reach, snapshots, context, find, crashAt } = await bench();
    await reach(one({ networks: [{ network: "vmbr0", address: "198.51.100.7/24" }] }));
    pve.snapshot("db", "monday", { vmstate: true });
    const today = one({ ...STATEFUL, name: "pg", key: "db", image: "debian-13", memory: "4GiB", state: "stopped" });
    await reach(today, true);
    const { config, volumes } = pve.truth()[0]!;
    const have = await find("pg");
    expect(await snapshots.assess(have, { action: "restore", name: "monday" }, context)).toMatchObject({
      losses: [{ kind: "root-disk" }],
    });

    await expect(
      snapshots.restore(have, "monday", have.mark!, { ...context, signal: crashAt("/shutdown") }),
    ).rejects.toThrow();
    await snapshots.restore(await find("db"), "monday", have.mark!, context);
    const { scsi1, scsi2, ide2 } = volumes;
    expect(pve.truth()).toMatchObject([
      { status: "stopped", name: "pg", config: { net0: config.net0, ipconfig0: config.ipconfig0 } },
    ]);
    expect(pve.truth()[0]!.volumes).toEqual({
      scsi0: expect.objectContaining({ origin: "debian-12" }),
      scsi1,
      scsi2,
      ide2,
    });
    const [step] = (await cluster.plan(today)).steps;
    expect(step!.changes.map(({ field }) => field)).toEqual(["image", "memory", "cloudInit"]);
  });
});

describe("a program in a guest", () => {
  const request = { command: ["echo", "本番"], maxOutputBytes: 100 };

  it("gives its output as UTF-8, and a signal as 128 and its number", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one());
    pve.cluster.runProgram = (_guest, command, input) => ({ signal: 9, stdout: command[1], stderr: input });
    expect(await cluster.exec("shop", "db", request.command, { input: "開発", timeout: "10d" })).toEqual({
      exitCode: 137,
      stdout: "本番",
      stderr: "開発",
    });
  });

  it("is unsupported only if nothing was started, and never starts twice", async () => {
    const { pve, reach, exec, context, find } = await bench();
    await reach(one());
    const have = await find();
    for (const fault of [{ refusesExec: true }, { refusesExec: false, agent: "silent" }]) {
      Object.assign(pve.guest("db"), fault);
      await expect(exec.run(have, request, context)).rejects.toMatchObject({ code: "unsupported" });
    }
    delete pve.guest("db").agent;
    const stop = pve.intercept(({ path }) => (path.endsWith("/exec") ? "596" : undefined));
    await expect(exec.run(have, request, context)).rejects.toMatchObject({ outcomeUnknown: true });
    stop();
    pve.intercept(
      ({ path }) => void (path.endsWith("/exec-status") && Object.assign(pve.guest("db"), { agent: "silent" })),
    );
    await expect(exec.run(have, request, context)).rejects.toMatchObject({ code: "platform", retryable: false });
    expect(pve.cluster.processes).toHaveLength(2);
  });
});

describe("the console", () => {
  it("is refused with the reason and another way", async () => {
    const { cluster, reach } = await lab();
    await reach(one());
    await expect(cluster.bootLog("shop", "db")).rejects.toMatchObject({
      code: "unsupported",
      message: expect.stringContaining("qm terminal 4000"),
    });
  });
});

describe("discovery", () => {
  it("describes awkward VMs so that the first apply only marks them, and refuses what cannot be adopted", async () => {
    const { pve, cluster } = await lab();
    const config = {
      ...{ bios: "ovmf", efidisk0: "ceph:1", tpmstate0: "ceph:1", scsi1: "ceph:500", scsi2: "ceph:0.5,serial=logs" },
      ...{ net0: "virtio,bridge=gone0,tag=40,mtu=1,firewall=1", net3: "e1000,bridge=vmbr1", ide2: "ceph:cloudinit" },
      ...{ ipconfig0: "ip=198.51.100.7/24,gw=198.51.100.1,ip6=2001:db8::7/64", ipconfig3: "ip6=2001:db8:1::7/64" },
      ...{ cipassword: "hunter2", sockets: "2", cores: "2", vcpus: "3", protection: "1", onboot: "1", tags: "b;a" },
    };
    pve.cluster.bridges.add("gone0");
    pve.addGuest({ vmid: 101, name: "nas", config }).pending.memory = "8192";
    pve.cluster.bridges.delete("gone0");
    pve.snapshot("nas", "monday");
    pve.addGuest({ vmid: 102, name: "diskless", running: false, config: { scsi0: null, boot: null, net0: "virtio" } });
    pve.addGuest({ vmid: 103, name: "asleep" });
    pve.hibernate(103);
    pve.addGuest({ vmid: 104, name: "container", type: "lxc" });
    const settings = () => pve.truth().map(({ config: { description: _mark, ...rest }, boots }) => [rest, boots]);
    const before = settings();

    const discovery = await cluster.discover({ name: "estate" });
    const { fleet, skipped, unsaid } = discovery;
    expect(skipped.map(({ id }) => id).sort()).toEqual(["103", "104"]);
    expect(JSON.stringify(discovery)).not.toContain("hunter2");
    expect(fleet.vms).toContainEqual(
      expect.objectContaining({ cpus: 3, disks: [{ name: "logs", size: "512MiB", keep: true }] }),
    );
    for (const thing of ["TPM state", "snapshot monday", "firewall on net0", "scsi1"]) {
      expect(JSON.stringify(unsaid)).toContain(thing);
    }
    expect((await cluster.plan(fleet)).steps).toMatchObject(Array(2).fill({ action: "adopt", impact: "none" }));
    await cluster.apply(fleet);
    expect([settings(), pve.guest(101).pending, (await cluster.plan(fleet)).steps]).toEqual([
      before,
      { memory: "8192" },
      [],
    ]);
  });
});

describe("failover", () => {
  it("makes a VM an HA resource for as long as it is declared", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one({ failover: true }));
    expect(pve.guest("db").ha).toMatchObject({ requested: "started" });
    delete pve.guest("db").ha;
    expect((await cluster.plan(one({ failover: true }))).steps).toMatchObject([
      { impact: "none", changes: [{ field: "failover" }] },
    ]);
    await reach(one({ failover: true }));
    await reach(one());
    expect(pve.guest("db")).toMatchObject({ boots: 1 });
    expect(pve.guest("db").ha).toBeUndefined();

    pve.guest("db").ha = { delayMs: 10, comment: "Ask the DBAs" };
    await reach(one({ failover: true }));
    await reach(one());
    expect(pve.guest("db").ha).toEqual({ delayMs: 10, comment: "Ask the DBAs" });
  });

  it("is refused for anything that would die with the node", async () => {
    const { cluster } = await lab();
    for (const spec of [
      { storage: "local-lvm" },
      { disks: [{ name: "data", size: "1GiB", storage: "local-lvm" }] },
    ] as const) {
      await expect(cluster.plan(one({ ...spec, failover: true }))).rejects.toThrow(/would die with the VM's node/);
    }
  });

  it("knows a dead node's VMs without it, and waits for the HA manager to start them on their own disks", async () => {
    const { pve, open, reach, failover, context } = await bench();
    await reach(one({ ...STATEFUL, failover: true }));
    await reach(one({ ...STATEFUL, failover: true, memory: "4GiB" }));
    const { node, volumes } = pve.truth()[0]!;
    const recovery = pve.guest("db").ha!;
    delete recovery.recoversAfterMs;
    pve.setNodeUp(node, false);
    const [lost] = await failover.list(context);
    expect(lost).toMatchObject({ id: "4000", name: "db", host: node, cpus: 2, memoryMiB: 4096, mark: { key: "db" } });
    recovery.requested = "disabled";
    expect(await failover.assess(lost!, context)).toHaveProperty("refused");

    recovery.requested = "started";
    async function fence(): Promise<void> {
      recovery.recoversAfterMs = 20_000;
      pve.setNodeUp(node, false);
    }
    const withoutTheStore = open({}, { fence });
    expect((await withoutTheStore.failover(node)).vms).toMatchObject([{ id: "4000", state: "running" }]);
    expect(pve.truth()).toMatchObject([{ status: "running", volumes, node: expect.not.stringMatching(node) }]);
    expect((await withoutTheStore.plan(one({ ...STATEFUL, failover: true, memory: "4GiB" }))).steps).toEqual([]);
  });
});
