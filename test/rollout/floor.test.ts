import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { type RolloutEvent, rollout } from "../../src/rollout/index.js";
import { service, stopOf } from "./service.js";

describe("pacing", () => {
  it("goes one at a time by default, each after the gate of the last", async () => {
    const { roll, changedAt } = service(3);
    expect(await roll()).toEqual({ done: ["s1", "s2", "s3"], failed: [], skipped: [], unknown: [] });
    expect([...changedAt.values()]).toEqual([0, 10_000, 20_000]);
  });

  it("starts the next member the moment that one is back", async () => {
    const { roll, changedAt, seen } = service(4, (name) => (name === "s1" ? 60_000 : 10_000));
    await roll({ minAvailable: "50%" });
    expect([...changedAt.values()]).toEqual([0, 0, 10_000, 20_000]);
    expect(seen.fewestUp).toBe(2);
  });

  it("finishes a batch before the next, and slides within it", async () => {
    const { roll, changedAt } = service(6, (name) => (name === "s2" ? 60_000 : 10_000));
    await roll({ serial: [1, 3], maxUnavailable: 2 });
    expect([...changedAt.values()]).toEqual([0, 10_000, 10_000, 20_000, 70_000, 70_000]);
  });

  it("counts a member only after minReady, which starts again if it flaps", async () => {
    const { roll, changedAt, clock, up } = service(2);
    clock.setTimer(14_500, () => up.delete("s1"));
    clock.setTimer(16_500, () => up.add("s1"));
    await roll({ maxUnavailable: 1, minReady: "10s" });
    expect(changedAt.get("s2")).toBe(27_000);
  });

  it("uses minReady as a plain pause when there is no probe", async () => {
    const { roll, changedAt } = service(2);
    await roll({ health: undefined, minReady: "30s" });
    expect(changedAt.get("s2")).toBe(30_000);
  });

  it("keeps the floor for any budget, boot times and probe delays", async () => {
    const times = fc.array(fc.integer({ min: 0, max: 9000 }), { minLength: 2, maxLength: 12 });
    await fc.assert(
      fc.asyncProperty(times, fc.nat(), fc.nat(3000), fc.nat(3000), async (boots, pick, probeMs, hookMs) => {
        const { roll, seen, clock, up } = service(boots.length, (name) => boots[Number(name.slice(1)) - 1]!);
        const floor = pick % boots.length;
        const health = async (name: string) => {
          const answer = up.has(name);
          await clock.sleep(probeMs);
          return answer;
        };
        const { done } = await roll({ minAvailable: floor, health, before: () => clock.sleep(hookMs) });
        expect(done).toHaveLength(boots.length);
        expect(seen.fewestUp).toBeGreaterThanOrEqual(floor);
      }),
    );
  });
});

