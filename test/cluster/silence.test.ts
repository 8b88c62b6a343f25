import { DroverError, memoryStore } from "drover";
import { decodeMark, type Inventory } from "drover/driver";
import { describe, expect, it } from "vitest";
import { actions, failure, setUp, vmFleet, webFleet } from "../support/cluster.js";

const db = vmFleet({ name: "db" });

describe("a silent host", () => {
  it("costs only its own VMs, which are unknown and keep their values", async () => {
    const { cluster, lab, vm } = setUp();
    await cluster.apply(webFleet({ count: 3 }));
    lab.setReachable(vm("web-1").host, false);
    expect((await cluster.hosts()).map(({ state }) => state).sort()).toEqual(["unreachable", "up", "up"]);
    expect((await cluster.vms({ fleet: "shop" }))[0]).toMatchObject({
      key: "web-1",
      state: "unknown",
      id: vm("web-1").id,
    });

    const error = await failure(cluster.apply(webFleet({ count: 4, vm: { cpus: 2 } })));
    expect([error.code, error.result.blocked.map(({ key }) => key)]).toEqual(["blocked", ["web-1"]]);
    expect(lab.truth().map(({ cpus }) => cpus)).toEqual([1, 2, 2, 2]);
    expect(error.result.vms.map(({ state }) => state).sort()).toEqual(["running", "running", "running", "unknown"]);

    expect((await failure(cluster.destroy("shop"))).code).toBe("blocked");
    expect(lab.truth().map(({ name }) => name)).toEqual(["web-1"]);
    expect((await cluster.registry.list("lan")).map(({ value }) => value)).toEqual(vm("web-1").addresses);
  });

  it("blocks a VM that must move to grow, whose room then goes to no other", async () => {
    const { cluster, lab } = setUp({ hosts: ["a", "b"].map((name) => ({ name, cpus: 16, memory: "4608MiB" })) });
    await cluster.apply(webFleet({ count: 2, vm: { memory: "2GiB", placement: { host: "a" } } }));
    lab.setReachable("b", false);
    const { steps, blocked } = await cluster.plan(webFleet({ count: 3, vm: { memory: "3GiB" } }));
    expect([steps, blocked.map(({ key }) => key).sort()]).toEqual([[], ["web-1", "web-2", "web-3"]]);
  });

  it("counts its VMs as unavailable", async () => {
    const { cluster, lab, vm } = setUp();
    const rollout = { minAvailable: 2 };
    await cluster.apply(webFleet({ count: 3, rollout }));
    lab.setReachable(vm("web-1").host, false);
    expect((await failure(cluster.apply(webFleet({ count: 3, rollout, vm: { cpus: 2 } })))).code).toBe("floor");
    expect(lab.truth().map(({ boots }) => boots)).toEqual([1, 1, 1]);
  });

  it("may hold a VM that moved there since it was last seen", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(db);
    lab.move("db", "c");
    lab.setReachable("c", false);
    expect(await cluster.plan(db)).toMatchObject({ steps: [], blocked: [{ key: "db" }] });
  });

  it("stops creates and leaves destroy unfinished if the store was lost", async () => {
    const { cluster, lab, vm, open } = setUp();
    await cluster.apply(webFleet({ count: 3 }));
    lab.setReachable(vm("web-1").host, false);
    const rebuilt = open({ store: memoryStore() });
    for (let run = 0; run < 2; run++)
      expect((await failure(rebuilt.apply(webFleet({ count: 3 })))).code).toBe("blocked");
    expect(lab.truth()).toHaveLength(3);
    expect((await failure(rebuilt.destroy("shop"))).result.blocked).toMatchObject([{ key: "*" }]);
  });

  it("stops new addresses if the store was lost", async () => {
    const { cluster, lab, vm, open } = setUp();
    await cluster.apply(vmFleet({ name: "far" }, { name: "near", networks: [] }));
    lab.setReachable(vm("far").host, false);
    const { steps, blocked } = await open({ store: memoryStore() }).plan(vmFleet({ name: "far" }, { name: "near" }));
    expect([steps, blocked.map(({ key }) => key)]).toEqual([[], ["far", "near"]]);
  });

  it("stops creates once a mark shows another store's hand", async () => {
    const { cluster, lab, vm, open } = setUp();
    await cluster.apply(webFleet({ count: 1 }));
    await open({ store: memoryStore() }).apply(webFleet({ count: 3 }));
    lab.setReachable(vm("web-3").host, false);
    for (let run = 0; run < 2; run++)
      expect((await failure(cluster.apply(webFleet({ count: 3 })))).code).toBe("blocked");
    expect(lab.truth()).toHaveLength(3);
  });

  it("includes a recorded one that has left the configuration", async () => {
    const { cluster, lab, vm } = setUp();
    await cluster.apply(db);
    const { host } = vm("db");
    lab.intercept(async ({ op }, next) => {
      const seen = (await next()) as Inventory;
      return op === "observe" || op === "lookup"
        ? { ...seen, found: [], hosts: seen.hosts?.filter(({ name }) => name !== host) }
        : seen;
    });
    expect((await cluster.plan(db)).blocked[0]?.reason).toContain("not in the configuration");
  });

  it("that is declared gone has its VMs recreated only with allowDataLoss, and its return is a conflict", async () => {
    const { cluster, lab, vm, open } = setUp({ uniqueIds: false });
    await cluster.apply(db);
    const { host, addresses } = vm("db");
    lab.setReachable(host, false);
    const without = open({ goneHosts: [host] });
    expect((await failure(without.apply(db))).code).toBe("data-loss");
    const [recreated] = (await without.apply(db, { allowDataLoss: ["db"] })).vms;
    expect(recreated).toMatchObject({ addresses, state: "running" });

    lab.setReachable(host, true);
    expect((await cluster.plan(db)).blocked[0]?.reason).toContain("runs on several hosts");
    await cluster.resolve("shop", "db", { keep: { host: recreated!.host! } });
    expect(lab.truth()).toMatchObject([{ host: recreated!.host }]);
    expect(await cluster.plan(db)).toMatchObject({ steps: [], blocked: [] });
  });
});

