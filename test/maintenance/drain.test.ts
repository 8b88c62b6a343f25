import type { DrainResult, Fleet } from "drover";
import { describe, expect, it } from "vitest";
import { failure, setUp, small, webFleet } from "../support/cluster.js";
import { counts, fleetOf, gather, healthy, namesOn, PROBED, range } from "./support.js";

const verdictsOf = ({ verdicts }: DrainResult) =>
  Object.fromEntries(verdicts.map(({ name, verdict }) => [name, verdict]));

describe("a host with guests that cannot move", () => {
  async function mixedHost() {
    const kit = setUp();
    await kit.cluster.apply({
      name: "shop",
      defaults: small,
      vms: [{ name: "app" }, { name: "gpu" }, { name: "local" }],
    });
    gather(kit.lab, "a");
    kit.lab.setMobility("gpu", { never: "it has a GPU passed through" });
    kit.lab.setMobility("local", "cold");
    kit.lab.add({ name: "stranger", host: "a" });
    kit.writes.length = 0;
    return kit;
  }

  it("gives each a verdict in a dry run, and writes nothing", async () => {
    const { cluster, writes, store } = await mixedHost();
    const before = await store.list("");
    const result = await cluster.drain("a", { dryRun: true });
    expect(result.verdicts).toMatchObject([
      { name: "app", verdict: "migrate", to: "b", downtime: false },
      { name: "gpu", verdict: "refuse", reason: "it has a GPU passed through" },
      { name: "local", verdict: "migrate", to: "c", downtime: true },
      { name: "stranger", verdict: "refuse", key: null, reason: "it is not managed by Drover" },
    ]);
    expect([result.empty, writes, await store.list("")]).toEqual([false, [], before]);
  });

  it("refuses before it moves or cordons anything", async () => {
    const { cluster, writes } = await mixedHost();
    const error = await failure(cluster.drain("a"));
    expect(error).toMatchObject({ code: "blocked", host: "a", result: { empty: false } });
    expect(error.message).toMatch(/gpu: it has a GPU passed through\n.*stranger: it is not managed/);
    expect(writes).toEqual([]);
    expect((await cluster.hosts())[0]?.cordoned).toBe(false);
  });

  it("leaves them running if told to, and does not call the host empty", async () => {
    const { cluster, lab } = await mixedHost();
    expect(await cluster.drain("a", { unmovable: "leave" })).toMatchObject({
      empty: false,
      remaining: ["gpu", "stranger"],
    });
    expect(lab.truth().map(({ state }) => state)).toEqual(Array(4).fill("running"));
    expect(namesOn(lab, "a")).toEqual(["gpu", "stranger"]);
  });

  it("stops only its own, after every move, and never while a stranger would keep the host busy", async () => {
    const { cluster, lab, writes, vm } = await mixedHost();
    expect(verdictsOf((await failure(cluster.drain("a", { unmovable: "stop" }))).result)).toMatchObject({
      gpu: "stop",
      stranger: "refuse",
    });
    expect(writes).toEqual([]);
    lab.setState("stranger", "stopped");
    expect(await cluster.drain("a", { unmovable: "stop" })).toMatchObject({ empty: true, remaining: [] });
    expect(vm("gpu")).toMatchObject({ host: "a", state: "stopped" });
    expect(writes.filter((write) => /^(power|migrate)/.test(write)).at(-1)).toBe("power gpu");
    expect(writes.join()).not.toContain("stranger");
  });

  it("powers nothing off if a move fails, and reports the verdicts with the failure", async () => {
    const { cluster, lab, vm } = await mixedHost();
    lab.delete("stranger");
    lab.intercept((call, next) =>
      call.op === "migrate" && call.vm === "app" ? Promise.reject(new Error("no route")) : next(),
    );
    const error = await failure(cluster.drain("a", { unmovable: "stop" }));
    expect(error).toMatchObject({ code: "apply-failed", vm: "app", result: { empty: false } });
    expect([verdictsOf(error.result).gpu, vm("gpu").state]).toEqual(["stop", "running"]);
  });
});

it("empties and cordons a host that holds several fleets, and leaves no drift", async () => {
  const { cluster, lab } = setUp();
  const fleets = [fleetOf("x", 6), fleetOf("y", 3, { state: "stopped" })];
  for (const fleet of fleets) await cluster.apply(fleet);
  expect(await cluster.drain("a")).toMatchObject({ empty: true });
  expect(counts(lab).sort()).toEqual([0, 4, 5]);
  for (const fleet of fleets) expect((await cluster.plan(fleet)).steps).toEqual([]);
  expect((await cluster.hosts())[0]?.cordoned).toBe(true);
  expect((await cluster.drain("a")).steps).toEqual([]);
});

it("does not call a host empty when a guest was started there during the drain, or when it cannot be seen", async () => {
  const { cluster, lab } = setUp();
  await cluster.apply(fleetOf("x", 3));
  cluster.on("step:end", () => lab.add({ name: "late", host: "a" }));
  expect(await failure(cluster.drain("a"))).toMatchObject({
    code: "blocked",
    result: { empty: false, remaining: ["late"] },
  });
  lab.setReachable("b", false);
  expect(await failure(cluster.drain("b"))).toMatchObject({ code: "unreachable", host: "b" });
});

it("breaks a required spread only if told to, and a rebalance restores it", async () => {
  const { cluster, lab } = setUp();
  await cluster.apply(webFleet({ count: 3, spread: "require" }));
  expect((await failure(cluster.drain("a"))).message).toMatch(/b: already has a member of group shop\/web/);
  const { warnings } = await cluster.drain("a", { relaxSpread: true });
  expect(warnings.join()).toMatch(/spread of shop\/web is relaxed/);
  await cluster.uncordon("a");
  expect((await cluster.rebalance()).steps).toHaveLength(1);
  expect(counts(lab)).toEqual([1, 1, 1]);
});