describe("the live budget", () => {
  it("changes a member that is down first, and no healthy one until it is back", async () => {
    const { roll, changedAt, up, seen } = service(3);
    up.delete("s3");
    await roll({ minAvailable: 2 });
    expect([...changedAt]).toEqual([
      ["s3", 0],
      ["s1", 10_000],
      ["s2", 20_000],
    ]);
    expect(seen.fewestUp).toBe(2);
  });

  it("repairs a group that is already below its floor", async () => {
    const { roll, up } = service(4);
    up.clear();
    expect((await roll({ minAvailable: 3 })).done).toHaveLength(4);
  });

  it("does not take everything down when the probe itself is wrong", async () => {
    const { roll, seen } = service(6);
    const { result } = await stopOf(roll({ maxUnavailable: 2, health: () => false }));
    expect(result.skipped).toHaveLength(4);
    expect(seen.fewestUp).toBe(4);
  });

  it("waits while an untouched member is dead, and then for its minReady", async () => {
    const { roll, changedAt, clock, up } = service(3);
    const events: RolloutEvent<string>[] = [];
    clock.setTimer(5000, () => up.delete("s3"));
    clock.setTimer(59_500, () => up.add("s3"));
    await roll({ minAvailable: 2, minReady: "5s", onEvent: (event) => events.push(event) });
    expect(changedAt.get("s2")).toBe(65_000);
    expect(events.filter(({ type }) => type === "waiting")).toEqual([
      { type: "waiting", item: "s2", available: 2, floor: 2, done: 1, total: 3 },
    ]);
  });

  it("gives up at floorTimeout", async () => {
    const { roll, clock, up } = service(3);
    clock.setTimer(5000, () => up.delete("s3"));
    const error = await stopOf(roll({ minAvailable: 2, floorTimeout: "2m" }));
    expect(error).toMatchObject({ code: "floor", result: { done: ["s1"], skipped: ["s2", "s3"] } });
    expect(error.message).toMatch(/2m .*2 must stay available, and 2 of 3 are available/);
    expect(clock.now()).toBe(130_000);
  });

  it("does not hold a slow boot against floorTimeout", async () => {
    const { roll } = service(4, () => 200_000);
    expect((await roll({ minAvailable: 2, floorTimeout: "1s" })).done).toHaveLength(4);
  });

  it("judges the floor again after before, and puts the member back meanwhile", async () => {
    const { roll, changedAt, clock, up, seen } = service(3);
    const log: string[] = [];
    clock.setTimer(2000, () => up.delete("s3"));
    clock.setTimer(29_500, () => up.add("s3"));
    await roll({
      minAvailable: 2,
      before: async (name) => {
        log.push(`out ${name}`);
        await clock.sleep(5000);
      },
      after: (name) => log.push(`in ${name}`),
    });
    expect(log.slice(0, 4)).toEqual(["out s1", "in s1", "out s1", "in s1"]);
    expect(changedAt.get("s1")).toBe(35_000);
    expect(seen.fewestUp).toBe(2);
  });

  it("goes on with a narrower window when a member dies during before", async () => {
    const { roll, clock, up, seen } = service(6);
    clock.setTimer(2000, () => up.delete("s6"));
    expect((await roll({ minAvailable: 3, before: () => clock.sleep(5000) })).done).toHaveLength(6);
    expect(seen.fewestUp).toBe(3);
  });

  it("spares a member that recovered during before while another died", async () => {
    const { roll, clock, up, changedAt } = service(3);
    up.delete("s1");
    clock.setTimer(2000, () => up.add("s1").delete("s2"));
    await stopOf(roll({ minAvailable: 2, before: () => clock.sleep(5000) }));
    expect(changedAt.has("s1")).toBe(false);
  });

  it("ends when before itself breaks the floor every time", async () => {
    const { roll, up, changedAt } = service(3);
    const error = await stopOf(roll({ minAvailable: 2, before: () => up.delete("s3"), after: () => up.add("s3") }));
    expect(error.code).toBe("floor");
    expect(changedAt.size).toBe(0);
  });

  it("does not act on answers that went stale behind a hanging probe", async () => {
    const { names, change, clock, up, seen } = service(4);
    up.delete("s4");
    clock.setTimer(60_000, () => up.delete("s3"));
    const health = (name: string) => (name === "s4" && !up.has(name) ? new Promise<boolean>(() => {}) : up.has(name));
    await rollout(names, change, { clock, health, minAvailable: 2, healthTimeout: "10m" });
    expect(seen.fewestUp).toBe(2);
  });

  it("does not let a probe that the old boot answers late pass the new one", async () => {
    const { names, change, clock, up, changedAt } = service(2, () => 20_000);
    const health = async (name: string) => {
      const answer = up.has(name);
      await clock.sleep(4000);
      return answer;
    };
    await rollout(names, change, { clock, health, maxUnavailable: 1 });
    expect(changedAt.get("s2")! - changedAt.get("s1")!).toBeGreaterThan(20_000);
  });
});

describe("cost", () => {
  async function probesFor(size: number, policy: { maxUnavailable?: string }): Promise<number> {
    const { roll, up } = service(size, (name) => 2000 + ((Number(name.slice(1)) * 7919) % 4000));
    let probes = 0;
    await roll({ ...policy, health: (name) => ++probes > 0 && up.has(name) });
    return probes;
  }

  it("grows in step with the group for a percentage budget", async () => {
    const policy = { maxUnavailable: "25%" };
    expect(await probesFor(2000, policy)).toBeLessThan(15 * (await probesFor(200, policy)));
  });

  it("probes only the member in hand where there is no floor", async () => {
    expect(await probesFor(200, {})).toBeLessThan(200 * 9);
  });
});
