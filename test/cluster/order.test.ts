import type { Fleet, GroupSpec } from "drover";
import { describe, expect, it } from "vitest";
import { healthy, range } from "../maintenance/support.js";
import { actions, failure, setUp, small, vmFleet, webFleet } from "../support/cluster.js";

const on = (host: string) => ({ ...small, placement: { host } });
const shop = (...groups: GroupSpec[]): Fleet => ({ name: "shop", groups });
const names = (lab: ReturnType<typeof setUp>["lab"]) =>
  lab
    .truth()
    .map(({ name }) => name)
    .sort();

describe("work that needs a blocked key", () => {
  const blue = { name: "blue", count: 2, vm: on("a") };
  const green = { name: "green", count: 2, vm: on("b") };
  const [oldVm, newVm] = [
    { name: "old", ...on("a") },
    { name: "new", ...on("b") },
  ];

  it.each<[string, Fleet, Fleet]>([
    ["a dropped group", shop(blue), shop(green)],
    ["a group that is scaled to nothing", shop(blue), shop({ ...blue, count: 0 }, green)],
    ["a member", webFleet({ members: [oldVm] }), webFleet({ members: [newVm] })],
    ["a VM outside groups", vmFleet(oldVm), vmFleet(newVm)],
    ["a VM that a group takes over from", vmFleet(oldVm), shop(green)],
  ])("keeps %s until what replaces it exists", async (_, before, next) => {
    const { cluster, lab } = setUp();
    await cluster.apply(before);
    const old = names(lab);
    lab.setReachable("b", false);
    expect((await cluster.plan(next)).warnings.join()).toMatch(/Nothing is done to .* while .* blocked/);
    const error = await failure(cluster.apply(next, { allowDataLoss: true }));
    expect(error.code).toBe("blocked");
    expect(error.message).toMatch(/Nothing is done to (blue|old)/);
    expect(names(lab)).toEqual(old);

    lab.setReachable("b", true);
    await cluster.apply(next, { allowDataLoss: true });
    expect(names(lab).filter((name) => old.includes(name))).toEqual([]);
  });

  it("holds back the groups that come after it, and lets its siblings and other groups go on", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(shop(blue));
    lab.setReachable("b", false);
    const fleet = shop(
      { ...blue, count: 1 },
      { name: "db", vm: small, members: [{ name: "db-1" }, { name: "db-2", ...on("b") }] },
      { name: "app", count: 1, vm: small, after: ["db"] },
      { name: "web", count: 1, vm: small, after: ["app"] },
    );
    const { result } = await failure(cluster.apply(fleet, { allowDataLoss: true }));
    expect(names(lab)).toEqual(["blue-1", "db-1"]);
    expect(result.steps.filter((it) => it.outcome === "skipped").map((it) => it.key)).toEqual(["app-1", "web-1"]);
  });

  it("destroys a group only once those that come after it are gone", async () => {
    const { cluster, lab } = setUp();
    const fleet = shop(blue, { ...green, after: ["blue"] });
    await cluster.apply(fleet);
    lab.setReachable("b", false);
    expect((await failure(cluster.destroy(fleet))).code).toBe("blocked");
    expect(names(lab)).toHaveLength(4);
  });

  it("restarts a group whatever has become of one that is not selected", async () => {
    const { cluster, lab, vm } = setUp();
    const fleet = shop(green, { ...blue, after: ["green"] });
    await cluster.apply(fleet);
    lab.setReachable("b", false);
    await cluster.restart(fleet, { group: "blue" });
    expect([vm("blue-1").boots, vm("blue-2").boots]).toEqual([2, 2]);
  });
});

