import { describe, expect, it } from "vitest";
import { actions, failure, setUp, small, vmFleet, webFleet } from "../support/cluster.js";

describe("overrides", () => {
  it("change one counted member, by name or number", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(webFleet({ count: 3 }));
    const result = await cluster.apply(webFleet({ count: 3, overrides: { "web-1": { cpus: 2 }, 3: { cpus: 4 } } }));
    expect(actions(result)).toEqual(["update web-1", "update web-3"]);
    expect(Object.fromEntries(lab.truth().map(({ name, cpus }) => [name, cpus]))).toEqual({
      "web-1": 2,
      "web-2": 1,
      "web-3": 4,
    });
  });

  it.each([
    [{ overrides: { "web-9": {} } }, "groups[0].overrides.web-9"],
    [{ omit: [1], overrides: { "web-1": {} } }, "groups[0].overrides.web-1"],
    [{ overrides: { "web-1": { cpu: 2 } } }, "groups[0].overrides.web-1.cpu"],
    [{ overrides: { "web-1": { placement: { host: "z" } } } }, "groups[0].overrides.web-1.placement.host"],
    [{ members: [{ name: "a" }], overrides: { a: {} } }, "groups[0].overrides"],
    [{ formerly: ["web"] }, "groups[0].formerly[0]"],
  ])("%j is refused at %s", async (group, path) => {
    expect((await failure(setUp().cluster.plan(webFleet(group)))).problems.map((it) => it.path)).toEqual([path]);
  });
});

describe("a group's formerly", () => {
  it.each([
    [{ count: 2 }],
    [{ count: 2, overrides: { "pg-1": { formerly: ["older"] } } }],
    [{ members: [{ name: "pg-1" }, { name: "pg-2" }] }],
  ])("renames the members of %j and keeps their VMs", async (group) => {
    const { cluster } = setUp();
    const identities = ({ vms }) => vms.map(({ id, address }) => [id, address]);
    const before = identities(await cluster.apply(webFleet({ name: "db", count: 3 })));
    const fleet = webFleet({ name: "pg", formerly: ["db"], ...group });
    const result = await cluster.apply(fleet, { allowDataLoss: ["db-3"] });
    expect(actions(result)).toEqual(["update pg-1", "update pg-2", "delete db-3"]);
    expect(identities(result)).toEqual(before.slice(0, 2));
    expect((await cluster.plan(webFleet({ name: "pg", count: 2 }))).steps).toEqual([]);
  });
});

it('adopt: "required" adopts, and never creates', async () => {
  const { cluster, lab } = setUp();
  const fleet = { name: "shop", vms: [{ name: "mail", image: "debian", adopt: "required" as const }] };
  expect((await failure(cluster.apply(fleet))).problems[0].path).toBe("vms[0].adopt");
  lab.add({ name: "mail", host: "a" });
  expect([actions(await cluster.apply(fleet)), actions(await cluster.plan(fleet))]).toEqual([["adopt mail"], []]);
  lab.delete("mail");
  expect([(await failure(cluster.apply(fleet))).code, lab.truth()]).toEqual(["invalid-input", []]);
});

