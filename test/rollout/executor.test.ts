import { describe, expect, it, vi } from "vitest";
import { DroverError } from "../../src/base/errors.js";
import { runRollout } from "../../src/rollout/executor.js";
import type { RolloutJob } from "../../src/rollout/job.js";
import { service } from "./service.js";

function setUp(size: number) {
  const world = service(size);
  const { names, clock, change, up } = world;
  const observe = async (items: string[]) => items.map((name) => up.has(name));
  const run = (job: Partial<RolloutJob<string>>) =>
    runRollout({ items: names, floor: 0, batches: [size], policy: {}, clock, change, observe, ...job });
  return { ...world, observe, run };
}

describe("a cluster's job", () => {
  it("runs the phases of a member in order", async () => {
    const { run } = setUp(1);
    const log: string[] = [];
    const note = (phase: string) => () => log.push(phase) > 0;
    const [prepare, change, health, confirm, commit] = ["prepare", "change", "gate", "confirm", "commit"].map(note);
    await run({ prepare, change, health, confirm, commit, policy: { before: note("before"), after: note("after") } });
    expect(log).toEqual(["prepare", "before", "change", "gate", "confirm", "after", "commit"]);
  });

  it("counts bystanders, so that a spare holds the floor of a group of one", async () => {
    const { run, seen, changedAt } = setUp(2);
    expect(await run({ items: ["s1"], bystanders: ["s2"], floor: 1 })).toEqual({
      outcomes: [{ item: "s1", status: "done" }],
    });
    expect([seen.fewestUp, changedAt.size]).toEqual([1, 1]);
  });

  it("takes unfinished members first, then those that are down", async () => {
    const { run, up, changedAt } = setUp(4);
    up.delete("s3");
    await run({ batches: [1], isUnfinished: (name) => name === "s4" });
    expect([...changedAt.keys()]).toEqual(["s4", "s3", "s1", "s2"]);
  });

  it("repairs a down member first if an unfinished one cannot be spared", async () => {
    const { run, up, changedAt, seen } = setUp(3);
    up.delete("s3");
    await run({ floor: 2, isUnfinished: (name) => name === "s2" });
    expect([...changedAt.keys()]).toEqual(["s3", "s2", "s1"]);
    expect(seen.fewestUp).toBe(2);
  });

  it("returns unfinished members to the balancer before it relies on them", async () => {
    const { run } = setUp(3);
    const serving = new Set(["s1"]);
    const left: number[] = [];
    const before = (name: string) => serving.delete(name) && left.push(serving.size);
    await run({ floor: 2, isUnfinished: () => true, policy: { before, after: (name) => serving.add(name) } });
    expect(left).toEqual([2, 2, 2]);
  });

  it("judges the floor again for a change that has waited, and queues it again if there is no room", async () => {
    const { run, clock, up, change, changedAt } = setUp(3);
    clock.setTimer(1000, () => up.delete("s3"));
    clock.setTimer(29_500, () => up.add("s3"));
    const { stopped } = await run({
      floor: 2,
      change: async (name, { assertRoom }) => {
        await clock.sleep(5000);
        await assertRoom();
        await change(name);
      },
    });
    expect([stopped, changedAt.get("s1")]).toEqual([undefined, 35_000]);
  });

  it("neither counts an unknown member nor takes it for down", async () => {
    const { run, changedAt, up } = setUp(3);
    up.delete("s3");
    const observe = async (items: string[]) => items.map((name) => (name === "s1" ? undefined : up.has(name)));
    const { stopped } = await run({ items: ["s1", "s2"], bystanders: ["s3"], floor: 2, observe });
    expect([stopped?.reason, changedAt.size]).toEqual(["floor", 0]);
  });

  it("starts nothing while the platform cannot be observed, and says why", async () => {
    const { run, changedAt } = setUp(3);
    const { stopped } = await run({ floor: 1, observe: () => Promise.reject(new Error("API down")) });
    expect(stopped?.error.message).toMatch(/could not be observed \(API down\)/);
    expect(changedAt.size).toBe(0);
  });

  it("makes changes without downtime at once, even with no room, unless serial is given", async () => {
    for (const [policy, times] of [
      [{}, [0, 0, 0]],
      [{ serial: 1 }, [0, 10_000, 20_000]],
    ] as const) {
      const { run, changedAt } = setUp(3);
      await run({ floor: 3, batches: [1], policy, isDisruptive: () => false });
      expect([...changedAt.values()]).toEqual(times);
    }
  });

  it("runs no hooks for items that do not use them", async () => {
    const hook = vi.fn();
    await setUp(2).run({ policy: { before: hook, after: hook }, usesHooks: (name) => name === "s2" });
    expect(hook.mock.calls.map(([name]) => name)).toEqual(["s2", "s2"]);
  });

  it("does not gate a deleted member or count it again", async () => {
    const { run, up } = setUp(4);
    const observe = async (items: string[]) => items.map(() => true);
    const { outcomes, stopped } = await run({
      floor: 2,
      observe,
      change: (name) => up.delete(name),
      staysDown: () => true,
    });
    expect(outcomes.map(({ status }) => status)).toEqual(["done", "done", "skipped", "skipped"]);
    expect(stopped?.reason).toBe("floor");
  });

  it("caps the items in flight", async () => {
    const { run, changedAt } = setUp(4);
    await run({ concurrency: 2, isDisruptive: () => false });
    expect([...changedAt.values()]).toEqual([0, 0, 10_000, 10_000]);
  });

  it("lets gates share a slow observation, but none that began before their change", async () => {
    const { run, clock, up, change } = setUp(20);
    let calls = 0;
    const observe = async (items: string[]) => {
      const answers = items.map((name) => up.has(name));
      calls++;
      await clock.sleep(3000);
      return answers;
    };
    const confirm = (name: string) => expect(up.has(name)).toBe(true);
    const later = (name: string) => clock.sleep(Number(name.slice(1)) * 100).then(() => change(name));
    expect((await run({ observe, confirm, change: later })).stopped).toBeUndefined();
    expect(calls).toBeLessThan(12);
  });

  it("changes nothing more once the lease is lost, even for a member past before", async () => {
    const { run, changedAt, clock } = setUp(3);
    const lost = new DroverError("lease-lost", "The lease was lost.");
    const assertActive = () => {
      if (clock.now() > 16_000) throw lost;
    };
    const account = await run({ batches: [1], assertActive, policy: { before: () => clock.sleep(5000) } });
    expect(account.stopped).toEqual({ reason: "inactive", error: lost });
    expect([...changedAt.keys()]).toEqual(["s1"]);
  });
});
