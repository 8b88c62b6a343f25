import { DroverError, type Fleet, formatPlan, type GroupRollout, type GroupSpec } from "drover";
import { crashableRunner, type MemoryDriverOptions } from "drover/testing";
import { describe, expect, it, vi } from "vitest";
import { actions, failure, setUp, small, webFleet } from "../support/cluster.js";

const health = { tcp: { port: 80 } };
const larger = { cpus: 2 };

/** A group that is up, and a monitor that samples the truth after every change. */
async function running(count: number, rollout: GroupRollout, driver: Partial<MemoryDriverOptions> = {}) {
  const world = setUp({ bootTime: "10s", healthy: ({ image }) => image !== "broken", ...driver });
  const fleet = (vm: GroupSpec["vm"] = {}, more: Partial<GroupSpec> = {}) =>
    webFleet({ count, vm, rollout: { health, ...rollout }, ...more });
  await world.cluster.apply(fleet());
  const seen = { fewest: count, most: count, downs: [] as string[] };
  let up = world.lab.truth().map(({ name }) => name);
  world.lab.watch(() => {
    const truth = world.lab.truth();
    const now = truth.filter(({ state }) => state === "running").map(({ name }) => name);
    seen.downs.push(...up.filter((name) => !now.includes(name)));
    up = now;
    seen.fewest = Math.min(seen.fewest, truth.filter(({ healthy }) => healthy).length);
    seen.most = Math.max(seen.most, truth.length);
  });
  const doomed = (onPoint: (point: number) => unknown) => {
    const runner = crashableRunner({ drivers: [world.lab], store: world.store, clock: world.clock }, onPoint);
    return { runner, cluster: world.open(runner.options) };
  };
  return { ...world, fleet, seen, doomed };
}

const outcomes = ({ steps }: { steps: { outcome: string }[] }) => steps.map(({ outcome }) => outcome).join(" ");

describe("the floor of a group", () => {
  it("keeps half of six healthy through a resize and a new image", async () => {
    const { cluster, fleet, lab, seen } = await running(6, { minAvailable: "50%" });
    await cluster.apply(fleet(larger));
    await cluster.apply(fleet({ ...larger, image: "next" }), { allowDataLoss: true });
    expect(lab.truth().map(({ cpus, image, healthy }) => [cpus, image, healthy])).toEqual(
      Array(6).fill([2, "next", true]),
    );
    expect(seen.fewest).toBe(3);
  });

  it("with serial 1 writes nothing to a member until the last has passed its gate", async () => {
    const { cluster, fleet, lab } = await running(3, { serial: 1 });
    const early: unknown[] = [];
    lab.intercept((call, next) => {
      if (call.writes && lab.truth().some(({ name, healthy }) => !healthy && name !== call.vm)) early.push(call);
      return next();
    });
    expect(outcomes(await cluster.apply(fleet(larger)))).toBe("done done done");
    expect(early).toEqual([]);
  });

  it.each<[number, GroupRollout, object]>([
    [3, { maxUnavailable: "40%" }, { floor: 2, window: 1 }],
    [5, { minAvailable: "50%" }, { floor: 3, window: 2 }],
    [3, { serial: "25%" }, { floor: 0, batches: [1, 1, 1] }],
  ])("of %i with %j is planned in whole numbers", async (count, rollout, numbers) => {
    const { cluster, fleet } = await running(count, rollout);
    expect((await cluster.plan(fleet(larger))).rollouts).toMatchObject([numbers]);
  });

  it("is printed in the plan", async () => {
    const { cluster, fleet } = await running(5, { minAvailable: "50%" });
    expect(formatPlan(await cluster.plan(fleet(larger)))).toMatch(/3 of 5/);
  });

  it("refuses at plan time a budget that permits no progress", async () => {
    const { cluster, fleet } = await running(1, { minAvailable: "50%" });
    expect((await failure(cluster.plan(fleet(larger)))).problems).toEqual([
      { path: "groups[0].rollout", message: expect.stringContaining("set surge to 1") },
    ]);
  });

  it("spends nothing, and runs no hooks, on a change without downtime", async () => {
    const before = vi.fn();
    const { cluster, fleet, seen } = await running(2, { minAvailable: "100%", before });
    before.mockClear();
    expect(outcomes(await cluster.apply(fleet({ rootDisk: "8GiB" })))).toBe("done done");
    expect([seen.fewest, before.mock.calls]).toEqual([2, []]);
  });

  it.each(["stopped", "sick"])("updates a %s member first, and no other until it is back", async (how) => {
    const { cluster, fleet, lab, seen, vm } = await running(3, { minAvailable: 2 });
    if (how === "sick") lab.setHealthy("web-3", false);
    else lab.setState("web-3", "stopped");
    await cluster.apply(fleet(larger));
    expect([seen.downs, seen.fewest, vm("web-3").cpus]).toEqual([["web-3", "web-1", "web-2"], 2, 2]);
  });

  it("waits while an untouched member is dead", async () => {
    const { cluster, fleet, lab, clock, seen, vm } = await running(3, { minAvailable: 2 });
    clock.setTimer(5000, () => lab.setState("web-3", "stopped"));
    const applying = cluster.apply(fleet(larger));
    await clock.advance(120_000);
    expect([vm("web-1").cpus, vm("web-2").cpus]).toEqual([2, 1]);
    lab.setState("web-3", "running");
    await applying;
    expect(seen.downs).toEqual(["web-1", "web-3", "web-2", "web-3"]);
  });

  it("counts the members of a silent host as unavailable", async () => {
    const { cluster, fleet, lab, seen, vm } = await running(3, { minAvailable: 2, floorTimeout: "1m" });
    lab.setReachable(vm("web-3").host, false);
    expect((await failure(cluster.apply(fleet(larger)))).code).toBe("floor");
    expect(seen.downs).toEqual([]);
  });

  it("is not spent twice by two runners", async () => {
    const { cluster, open, fleet, seen } = await running(3, { minAvailable: 2 });
    await Promise.all([cluster.apply(fleet(larger)), open().restart(fleet())]);
    expect([seen.downs.length, seen.fewest]).toEqual([6, 2]);
  });

  it("is judged again when a member dies while a change is being retried", async () => {
    const { cluster, fleet, lab, vm } = await running(3, { minAvailable: 2, floorTimeout: "1m" });
    let refusals = 0;
    lab.intercept(async ({ op }, next) => {
      if (op !== "converge" || ++refusals > 2) return next();
      lab.setHealthy("web-3", false);
      throw new DroverError("busy", "It is locked.", { retryable: true });
    });
    expect(outcomes((await failure(cluster.apply(fleet(larger)))).result)).toBe("skipped skipped skipped");
    expect(vm("web-1").boots).toBe(1);
  });
});

