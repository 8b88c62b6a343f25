import { type ClusterOptions, createCluster, type Fleet, memoryStore } from "drover";
import { crashableRunner } from "drover/testing";
import { describe, expect, it } from "vitest";
import { failure, pools, setUp, small, vmFleet, webFleet } from "../support/cluster.js";

const shared = { ...small, storage: "shared", failover: true };
const db = { name: "db", ...shared, protect: true, disks: [{ name: "data", size: "1GiB" }] };

/** The fleet's VMs all run on the host `a`, and `doubled` says whether any VM has run twice since. */
async function onA(fleet: Fleet = vmFleet(db), { uniqueIds = false, hosts = "abc" } = {}) {
  const world = setUp({ uniqueIds, hosts: [...hosts].map((name) => ({ name, cpus: 16, memory: "64GiB" })) });
  const { lab, open } = world;
  const fenced: string[] = [];
  const fence = (host: string) => {
    fenced.push(host);
    return lab.fence(host);
  };
  const runner = (more: Partial<ClusterOptions> = {}) => open({ fence, ...more });
  const cluster = runner();
  for (const { key, host } of (await cluster.apply(fleet)).vms)
    if (host !== "a") await cluster.migrate(fleet, key, "a");
  const running = () => lab.truth().filter(({ state }) => state === "running");
  const seen = { doubled: false };
  lab.watch(() => {
    seen.doubled ||= new Set(running().map(({ id }) => id)).size < running().length;
  });
  const bringBack = (host: string) => {
    lab.setReachable(host, true);
    lab.powerOn(host);
  };
  return { ...world, fleet, cluster, runner, fence, fenced, running, seen, bringBack };
}

describe.each([false, true])("failover (unique ids: %s)", (uniqueIds) => {
  it("fences the host, and starts its VM elsewhere as it was", async () => {
    const { cluster, lab, fleet, running, seen, fenced, bringBack } = await onA(undefined, { uniqueIds });
    const [{ id, macs, addresses, rootDisk, disks, memoryMiB }] = running();
    lab.writeDisk(disks[0].id, "orders");
    lab.setReachable("a", false);
    const result = await cluster.failover("a");
    expect(result).toMatchObject({ fenced: ["a"], stranded: [], steps: [{ key: "db", outcome: "done", loses: [] }] });
    expect(running()).toMatchObject([{ id, macs, addresses, rootDisk, disks, memoryMiB, host: result.vms[0].host }]);
    expect([lab.readDisk(disks[0].id), fenced, seen.doubled]).toEqual(["orders", ["a"], false]);
    expect(await cluster.plan(fleet)).toMatchObject({ steps: [], blocked: [] });
    expect((await cluster.failover("a")).steps).toEqual([]);

    bringBack("a");
    expect((await cluster.apply(fleet)).steps).toEqual([]);
    expect(lab.truth()).toMatchObject([{ state: "running", stale: false }]);
    expect(lab.readDisk(disks[0].id)).toBe("orders");
  });

  it.each(["failover", "apply"])("is finished by %s wherever it is killed", async (next) => {
    for (let point = 1; ; point += Number(process.env.DROVER_STRIDE ?? 7)) {
      const { lab, store, clock, fence, cluster, fleet, running, seen, bringBack } = await onA(undefined, {
        uniqueIds,
      });
      lab.setReachable("a", false);
      const doomed = crashableRunner({ drivers: [lab], store, pools, clock, fence }, (at): void => {
        if (at === point) doomed.crash();
      });
      if ((await doomed.run(createCluster(doomed.options).failover("a"))) !== "crashed")
        return expect(point).toBeGreaterThan(20);
      if (next === "failover") {
        await cluster.failover("a");
        expect(running().map(({ host }) => host === "a")).toEqual([false]);
        expect((await cluster.plan(fleet)).steps).toEqual([]);
      }
      bringBack("a");
      await cluster.apply(fleet);
      expect(lab.truth()).toMatchObject([{ state: "running" }]);
      expect([seen.doubled, await store.list("cluster/outages/")]).toEqual([false, []]);
    }
  });

  it("works after the store was lost with the host, and keeps the VM's address taken", async () => {
    const { runner, lab, running, fleet, bringBack } = await onA(undefined, { uniqueIds });
    const [{ addresses }] = running();
    lab.powerOff("a");
    const cluster = runner({ store: memoryStore() });
    await cluster.failover("a");
    expect(running()).toMatchObject([{ name: "db", addresses }]);
    expect((await cluster.registry.list("lan")).map(({ value }) => value)).toEqual(addresses);
    bringBack("a");
    await runner({ store: memoryStore() }).apply(fleet);
    expect(lab.truth()).toHaveLength(1);
  });
});