describe("a move that restarts a member", () => {
  const fleet = (count: number, host: string, group: Partial<GroupSpec> = {}) =>
    webFleet({
      rollout: { maxUnavailable: 1, floorTimeout: "30s" },
      members: Array.from({ length: count }, (_, at) => ({ name: `web-${at + 1}`, ...(at === 0 && on(host)) })),
      ...group,
    });

  it("waits for the new members that its floor counts", async () => {
    const { cluster, lab, vm } = setUp();
    await cluster.apply(fleet(3, "a"));
    lab.setMobility("web-1", "cold");
    const seen = range(lab, () => healthy(lab));
    expect(actions(await cluster.apply(fleet(4, "b")))).toEqual(["create web-4", "migrate web-1"]);
    expect([vm("web-1").host, seen.min]).toEqual(["b", 3]);
  });

  it("waits for a member that is to be started", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(fleet(3, "a"));
    lab.setMobility("web-1", "cold");
    lab.setState("web-2", "stopped");
    const seen = range(lab, () => healthy(lab));
    expect(actions(await cluster.apply(fleet(3, "b")))).toEqual(["update web-2", "migrate web-1"]);
    expect(seen.min).toBe(2);
  });

  it("keeps the order of groups", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(fleet(3, "a"));
    lab.setMobility("web-1", "cold");
    const started: string[] = [];
    cluster.on("step:start", ({ key }) => started.push(key));
    await cluster.apply(shop(...fleet(4, "b", { after: ["db"] }).groups!, { name: "db", count: 1, vm: on("c") }));
    expect(started).toEqual(["db-1", "web-4", "web-1"]);
  });

  it("is refused up front if the member that it needs fits only where it leaves", async () => {
    const { cluster, lab, writes } = setUp();
    const big = (name: string, host: string) => ({ name, ...on(host), memory: "40GiB" });
    const rollout = { maxUnavailable: 1 };
    await cluster.apply(webFleet({ rollout, members: [big("web-1", "a"), big("web-2", "c")] }));
    lab.setMobility("web-1", "cold");
    writes.length = 0;
    const members = [big("web-1", "b"), big("web-2", "c"), big("web-3", "a")];
    const error = await failure(cluster.apply(webFleet({ rollout, members })));
    expect(error.message).toMatch(/web-1 must restart to move.*web-3 can only be created after/);
    expect(writes).toEqual([]);
  });
});

describe("a driver's concurrency", () => {
  it("holds for every write of every group and operation", async () => {
    const { lab, open, clock } = setUp();
    const cluster = open({ drivers: [{ ...lab, traits: { ...lab.traits, concurrency: 2 } }] });
    const writing = { now: 0, most: 0 };
    lab.intercept(async (call, next) => {
      if (!call.writes) return next();
      writing.most = Math.max(writing.most, ++writing.now);
      await clock.sleep(1000);
      return next().finally(() => writing.now--);
    });
    const fleet = (name: string, cpus: number): Fleet => ({
      name,
      groups: ["x", "y", "z"].map((it) => ({
        name: name + it,
        count: 4,
        vm: { ...small, cpus },
        rollout: { minAvailable: "50%" },
      })),
    });
    await Promise.all([cluster.apply(fleet("p", 1)), cluster.apply(fleet("q", 1))]);
    await Promise.all([cluster.apply(fleet("p", 2)), cluster.restart(fleet("q", 1))]);
    await Promise.all([cluster.drain("a"), cluster.destroy("q")]);
    expect(writing.most).toBe(2);
  });

  it("is not taken up by a VM at its health gate", async () => {
    const { lab, open } = setUp();
    const cluster = open({ drivers: [{ ...lab, traits: { ...lab.traits, concurrency: 1 } }] });
    const fleet = (cpus: number) => webFleet({ vm: { cpus }, rollout: { maxUnavailable: 3, minReady: "1m" } });
    await cluster.apply(fleet(1));
    const events: string[] = [];
    cluster.on("rollout", ({ type }) => events.push(type));
    await cluster.apply(fleet(2));
    expect(events.slice(0, 3)).toEqual(["started", "started", "started"]);
  });
});