describe("failures", () => {
  const isBad = new Set(["web-2", "web-4", "web-6"]);

  it("are survived up to maxFailures, and a rerun touches only what is left", async () => {
    let isFixed = false;
    const healthy = ({ name, cpus }: { name: string; cpus: number }) => isFixed || cpus === 1 || !isBad.has(name);
    const { cluster, fleet, seen } = await running(
      10,
      { serial: 1, maxFailures: 2, healthTimeout: "30s" },
      { healthy },
    );
    const { result } = await failure(cluster.apply(fleet(larger)));
    expect(outcomes(result)).toBe("done failed done failed done failed skipped skipped skipped skipped");
    isFixed = true;
    seen.downs.length = 0;
    expect((await cluster.apply(fleet(larger))).steps).toHaveLength(7);
    expect(seen.downs).toEqual(["web-7", "web-8", "web-9", "web-10"]);
  });

  it("stop the run sooner when the floor would break", async () => {
    const { cluster, fleet, seen } = await running(4, {
      serial: 1,
      maxUnavailable: 1,
      maxFailures: 2,
      healthTimeout: "30s",
    });
    const { code, result } = await failure(cluster.apply(fleet({ image: "broken" }), { allowDataLoss: true }));
    expect([code, outcomes(result), seen.fewest]).toEqual(["floor", "failed skipped skipped skipped", 3]);
  });

  it("are reverted to the old disk, and the member rejoins", async () => {
    const after = vi.fn();
    const { cluster, fleet, vm } = await running(3, { onFailure: "revert", healthTimeout: "30s", after });
    const { rootDisk } = vm("web-1");
    after.mockClear();
    const { result } = await failure(cluster.apply(fleet({ image: "broken" }), { allowDataLoss: true }));
    expect(outcomes(result)).toBe("reverted skipped skipped");
    expect(vm("web-1")).toMatchObject({ image: "debian", rootDisk, healthy: true });
    expect(after).toHaveBeenCalledOnce();
    expect((await cluster.plan(fleet())).steps).toEqual([]);
  });

  it("never hide a restart that is still owed, wherever the runner is killed", async () => {
    for (let isOver = false, at = 1; !isOver; at += 3) {
      const { cluster, fleet, vm, doomed } = await running(1, {}, { bootTime: "1s" });
      const { runner, cluster: victim } = doomed((point) => point === at && runner.crash());
      isOver = (await runner.run(victim.apply(fleet(larger)))) !== "crashed";
      const { steps } = await cluster.plan(fleet(larger));
      if (vm("web-1").cpus === 1 && vm("web-1").state === "running")
        expect(steps).toMatchObject([{ impact: "restart" }]);
      else if (!vm("web-1").healthy) expect(steps).toHaveLength(1);
      await cluster.apply(fleet(larger));
      expect(vm("web-1")).toMatchObject({ cpus: 2, healthy: true, boots: 2 });
    }
  });

  it("leave a member pending, which a rerun returns to the balancer before it takes another out", async () => {
    const log: string[] = [];
    const hooks: GroupRollout = {
      before: ({ name }) => log.push(`out ${name}`),
      after: ({ name }) => log.push(`in ${name}`),
    };
    const { cluster, fleet, doomed, vm } = await running(3, { maxUnavailable: 1, ...hooks });
    const { runner, cluster: victim } = doomed(() => vm("web-2").cpus === 2 && runner.crash());
    await runner.run(victim.apply(fleet(larger)));
    log.length = 0;
    await cluster.apply(fleet(larger));
    expect(log).toEqual(["out web-2", "in web-2", "out web-3", "in web-3"]);
  });
});