describe("a VM that is hands off", () => {
  const fleet = (cpus: number, minAvailable = 1, handsOff = true) =>
    webFleet({ count: 3, vm: { cpus }, rollout: { minAvailable }, overrides: { "web-3": { handsOff } } });
  async function start() {
    const world = setUp();
    await world.cluster.apply(fleet(1, 1, false));
    world.writes.length = 0;
    return { ...world, touched: () => world.writes.filter((write) => write.endsWith("web-3")) };
  }

  it("gets no write, counts as down, and catches up afterwards", async () => {
    const { cluster, lab, touched } = await start();
    let fewest = 2;
    lab.watch(() => {
      fewest = Math.min(
        fewest,
        lab.truth().filter(({ name, state }) => name !== "web-3" && state === "running").length,
      );
    });
    const result = await cluster.apply(fleet(2));
    await cluster.restart(fleet(2));
    expect([actions(result), result.vms.length, touched(), fewest]).toEqual([
      ["update web-1", "update web-2"],
      3,
      [],
      1,
    ]);
    expect(result.warnings).toEqual([expect.stringContaining("web-3 is hands off")]);
    expect((await failure(cluster.plan(fleet(4, 2)))).code).toBe("floor");
    expect(actions(await cluster.apply(fleet(2, 1, false)))).toEqual(["update web-3"]);
  });

  it("keeps its address while it is missing, and blocks nothing while its host is silent", async () => {
    const { cluster, lab, vm } = await start();
    const { host, addresses } = vm("web-3");
    lab.setReachable(host, false);
    expect((await cluster.apply(fleet(1))).vms.map(({ state }) => state)).toEqual(["running", "running", "unknown"]);
    lab.setReachable(host, true);
    lab.delete("web-3");
    expect(actions(await cluster.apply(fleet(1)))).toEqual([]);
    await cluster.apply(fleet(1, 1, false));
    expect(vm("web-3").addresses).toEqual(addresses);
  });

  it("is left alone by operations that do not have the declaration", async () => {
    const { cluster, vm, touched } = await start();
    await cluster.apply(fleet(1));
    const { host } = vm("web-3");
    for (const call of [
      () => cluster.destroy("shop"),
      () => cluster.drain(host, { unmovable: "stop" }),
      () => cluster.migrate("shop", "web-3", vm("web-1").host),
    ])
      expect((await failure(call())).message).toContain("hands off");
    expect(touched()).toEqual([]);
    await cluster.apply(fleet(1, 1, false));
    await cluster.destroy("shop");
  });
});

describe("only", () => {
  const fleet = (cpus: number, vms = ["db", "old"], minAvailable = 2) => ({
    ...webFleet({ count: 3, vm: { cpus }, rollout: { minAvailable } }),
    vms: vms.map((name) => ({ ...small, name, cpus })),
  });

  it("does that part, and says what is left out", async () => {
    const { cluster, writes } = setUp();
    await cluster.apply(fleet(1));
    writes.length = 0;
    const result = await cluster.apply(fleet(2, ["db", "new"], 1), { only: { keys: ["web-2"] } });
    expect([actions(result), result.leftOut, result.vms.length]).toEqual([
      ["update web-2"],
      ["db", "new", "old", "web-1", "web-3"],
      5,
    ]);
    expect(result.warnings).toEqual([expect.stringContaining("Left out")]);
    expect(writes.filter((write) => !write.endsWith("web-2"))).toEqual([]);
    const rest = await cluster.apply(fleet(2, ["db"]), {
      only: { groups: ["web"], keys: ["old"] },
      allowDataLoss: true,
    });
    expect([actions(rest).sort(), rest.leftOut]).toEqual([["delete old", "update web-1", "update web-3"], ["db"]]);
  });

  it("still counts the whole group for the floor", async () => {
    const { cluster, lab, vm } = setUp();
    await cluster.apply(fleet(1));
    lab.delete("web-3");
    expect([(await failure(cluster.apply(fleet(2), { only: { keys: ["web-1"] } }))).code, vm("web-1").cpus]).toEqual([
      "floor",
      1,
    ]);
  });

  it("is not stopped by the trouble of other VMs", async () => {
    const { cluster, lab } = setUp();
    const on = (name: string, host: string) => ({ name, placement: { host } });
    await cluster.apply(vmFleet(on("db", "a"), on("far", "c")));
    lab.setReachable("c", false);
    const result = await cluster.apply(vmFleet({ ...on("db", "a"), cpus: 2 }, on("far", "c"), on("lost", "z")), {
      only: { keys: ["db"] },
    });
    expect([actions(result), result.leftOut]).toEqual([["update db"], ["far", "lost"]]);
  });

  it("is kept by a saved plan, in a format that the first release refuses", async () => {
    const { cluster } = setUp();
    const plan = JSON.parse(JSON.stringify(await cluster.plan(fleet(1), { only: { keys: ["db"] } })));
    expect([plan.version, actions(await cluster.apply(fleet(1), { plan }))]).toEqual([2, ["create db"]]);
  });

  it.each([[{ keys: ["bd"] }], [{ groups: ["wbe"] }], [{}], [{ key: ["db"] }]])("%j is refused", async (only) => {
    const { cluster, writes } = setUp();
    const { problems } = await failure(cluster.apply(fleet(1), { only }));
    expect([problems[0].path, writes]).toEqual([expect.stringContaining("only"), []]);
  });
});
