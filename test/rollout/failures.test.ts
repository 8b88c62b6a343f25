import { describe, expect, it, vi } from "vitest";
import { ValidationError } from "../../src/base/errors.js";
import { rollout } from "../../src/rollout/index.js";
import { service, stopOf } from "./service.js";

const itemsOf = <T>(failed: { item: T }[]): T[] => failed.map(({ item }) => item);
const never = (): Promise<never> => new Promise(() => {});

describe("the revert of a member that serves although its change threw", () => {
  it.each([
    ["is made while the others hold the floor", [], { reverted: true }],
    ["is refused when they do not", ["s2"], { revertError: { code: "floor" } }],
  ])("%s", async (_, dying, ending) => {
    const { names, up, clock, health, change: revert, seen } = service(3);
    const change = async () => {
      for (const name of dying) up.delete(name);
      throw new Error("The reply was lost.");
    };
    const options = { clock, health, revert, minAvailable: 2, onFailure: "revert" } as const;
    const { result } = await stopOf(rollout(names, change, options));
    expect(result.failed).toMatchObject([{ item: "s1", ...ending }]);
    expect(seen.fewestUp).toBeGreaterThanOrEqual(2);
  });
});

describe("maxFailures", () => {
  it.each([2, "29%"])("of %j survives two failures of ten and stops on the third", async (maxFailures) => {
    const { roll, broken } = service(10);
    for (const name of ["s2", "s4", "s6"]) broken.add(name);
    const { code, result } = await stopOf(roll({ serial: 1, maxFailures }));
    expect(code).toBe("rollout-failed");
    expect(result).toMatchObject({ done: ["s1", "s3", "s5"], skipped: ["s7", "s8", "s9", "s10"] });
    expect(itemsOf(result.failed)).toEqual(["s2", "s4", "s6"]);
  });

  it("resolves with the failures that it allows", async () => {
    const { roll, broken } = service(3);
    broken.add("s1");
    expect(await roll({ maxFailures: 1 })).toMatchObject({
      done: ["s2", "s3"],
      failed: [{ item: "s1", error: { code: "unhealthy" } }],
    });
  });

  it("stops sooner when failures have used up the budget", async () => {
    const { roll, broken, seen } = service(5);
    broken.add("s2");
    const error = await stopOf(roll({ maxUnavailable: 1, maxFailures: 2 }));
    expect(error).toMatchObject({ code: "floor", result: { done: ["s1"], skipped: ["s3", "s4", "s5"] } });
    expect(seen.fewestUp).toBe(4);
  });

  it("counts a failed member again once it is seen healthy", async () => {
    const { roll } = service(3, (name) => (name === "s1" ? 90_000 : 1000));
    expect((await roll({ maxUnavailable: 1, maxFailures: 1, healthTimeout: "1m" })).done).toEqual(["s2", "s3"]);
  });

  it("does not count a healthy member that was left out of the balancer", async () => {
    const { roll } = service(3);
    const after = () => Promise.reject(new Error("no balancer"));
    const { code, result } = await stopOf(roll({ maxUnavailable: 1, maxFailures: 1, after }));
    expect([code, result.skipped]).toEqual(["floor", ["s2", "s3"]]);
  });

  it("takes a failed item for down when there is no probe, and does not wait for it", async () => {
    const change = vi.fn().mockRejectedValue(new Error("boom"));
    const { code } = await stopOf(rollout([1, 2, 3], change, { maxUnavailable: 1, maxFailures: 3 }));
    expect(code).toBe("floor");
    expect(change).toHaveBeenCalledOnce();
  });

  it("lets members in flight finish, and keeps the error as the cause", async () => {
    const { names, change, clock, health } = service(4);
    const boom = new Error("boom");
    const failFirst = (name: string) =>
      name === "s1" ? clock.sleep(1).then(() => Promise.reject(boom)) : change(name);
    const error = await stopOf(rollout(names, failFirst, { clock, health, serial: 2 }));
    expect(error.cause).toBe(boom);
    expect(error.result).toEqual({
      done: ["s2"],
      failed: [{ item: "s1", error: boom }],
      skipped: ["s3", "s4"],
      unknown: [],
    });
  });

  it("puts back a member that was still in before when another failed", async () => {
    const { roll, clock, changedAt } = service(2);
    const after = vi.fn();
    const before = (name: string) => clock.sleep(name === "s1" ? 1 : 5000).then(() => expect(name).toBe("s2"));
    expect((await stopOf(roll({ serial: 2, before, after }))).result.skipped).toEqual(["s2"]);
    expect(after.mock.calls.map(([name]) => name)).toEqual(["s2"]);
    expect(changedAt.size).toBe(0);
  });
});

describe("the gate", () => {
  it.each<[string, () => Promise<boolean>, RegExp]>([
    ["throws", () => Promise.reject(new Error("Connection refused.")), /within 5m\. Connection refused\./],
    ["hangs", never, /no answer in 1m/],
    ["gives an object", async () => ({ ok: false }) as never, /other than true or false/],
  ])("fails with what it saw when the probe %s", async (_, health, seen) => {
    expect((await stopOf(service(1).roll({ health }))).message).toMatch(seen);
  });
});