describe("surge", () => {
  it("keeps a group of one serving, under its own name, and takes the spare away", async () => {
    const { cluster, fleet, lab, seen, vm } = await running(1, { minAvailable: "100%", surge: 1 });
    const { id, addresses } = vm("web-1");
    expect(actions(await cluster.apply(fleet(larger)))).toEqual([
      "create web-spare-1",
      "update web-1",
      "delete web-spare-1",
    ]);
    expect(seen).toMatchObject({ fewest: 1, most: 2 });
    expect(lab.truth()).toMatchObject([{ name: "web-1", id, addresses, cpus: 2 }]);
  });

  it("leaves the member alone when the spare does not come up", async () => {
    const { cluster, fleet, seen } = await running(1, { minAvailable: 1, surge: 1, healthTimeout: "30s" });
    await failure(cluster.apply(fleet({ image: "broken" }), { allowDataLoss: true }));
    expect(seen.downs).toEqual([]);
    expect(actions(await cluster.apply(fleet()))).toEqual(["delete web-spare-1"]);
  });
});

describe("scaling", () => {
  it("runs hooks around creates and deletes, and says which VMs are gone", async () => {
    const log: string[] = [];
    const { cluster, fleet } = await running(2, {
      before: ({ name }) => log.push(`before ${name}`),
      after: ({ name }, { gone }) => log.push(`${gone ? "gone" : "up"} ${name}`),
    });
    await cluster.apply(fleet({}, { count: 1 }), { allowDataLoss: ["web-2"] });
    expect(log).toEqual(["before web-1", "before web-2", "up web-1", "up web-2", "before web-2", "gone web-2"]);
  });

  it("does not delete the healthy members while those that stay are sick", async () => {
    const { cluster, fleet, lab, seen } = await running(3, { minAvailable: 1, floorTimeout: "30s" });
    lab.setHealthy("web-1", false);
    expect((await failure(cluster.apply(fleet({}, { count: 1 }), { allowDataLoss: true }))).code).toBe("floor");
    expect(seen.fewest).toBe(1);
  });
});

describe("restart", () => {
  it("rolls a group within its budget, and after an abort does only the rest", async () => {
    const { cluster, fleet, lab, clock, seen } = await running(4, { maxUnavailable: 1 });
    const controller = new AbortController();
    clock.setTimer(15_000, () => controller.abort());
    const { result } = await failure(cluster.restart(fleet(), { group: "web", signal: controller.signal }));
    expect(outcomes(result)).toBe("done unknown skipped skipped");
    await cluster.restart(fleet(), { group: "web" });
    expect(lab.truth().map(({ boots }) => boots)).toEqual([2, 3, 2, 2]);
    expect(seen.fewest).toBe(3);
  });
});

describe("several groups", () => {
  const tiers = (vm: object, after?: string[]): Fleet => ({
    name: "shop",
    defaults: { ...small, ...vm },
    groups: [
      { name: "web", count: 2, after, rollout: { health, healthTimeout: "30s" } },
      { name: "db", count: 2, rollout: { health, healthTimeout: "30s" } },
    ],
  });

  it.each([
    ["roll side by side", undefined, 20_000],
    ["roll in turn when one comes after another", ["db"], 40_000],
  ])("%s", async (_, after, ms) => {
    const { cluster, clock } = setUp({ bootTime: "10s" });
    await cluster.apply(tiers({}, after));
    const began = clock.now();
    await cluster.apply(tiers(larger, after));
    expect(clock.now() - began).toBe(ms);
  });

  it("do not start after one that failed", async () => {
    const { cluster, lab } = setUp({ healthy: ({ cpus }) => cpus === 1 });
    await cluster.apply(tiers({}, ["db"]));
    await failure(cluster.apply(tiers(larger, ["db"])));
    expect(lab.truth().flatMap(({ name, cpus }) => (cpus === 2 ? name : []))).toEqual(["db-1"]);
  });
});