it("honours pins and labels from the marks alone, and the cluster's own filter", async () => {
  const hosts = ["a", "b", "c", "d"].map((name) => ({
    name,
    cpus: 16,
    memory: "64GiB",
    labels: { ssd: name === "b" ? "no" : "yes" },
  }));
  const { cluster, open, lab } = setUp({ hosts });
  const vms = [
    { name: "db", placement: { host: "a" } },
    { name: "fast", placement: { labels: { ssd: "yes" } } },
  ];
  await cluster.apply({ name: "shop", defaults: small, vms });
  gather(lab, "a");
  const picky = open({ placement: { strategy: { filter: ({ name }) => name !== "c" } } });
  expect((await picky.drain("a", { dryRun: true })).verdicts).toMatchObject([
    { name: "db", verdict: "refuse", reason: expect.stringContaining("pinned to a") },
    { name: "fast", to: "d" },
  ]);
});

it("gives scarce room to a running VM before a stopped one", async () => {
  const { cluster, lab } = setUp();
  const vms: Fleet["vms"] = [
    { name: "cold", memory: "50GiB", state: "stopped" },
    { name: "hot", memory: "40GiB" },
  ];
  await cluster.apply({ name: "shop", defaults: small, vms });
  gather(lab, "a");
  lab.add({ name: "hog", host: "c", memory: "60GiB" });
  expect(verdictsOf(await cluster.drain("a"))).toEqual({ cold: "leave", hot: "migrate" });
});

it.each([1, 3])(
  "runs %i moves at once on a host if that is the limit, and reports their progress",
  async (movesPerHost) => {
    const { cluster, lab } = setUp({ migrationTime: "30s" });
    await cluster.apply(fleetOf("x", 8));
    gather(lab, "a");
    let [now, most] = [0, 0];
    lab.intercept(async (call, next) => {
      if (call.op !== "migrate") return next();
      most = Math.max(most, ++now);
      return next().finally(() => now--);
    });
    const reported = new Set<string>();
    cluster.on("progress", ({ key }) => reported.add(key));
    await cluster.drain("a", { movesPerHost });
    expect([most, reported.size]).toEqual([movesPerHost, 8]);
  },
);

describe("steps that take a member down", () => {
  async function coldGroup(rollout: object = PROBED) {
    const kit = setUp({ bootTime: "20s", migrationTime: "10s" });
    const fleet = webFleet({ count: 3, rollout });
    await kit.cluster.apply(fleet);
    gather(kit.lab, "a");
    for (const { name } of kit.lab.truth()) kit.lab.setMobility(name, "cold");
    return { ...kit, fleet };
  }

  it("are refused without the group's probe", async () => {
    const { cluster } = await coldGroup();
    for (const unmovable of ["refuse", "stop"] as const) {
      expect((await failure(cluster.drain("a", { unmovable }))).message).toMatch(
        /give the fleet "shop" in the option fleets/,
      );
    }
  });

  it("spend the group's budget, inside its hooks", async () => {
    const calls: string[] = [];
    const hook = (word: string) => (vm: { key: string }) => calls.push(`${word} ${vm.key}`);
    const { cluster, lab, fleet } = await coldGroup({ ...PROBED, before: hook("out"), after: hook("in") });
    calls.length = 0;
    const up = range(lab, () => healthy(lab));
    await cluster.drain("a", { fleets: [fleet], movesPerHost: 3 });
    expect([up.min, healthy(lab), namesOn(lab, "a")]).toEqual([2, 3, []]);
    expect(calls).toEqual([1, 2, 3].flatMap((index) => [`out web-${index}`, `in web-${index}`]));
  });

  it("wait for a member that runs but fails its probe, and then give up", async () => {
    const { cluster, lab, fleet, vm } = await coldGroup();
    lab.move("web-3", "b");
    lab.setHealthy("web-3", false);
    expect(await failure(cluster.drain("a", { fleets: [fleet] }))).toMatchObject({ code: "floor" });
    expect([vm("web-1").boots, vm("web-2").boots]).toEqual([1, 1]);
  });

  it("never stop more than the floor in the marks allows", async () => {
    const { cluster, lab } = await coldGroup({ minAvailable: 2 });
    for (const { name } of lab.truth()) lab.setMobility(name, { never: "it has a GPU" });
    const { verdicts } = await cluster.drain("a", { unmovable: "stop", dryRun: true });
    expect(verdicts.map(({ verdict }) => verdict)).toEqual(["stop", "refuse", "refuse"]);
    expect(verdicts[1]?.reason).toMatch(/2 of its group must stay available, and only 1 would/);
  });
});

it("lets two drains and an apply of the same fleets run at once", async () => {
  const { cluster, open, lab } = setUp({ migrationTime: "5s" });
  await cluster.apply(fleetOf("x", 3));
  await cluster.apply(fleetOf("y", 3));
  await Promise.all([open().drain("a"), open().drain("b"), open().apply(fleetOf("y", 5))]);
  expect(counts(lab)).toEqual([0, 0, 8]);
});

it("refuses misspelt options and faulty fleets before it looks at anything", async () => {
  const { cluster } = setUp();
  expect((await failure(cluster.drain("a", { dryrun: true } as never))).message).toContain('Did you mean "dryRun"?');
  expect((await failure(cluster.drain([]))).code).toBe("invalid-input");
  expect((await failure(cluster.drain("a", { fleets: [fleetOf("x", 1, { memory: "1GB" })] }))).problems[0].path).toBe(
    "fleets[0].vms[0].memory",
  );
});