describe("failover starts nothing", () => {
  it("without a fence or a person's word", async () => {
    const { open, lab, running } = await onA();
    lab.powerOff("a");
    expect((await failure(open().failover("a"))).message).toContain("fenced: true");
    expect(await open().failover("a", { dryRun: true })).toMatchObject({ steps: [{ outcome: "skipped" }] });
    expect(running()).toEqual([]);
    await open().failover("a", { fenced: true });
    expect(running()).toHaveLength(1);
  });

  it.each([
    ["throws", () => Promise.reject(new Error("The BMC is down."))],
    ["returns false", () => false],
    ["never ends", () => new Promise(() => {})],
  ])("if the fence %s", async (_, fence) => {
    const { runner, lab, writes } = await onA();
    lab.setReachable("a", false);
    writes.length = 0;
    expect(await failure(runner({ fence }).failover("a"))).toMatchObject({ code: "fence-failed", host: "a" });
    expect(writes).toEqual([]);
  });

  it("if the host answers, before the fence or after it", async () => {
    const { cluster, runner, lab, fenced, running } = await onA();
    expect((await failure(cluster.failover("a", { fenced: true }))).message).toContain("a answers");
    lab.setReachable("a", false);
    const error = await failure(runner({ fence: () => lab.setReachable("a", true) }).failover("a"));
    expect([error.code, fenced, running().map(({ host }) => host)]).toEqual(["conflict", [], ["a"]]);
  });

  it("if most hosts are silent", async () => {
    const { cluster, lab, fenced } = await onA();
    for (const host of "ab") lab.setReachable(host, false);
    expect((await failure(cluster.failover("a"))).message).toContain("2 of 3 hosts do not answer");
    expect(fenced).toEqual([]);
  });

  it("that may have been moved by hand to another silent host, until that is off too", async () => {
    const { cluster, lab, seen, running } = await onA(undefined, { hosts: "abcde" });
    lab.move("db", "b");
    for (const host of "ab") lab.setReachable(host, false);
    expect((await failure(cluster.failover("a"))).message).toContain("on another silent host: b");
    await cluster.failover("b");
    expect([running().length, seen.doubled]).toEqual([1, false]);
  });

  it("in a dry run, which also fences and writes nothing", async () => {
    const { cluster, lab, store, fenced } = await onA();
    lab.setReachable("a", false);
    const before = [lab.truth(), await store.list("")];
    expect(await cluster.failover("a", { dryRun: true })).toMatchObject({ fenced: ["a"], steps: [{ key: "db" }] });
    expect([lab.truth(), await store.list(""), fenced]).toEqual([...before, []]);
  });
});

