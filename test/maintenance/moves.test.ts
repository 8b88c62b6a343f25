import type { Fleet } from "drover";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { actions, failure, setUp, small, webFleet } from "../support/cluster.js";
import { counts, fleetOf, gather, namesOn, range } from "./support.js";

describe("migrate", () => {
  it("moves a VM without a restart or drift, and a second time does nothing", async () => {
    const { cluster, vm } = setUp();
    const fleet = fleetOf("x", 1);
    await cluster.apply(fleet);
    expect((await cluster.migrate("x", "x1", "c", { dryRun: true })).steps).toMatchObject([
      { outcome: "skipped", impact: "live" },
    ]);
    expect(vm("x1").host).toBe("a");
    expect((await cluster.migrate("x", "x1", "c")).vms).toMatchObject([{ key: "x1", host: "c" }]);
    expect(vm("x1")).toMatchObject({ host: "c", boots: 1 });
    expect([(await cluster.plan(fleet)).steps, (await cluster.migrate(fleet, "x1", "c")).steps]).toEqual([[], []]);
  });

  it("takes along the VMs that are kept together with it", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(fleetOf("x", 2, { placement: { together: "pair" } }));
    await cluster.migrate("x", "x2", "b");
    expect(namesOn(lab, "b")).toEqual(["x1", "x2"]);
  });

  it("refuses a move that would break a rule, and says which", async () => {
    const { cluster, lab, writes } = setUp();
    await cluster.apply(webFleet({ count: 2, spread: "require" }));
    lab.add({ name: "hog", host: "c", memory: "63GiB" });
    lab.setMobility("web-2", { never: "it has a GPU" });
    writes.length = 0;
    const refusal = async (key: string, to: string): Promise<string> =>
      (await failure(cluster.migrate("shop", key, to))).message;
    expect(await refusal("web-1", "b")).toMatch(/already has a member of group/);
    expect(await refusal("web-1", "c")).toMatch(/not enough memory/);
    expect(await refusal("web-2", "c")).toMatch(/it has a GPU/);
    expect(await refusal("web1", "c")).toMatch(/Did you mean "web-1"/);
    expect(await refusal("web-1", "nowhere")).toMatch(/Unknown host/);
    expect(writes).toEqual([]);
  });
});

describe("rebalance", () => {
  it("repairs one breach among 30 VMs with one move, which an apply leaves alone", async () => {
    const hosts = [..."abcde"].map((name) => ({ name, cpus: 16, memory: "64GiB" }));
    const { cluster, lab, vm } = setUp({ hosts });
    const groups = [..."pqrstuvwxy"].map((name) => ({ name, count: 3, spread: "require" as const, vm: small }));
    const fleet: Fleet = { name: "shop", groups };
    await cluster.apply(fleet);
    lab.move("p-2", vm("p-1").host);
    expect((await cluster.apply(fleet)).steps).toEqual([]);
    expect(await cluster.rebalance()).toMatchObject({ steps: [{ group: "p", outcome: "done" }], breaches: [] });
    expect(vm("p-2").host).not.toBe(vm("p-1").host);
    expect((await cluster.rebalance()).steps).toEqual([]);
  });

  it("obeys a limit on moves, and rehearses the very moves that it then makes", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(fleetOf("x", 6));
    await cluster.apply(fleetOf("y", 6));
    gather(lab, "a");
    await cluster.rebalance({ maxMoves: 2 });
    expect(counts(lab)).toEqual([10, 1, 1]);
    const rehearsal = await cluster.rebalance({ dryRun: true });
    expect(counts(lab)).toEqual([10, 1, 1]);
    expect(actions(await cluster.rebalance())).toEqual(actions(rehearsal));
    expect(counts(lab)).toEqual([4, 4, 4]);
  });

  it("works around strangers and VMs that cannot move, and restarts none unless allowed", async () => {
    const { cluster, lab, vm } = setUp();
    await cluster.apply(fleetOf("x", 3));
    gather(lab, "a");
    lab.add({ name: "stranger", host: "a", memory: "8GiB" });
    lab.setMobility("x1", { never: "it has a GPU" });
    lab.setMobility("x2", "cold");
    expect(actions(await cluster.rebalance())).toEqual(["migrate x3"]);
    expect((await cluster.rebalance({ allowRestart: true })).steps).toMatchObject([{ key: "x2", impact: "restart" }]);
    expect([namesOn(lab, "a"), vm("x2").state]).toEqual([["stranger", "x1"], "running"]);
  });

  it("says why a breach stays", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(fleetOf("x", 1, { placement: { host: "a" } }));
    lab.move("x1", "b");
    lab.setMobility("x1", { never: "it has a GPU" });
    expect((await cluster.rebalance()).warnings).toEqual([
      "Not repaired for x1 on b: the VM is pinned to a. It stays, as it has a GPU.",
    ]);
  });

  it("never overfills a host or doubles up a group, however long each of its parallel moves takes", async () => {
    const sizes = fc.array(fc.record({ gib: fc.integer({ min: 4, max: 30 }), host: fc.nat(3), seconds: fc.nat(60) }), {
      minLength: 12,
      maxLength: 12,
    });
    const property = fc.asyncProperty(sizes, async (specs) => {
      const names = [..."abcde"];
      const { cluster, lab, clock, open } = setUp({
        hosts: names.map((name) => ({ name, cpus: 16, memory: "64GiB" })),
      });
      const members = specs.map(({ gib }, index) => ({ name: `v${index}`, memory: `${gib}GiB` }));
      const groups = [0, 3, 6, 9].map((at) => ({
        name: `g${at}`,
        spread: "require" as const,
        vm: small,
        members: members.slice(at, at + 3),
      }));
      await open({ placement: { overcommit: { memory: 9 } } }).apply({ name: "shop", groups });
      for (const [index, { host }] of specs.entries()) lab.move(`v${index}`, names[host]!);
      const indexOf = (name = ""): number => Number(name.slice(1));
      const faults: string[] = [];
      const arriving = new Map<string, string>();
      cluster.on("step:start", ({ name, host }) => arriving.set(name, host!));
      lab.intercept(async ({ op, vm = "" }, next) => {
        if (op !== "migrate") return next();
        // A VM takes room on its target from the start of its move, and on its source until the end.
        const there = lab.truth().filter(({ name, host }) => [host, arriving.get(name)].includes(arriving.get(vm)));
        if (there.reduce((sum, { memoryMiB }) => sum + memoryMiB, 0) > 64 * 1024 - 512) faults.push(`${vm} overfills`);
        if (there.filter(({ name }) => Math.floor(indexOf(name) / 3) === Math.floor(indexOf(vm) / 3)).length > 1)
          faults.push(`${vm} joins its group`);
        await clock.sleep(1000 * specs[indexOf(vm)]!.seconds);
        return next();
      });
      const running = range(lab, () => lab.truth().filter(({ state }) => state === "running").length);
      await cluster.rebalance({ effort: "thorough", movesPerHost: 4 });
      expect([faults, running.min]).toEqual([[], 12]);
      expect((await cluster.rebalance({ effort: "thorough" })).steps).toEqual([]);
    });
    await fc.assert(property, { numRuns: Number(process.env.DROVER_RUNS ?? 10) });
  });
});