describe("revert", () => {
  it("undoes the failed member, gates it, and returns it to the balancer", async () => {
    const { roll, broken, change, up } = service(3);
    const rejoined: [string, boolean][] = [];
    broken.add("s1");
    const revert = (name: string) => broken.delete(name) && change(name);
    const { result } = await stopOf(
      roll({ onFailure: "revert", revert, after: (name) => rejoined.push([name, up.has(name)]) }),
    );
    expect(result).toMatchObject({ failed: [{ item: "s1", reverted: true }], skipped: ["s2", "s3"] });
    expect(rejoined).toEqual([["s1", true]]);
  });

  it("says so when the revert did not help", async () => {
    const { roll, broken } = service(1);
    broken.add("s1");
    const { result } = await stopOf(roll({ onFailure: "revert", revert: () => {} }));
    expect(result.failed).toEqual([{ item: "s1", error: expect.any(Error), revertError: expect.any(Error) }]);
  });

  it.each(["before", "after"])("leaves the item alone when it was %s that failed", async (hook) => {
    const revert = vi.fn();
    await stopOf(service(1).roll({ onFailure: "revert", revert, [hook]: () => Promise.reject(new Error("no")) }));
    expect(revert).not.toHaveBeenCalled();
  });
});

describe("order and approval", () => {
  it.each([
    ["a comparator", (a: string, b: string) => b.localeCompare(a), ["s3", "s2", "s1"]],
    ["a rank", (name: string) => name === "s1", ["s2", "s3", "s1"]],
    ["an awaited rank", async (name: string) => (name === "s2" ? 10 : 9), ["s1", "s3", "s2"]],
  ])("follows %s", async (_, order, expected) => {
    const { roll, changedAt } = service(3);
    await roll({ order });
    expect([...changedAt.keys()]).toEqual(expected);
  });

  it("changes nothing if order throws", async () => {
    const { message, result } = await stopOf(service(2).roll({ order: () => Promise.reject(new Error("no leader")) }));
    expect(message).toMatch(/no leader/);
    expect(result.skipped).toHaveLength(2);
  });

  it("asks between batches only, and stops when declined", async () => {
    const approve = vi.fn().mockResolvedValueOnce(true).mockResolvedValue(false);
    const { result } = await stopOf(service(5).roll({ serial: [1, 2], approve }));
    expect(approve.mock.calls.map(([report]) => report)).toEqual([
      { batch: 1, done: ["s1"], failed: [], remaining: ["s2", "s3", "s4", "s5"] },
      { batch: 2, done: ["s1", "s2", "s3"], failed: [], remaining: ["s4", "s5"] },
    ]);
    expect(result.skipped).toEqual(["s4", "s5"]);
  });

  it("looks again after a slow approval", async () => {
    const { roll, clock, up, changedAt } = service(3);
    const approve = () => clock.sleep(60_000).then(() => up.delete("s1"));
    expect((await stopOf(roll({ serial: 1, minAvailable: 2, approve }))).code).toBe("floor");
    expect([...changedAt.keys()]).toEqual(["s1"]);
  });
});

describe("abort", () => {
  it("gives a true account at every moment, and starts nothing afterwards", async () => {
    for (let at = 0; at < 26_000; at += 500) {
      const { roll, clock, changedAt } = service(4);
      const controller = new AbortController();
      const through: string[] = [];
      clock.setTimer(at, () => controller.abort());
      const before = () => clock.sleep(2000);
      const after = (name: string) => clock.sleep(1000).then(() => controller.signal.aborted || through.push(name));
      const { code, result } = await stopOf(roll({ minAvailable: 2, before, after, signal: controller.signal }));
      expect([code, clock.now()]).toEqual(["aborted", at]);
      await clock.advance(60_000);
      expect(result.done).toEqual(through);
      expect([...result.done, ...result.unknown]).toEqual([...changedAt.keys()]);
      expect(result.skipped).toHaveLength(4 - changedAt.size);
    }
  });

  it("does nothing when already aborted", async () => {
    const { result } = await stopOf(service(2).roll({ signal: AbortSignal.abort() }));
    expect(result.skipped).toEqual(["s1", "s2"]);
  });

  it.each(["order", "approve", "before", "after"])("does not wait for %s if it ignores the signal", async (hook) => {
    const { roll, clock } = service(2);
    const controller = new AbortController();
    clock.setTimer(60_000, () => controller.abort());
    expect((await stopOf(roll({ [hook]: never, signal: controller.signal }))).code).toBe("aborted");
  });
});

describe("the call", () => {
  it("resolves for no items, whatever the floor", async () => {
    expect((await rollout([], never, { minAvailable: 2 })).done).toEqual([]);
  });

  it("takes any values as items, also equal and falsy ones", async () => {
    expect((await rollout([0, 0, undefined, ""], () => {}, { serial: 2 })).done).toEqual([0, 0, undefined, ""]);
  });

  it("goes on when a listener throws", async () => {
    const onEvent = () => {
      throw new Error("listener");
    };
    expect((await service(2).roll({ onEvent })).done).toHaveLength(2);
  });

  it("reports all bad input at once", async () => {
    const health = { tcp: { port: 22 }, via: "bastion" };
    const error = await rollout([1], never, { serial: 0, onFailure: "revert", health }).catch((reason) => reason);
    expect(error).toBeInstanceOf(ValidationError);
    expect((error as ValidationError).problems.map(({ path }) => path)).toEqual([
      "serial",
      "revert",
      "health.via",
      "items[0]",
    ]);
  });

  it("refuses a budget that permits no progress, without offering surge", async () => {
    await expect(rollout([1], never, { minAvailable: "50%" })).rejects.toThrow(/to 0, or add members first/);
  });
});