describe("a failover", () => {
  it("lists the VMs that cannot come back, and brings back the rest in their declared state", async () => {
    const fleet = vmFleet(
      db,
      { name: "local" },
      { name: "pinned", ...shared, placement: { host: "a" } },
      { name: "idle", ...shared, state: "stopped" },
    );
    const { cluster, lab, running } = await onA(fleet);
    lab.powerOff("a");
    const { code, result } = await failure(cluster.failover("a"));
    expect([code, running().map(({ name }) => name)]).toEqual(["blocked", ["db"]]);
    expect(result.stranded).toMatchObject([
      { key: "pinned", reason: "It is pinned to a." },
      { key: "local", reason: expect.stringContaining("failover: true") },
    ]);
    expect(lab.truth().filter(({ name, stale }) => name === "idle" && !stale)[0].host).not.toBe("a");
  });

  it("leaves a host on if none of its VMs could start elsewhere", async () => {
    const { cluster, lab, fenced } = await onA(vmFleet({ name: "local" }));
    lab.setReachable("a", false);
    expect((await cluster.failover("a")).stranded).toHaveLength(1);
    expect(fenced).toEqual([]);
  });

  it("keeps a required spread unless told otherwise, and runs the gate and the after hook", async () => {
    const { open, lab } = setUp({ uniqueIds: false });
    const cluster = open({ fence: lab.fence });
    const hooks: string[] = [];
    const rollout = {
      health: { tcp: { port: 80 } },
      before: () => hooks.push("before"),
      after: () => hooks.push("after"),
    };
    const fleet = webFleet({ count: 3, spread: "require", vm: shared, rollout });
    await cluster.apply(fleet);
    lab.powerOff("a");
    hooks.length = 0;
    expect((await failure(cluster.failover("a"))).code).toBe("blocked");
    await cluster.failover("a", { relaxSpread: true, fleets: [fleet] });
    expect([lab.truth().filter(({ healthy }) => healthy).length, hooks]).toEqual([3, ["after"]]);
  });

  it("brings back a VM whose second host dies as well", async () => {
    const { cluster, lab, running, fleet, bringBack } = await onA();
    lab.powerOff("a");
    await cluster.failover("a");
    const [{ host }] = running();
    lab.powerOff(host);
    await cluster.failover(host);
    for (const name of ["a", host]) bringBack(name);
    await cluster.apply(fleet);
    expect(lab.truth()).toMatchObject([{ state: "running" }]);
  });

  it("never lets a stale copy stand for a VM that was disowned or deleted meanwhile", async () => {
    const fleet = vmFleet({ name: "x", ...shared }, { name: "y", ...shared });
    const { cluster, lab, bringBack } = await onA(fleet);
    lab.powerOff("a");
    await cluster.failover("a");
    await cluster.disown("shop", "x");
    await cluster.destroy("shop");
    bringBack("a");
    expect(await cluster.vms()).toEqual([]);
    await cluster.heal();
    expect(lab.truth()).toMatchObject([{ name: "x", state: "running", fleet: null }]);
  });
});

describe("heal", () => {
  it("fails a host over once it has been silent for long enough, and only once", async () => {
    const { cluster, lab, clock, fenced, running, bringBack } = await onA();
    lab.setReachable("a", false);
    expect(await cluster.heal()).toMatchObject({ steps: [], waiting: [{ host: "a" }] });
    await clock.sleep(120_000);
    expect(await cluster.heal()).toMatchObject({ steps: [{ key: "db", outcome: "done" }], waiting: [] });
    await cluster.heal();
    expect(fenced).toEqual(["a"]);
    bringBack("a");
    await cluster.heal();
    expect(lab.truth()).toEqual(running());
  });

  it("counts the silence anew after the host has answered", async () => {
    const { cluster, lab, clock, fenced } = await onA();
    for (const isReachable of [false, true, false]) {
      lab.setReachable("a", isReachable);
      await cluster.heal();
      await clock.sleep(120_000);
    }
    expect(fenced).toEqual([]);
  });

  it("starts each VM once with two healers at work", async () => {
    const { runner, lab, fenced, running, seen } = await onA(webFleet({ vm: shared }));
    lab.setReachable("a", false);
    const results = await Promise.all([runner(), runner()].map((it) => it.heal({ silentFor: "0s" })));
    expect(results.flatMap(({ steps }) => steps)).toHaveLength(6);
    expect([running().length, seen.doubled, fenced]).toEqual([6, false, ["a"]]);
  });

  it("leaves alone a host that maintain is rebooting", async () => {
    const { cluster, runner, lab, fenced } = await onA(vmFleet({ ...db, placement: { host: "a" } }));
    const reboot = async () => {
      lab.powerOff("a");
      expect(await runner().heal({ silentFor: "0s" })).toMatchObject({ waiting: [], stranded: [] });
      lab.powerOn("a");
    };
    await cluster.maintain(["a"], reboot, { runId: "r", unmovable: "stop" });
    expect(fenced).toEqual([]);
  });

  it("acts only through a fence", async () => {
    const { open } = await onA();
    expect((await failure(open().heal())).message).toContain("fence");
    expect((await failure(open().heal({ fenced: true } as never))).code).toBe("invalid-input");
  });
});
