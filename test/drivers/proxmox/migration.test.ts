import { describe, expect, it } from "vitest";
import { Failure } from "../../lab/proxmox/index.js";
import { group, lab, one, STATEFUL } from "./support.js";

const at = (host: string) => ({ placement: { host } });

describe("a migration", () => {
  it("takes local disks along while the guest runs", async () => {
    const { pve, cluster, reach } = await lab();
    const fleet = one({ ...STATEFUL, storage: "local-lvm" });
    const [{ host } = { host: "" }] = await reach(fleet);
    const to = host === "pve2" ? "pve3" : "pve2";
    const { identity } = pve.truth()[0]!.volumes.scsi1!;
    await cluster.migrate("shop", "db", to);
    expect(pve.truth()).toMatchObject([
      { node: to, boots: 1, status: "running", volumes: { scsi1: { identity, node: to } } },
    ]);
    expect((await cluster.plan(fleet)).steps).toEqual([]);
  });

  it("of an HA member resolves only once the VM is on the target", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one(at("pve1")));
    pve.guest("db").ha = { delayMs: 30_000 };
    await cluster.apply(one(at("pve2")));
    expect(pve.guest("db")).toMatchObject({ node: "pve2", ha: { state: "started" } });
  });

  it("that the HA manager ignores times out, naming the real host", async () => {
    const { pve, open, reach } = await lab();
    await reach(one(at("pve1")));
    pve.guest("db").ha = { delayMs: 0, ignores: true };
    await expect(open({ waitTimeout: "20s" }).apply(one(at("pve2")))).rejects.toThrow(/to reach pve2\. It is on pve1/);
  });

  it("that aborts gives the cause from the task's log, and one that fails only in its clean-up counts", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one(at("pve1")));
    const failAt = (name: string) => (_task: unknown, stage: string) => {
      if (stage === name) throw new Failure("no space left on target");
    };
    pve.cluster.tasks.onStage = failAt("transfer");
    await expect(cluster.apply(one(at("pve2")))).rejects.toThrow(/migration aborted.*no space left on target/);
    expect(pve.truth()).toMatchObject([{ node: "pve1", status: "running" }]);
    pve.cluster.tasks.onStage = failAt("clean up");
    expect(await reach(one(at("pve2")))).toMatchObject([{ host: "pve2" }]);
  });

  it("is waited for, not repeated, by a rerun after a crash", async () => {
    const { pve, cluster, open, reach, writes } = await lab();
    await reach(one(at("pve1")));
    const crash = new AbortController();
    const rerun = open();
    const planned = new Promise((resolve) => rerun.on("plan", resolve));
    pve.cluster.tasks.onStage = async (_task, stage) => {
      if (stage !== "transfer") return;
      crash.abort();
      await planned;
    };
    await expect(cluster.apply(one(at("pve2")), { signal: crash.signal })).rejects.toThrow();
    expect(await reach(one(at("pve2")), false, rerun)).toMatchObject([{ host: "pve2", state: "running" }]);
    expect(writes().filter(({ path }) => path.endsWith("/migrate"))).toHaveLength(1);
  });

  it("with a mapped device restarts the VM, also after a crash while it is down", async () => {
    const { pve, cluster, reach, crashAt } = await lab();
    await reach(one(at("pve1")));
    pve.guest("db").config.hostpci0 = "mapping=gpu";
    expect((await cluster.plan(one(at("pve2")))).steps).toMatchObject([{ action: "migrate", downtime: "restart" }]);
    await expect(cluster.apply(one(at("pve2")), { signal: crashAt("/migrate") })).rejects.toThrow();
    expect(pve.guest("db").status).toBe("stopped");
    expect(await reach(one(at("pve2")))).toMatchObject([{ host: "pve2", state: "running" }]);
  });

  it("by hand between plan and apply loses nothing", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one());
    const plan = await cluster.plan(one({ cpus: 4 }));
    pve.move("db", "pve3");
    await cluster.apply(one({ cpus: 4 }), { plan });
    expect(pve.truth()).toMatchObject([{ node: "pve3", cpus: 4 }]);
  });
});

describe("maintenance", () => {
  it("drains a node and rebalances afterwards, with no guest restarted", async () => {
    const { pve, cluster, reach } = await lab();
    const countsByNode = () =>
      ["pve1", "pve2", "pve3"].map((name) => pve.truth().filter(({ node }) => node === name).length);
    await reach(group(6));
    expect(await cluster.drain("pve1")).toMatchObject({ empty: true });
    expect(countsByNode()).toEqual([0, 3, 3]);
    await cluster.uncordon("pve1");
    await cluster.rebalance();
    expect(countsByNode()).toEqual([2, 2, 2]);
    expect(pve.truth()).toMatchObject(Array(6).fill({ boots: 1, status: "running" }));
    expect([(await cluster.rebalance()).steps, (await cluster.plan(group(6))).steps]).toEqual([[], []]);
  });

  it("gives each guest that cannot leave its reason, before anything moves", async () => {
    const { pve, cluster, reach, writes } = await lab({
      storages: { solo: { type: "zfspool", shared: false, content: "images", nodes: ["pve1"] } },
    });
    pve.addTemplate({ vmid: 9005, name: "solo", storage: "solo" });
    const vms = [
      { name: "free" },
      { name: "gpu" },
      { name: "iso" },
      { name: "linked", image: "solo", clone: "linked" as const },
      { name: "bound", image: "solo" },
    ];
    await reach({ name: "shop", defaults: { image: "debian-12" }, vms });
    for (const { name } of vms) pve.move(name, "pve1");
    pve.guest("gpu").config.hostpci0 = "0000:01:00.0";
    pve.guest("iso").config.ide0 = "local:iso/tools.iso,media=cdrom";
    pve.requests.length = 0;

    const { blocked } = await cluster.drain("pve1", { dryRun: true });
    expect(Object.fromEntries(blocked.map(({ key, reason }) => [key.replace("shop/", ""), reason]))).toEqual({
      gpu: expect.stringContaining("hostpci0"),
      iso: expect.stringContaining("tools.iso"),
      linked: expect.stringContaining("linked clone"),
      bound: expect.stringContaining("unavailable storages: solo"),
    });
    await expect(cluster.drain("pve1")).rejects.toMatchObject({ code: "blocked" });
    expect(writes()).toEqual([]);
  });
});