describe("a platform that does not answer", () => {
  it("blocks every key, but wrong credentials are an error", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(db);
    let code: "unreachable" | "auth-failed" = "unreachable";
    lab.intercept(() => Promise.reject(new DroverError(code, "No.")));
    expect((await cluster.plan(vmFleet({ name: "db" }, { name: "new" }))).blocked.map(({ key }) => key)).toEqual([
      "db",
      "new",
    ]);
    code = "auth-failed";
    expect((await failure(cluster.plan(db))).code).toBe("auth-failed");
  });
});

describe("a VM that one look misses", () => {
  it.each([
    ["with its store", false],
    ["without it", true],
  ])("is found by the second, %s", async (_when, isLost) => {
    const { cluster, lab, open } = setUp();
    await cluster.apply(db);
    const stop = lab.intercept(async (_call, next) => {
      stop();
      return { ...((await next()) as Inventory), found: [] };
    });
    expect((await open(isLost ? { store: memoryStore() } : {}).apply(db)).steps).toEqual([]);
  });
});

describe("a copy that a migration left behind", () => {
  async function withTwin() {
    const context = setUp({ uniqueIds: false });
    await context.cluster.apply(db);
    context.lab.move("db", "c", { leaveCopy: true });
    return { ...context, twin: () => context.lab.truth().find(({ host }) => host !== "c") };
  }

  it("is a warning, and is never started", async () => {
    const { cluster, twin } = await withTwin();
    const { vms, warnings } = await cluster.apply(vmFleet({ name: "db", cpus: 2 }));
    expect([vms, warnings]).toMatchObject([[{ host: "c", cpus: 2 }], [expect.stringContaining("stale copy")]]);
    expect(twin()).toMatchObject({ state: "stopped", cpus: 1, boots: 1 });
  });

  it("is unknown while the other host is silent, and a conflict once the VM is gone", async () => {
    const { cluster, lab } = await withTwin();
    lab.setReachable("c", false);
    expect((await cluster.plan(db)).blocked[0]?.reason).toContain("may run elsewhere");
    lab.setReachable("c", true);
    lab.delete("db");
    expect((await cluster.plan(db)).blocked[0]?.reason).toContain("stale copy");
    await cluster.resolve("shop", "db", { keep: {} });
    expect((await cluster.apply(db)).vms).toMatchObject([{ state: "running" }]);
  });

  it("is told from a VM that Drover stopped itself", async () => {
    const { cluster, lab } = setUp({ uniqueIds: false });
    await cluster.apply(vmFleet({ name: "db", state: "stopped" }));
    lab.setReachable("c", false);
    expect(actions(await cluster.apply(db))).toEqual(["update db"]);
  });
});

describe("a mark that cannot be read", () => {
  it.each([
    ["damaged", '{"drover":1,"fleet":', false],
    ["damaged", '{"drover":1,"fleet":', true],
    ["newer Drover", '{"drover":3,"fleet":"shop","key":"db"}', true],
  ])("(%s: %s) blocks its key and is not overwritten", async (word, text, isStoreLost) => {
    const { cluster, lab, open, writes } = setUp();
    await cluster.apply(db);
    writes.length = 0;
    lab.intercept(async ({ op }, next) => {
      const seen = (await next()) as Inventory;
      if (op !== "observe" && op !== "lookup") return seen;
      return { ...seen, found: seen.found.map((found) => ({ ...found, mark: undefined, ...decodeMark(text) })) };
    });
    const error = await failure(
      open(isStoreLost ? { store: memoryStore() } : {}).apply(vmFleet({ name: "db", adopt: true })),
    );
    expect([error.result.blocked[0].reason, writes]).toEqual([expect.stringContaining(word), []]);
  });
});
