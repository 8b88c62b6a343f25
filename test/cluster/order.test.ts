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

  describe("because it has outgrown a host that it shares", () => {
    /** Both members are on `a`, beside a stranger. Neither can grow there until the other has left. */
    async function crowded(rollout: GroupSpec["rollout"] = {}) {
      const world = setUp();
      const sized = (memory: string, vm = {}) =>
        webFleet({ count: 2, vm: { memory, ...vm }, rollout: { minAvailable: 1, floorTimeout: "30s", ...rollout } });
      world.lab.add({ name: "stranger", host: "a", memory: "20GiB" });
      await world.cluster.apply(sized("20GiB", { placement: { host: "a" } })).catch(() => {});
      for (const name of ["web-1", "web-2"]) world.lab.setMobility(name, "cold");
      return { ...world, larger: sized("30GiB") };
    }

    it("puts an unfinished member back in service, although its own change needs the room", async () => {
      const serving = new Set<string>();
      let isBalancerUp = false;
      let fewest = 2;
      const { cluster, larger } = await crowded({
        before({ key }) {
          if (serving.delete(key)) fewest = Math.min(fewest, serving.size);
        },
        after: ({ key }) => (isBalancerUp ? serving.add(key) : Promise.reject(new Error("The balancer is down."))),
      });
      isBalancerUp = true;
      expect(actions(await cluster.apply(larger))).toEqual(["migrate web-1", "update web-1", "update web-2"]);
      expect([fewest, serving.size]).toEqual([1, 2]);
    });

    it("gives way to the move of a member that is stopped anyway", async () => {
      const { cluster, lab, larger } = await crowded();
      lab.setState("web-2", "stopped");
      expect(actions(await cluster.apply(larger))).toEqual(["migrate web-2", "update web-1", "update web-2"]);
    });
  });

  it("waits for a stopped member that grows where nothing leaves, or that has moved already", async () => {
    for (const host of ["c", "b"]) {
      const { cluster, lab } = setUp();
      const pinned = (first: string, second: string, memory: string) =>
        webFleet({
          rollout: { minAvailable: 1, floorTimeout: "30s" },
          members: [first, second].map((it, at) => ({ name: `web-${at + 1}`, ...on(it), memory })),
        });
      await cluster.apply(pinned("a", "c", "1GiB"));
      lab.setMobility("web-1", "cold");
      lab.setState("web-2", "stopped");
      const steps = actions(await cluster.apply(pinned("b", host, "2GiB")));
      expect(steps.slice(-3)).toEqual(["update web-2", "migrate web-1", "update web-1"]);
    }
  });

  it("is refused, with the way out, while the member's last change awaits its gate", async () => {
    const { cluster } = setUp({ healthy: ({ image }) => image !== "broken" });
    const rollout = { health: { tcp: { port: 80 } }, healthTimeout: "10s" };
    const pinned = (host: string, image: string) => webFleet({ count: 1, vm: { ...on(host), image }, rollout });
    await cluster.apply(pinned("a", "debian"));
    await failure(cluster.apply(pinned("a", "broken"), { allowDataLoss: true }));
    expect((await failure(cluster.plan(pinned("b", "debian")))).message).toMatch(/an apply that leaves it where it is/);
    for (const host of ["a", "b"]) await cluster.apply(pinned(host, "debian"), { allowDataLoss: true });
  });

  it("leaves it off if it is declared as stopped", async () => {
    const { cluster, lab, vm } = setUp();
    await cluster.apply(vmFleet({ name: "db", ...on("a") }));
    lab.setMobility("db", "cold");
    const { steps } = await cluster.apply(vmFleet({ name: "db", ...on("b"), state: "stopped" }));
    expect(steps[0]).toMatchObject({ action: "migrate", downtime: "stop" });
    expect(vm("db")).toMatchObject({ host: "b", state: "stopped", boots: 1 });
  });

  it("is not needed for a member that a move which was cut off has left stopped", async () => {
    const { cluster, lab, clock, vm } = setUp({ stopTime: "10s" });
    await cluster.apply(fleet(3, "a"));
    lab.setMobility("web-1", "cold");
    const abort = new AbortController();
    clock.setTimer(5000, () => abort.abort());
    await failure(cluster.apply(fleet(3, "b"), { signal: abort.signal }));
    lab.setState("web-2", "stopped");
    await cluster.apply(fleet(3, "b"));
    expect(vm("web-1")).toMatchObject({ host: "b", state: "running", boots: 2 });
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

  describe("in a group that waits for another, which grows on the host that it leaves", () => {
    async function resize(memory: string) {
      const { cluster, lab } = setUp();
      const both = (host: string, memory: string) =>
        shop({ name: "db", count: 1, vm: { ...on("a"), memory } }, ...fleet(2, host, { after: ["db"] }).groups!);
      lab.add({ name: "stranger", host: "a", memory: "23GiB" });
      await cluster.apply(both("a", "1GiB"));
      lab.setMobility("web-1", "cold");
      lab.setState("web-2", "stopped");
      return cluster.apply(both("c", memory));
    }

    it("waits for a stopped member if the other group has room anyway", async () => {
      expect(actions(await resize("2GiB"))).toEqual(["update db-1", "update web-2", "migrate web-1"]);
    });

    it("is refused up front if the other group needs its room", async () => {
      expect((await failure(resize("40GiB"))).message).toMatch(/web-2 can only be started after the move/);
    });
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
