import { memoryStore, rollout } from "drover";
import { crashableRunner, virtualClock } from "drover/testing";
import { describe, expect, it, vi } from "vitest";
import { failure, setUp, webFleet } from "../support/cluster.js";

describe("a crash", () => {
  it("runs no clean-up, so the lock stays until its lease runs out", async () => {
    const { lab, store, clock, open, cluster, writes } = setUp();
    const runner = crashableRunner({ drivers: [lab], store, clock }, () => writes.length > 0 && runner.crash());
    const cleanUp = vi.fn();
    expect(
      await runner.run(
        open(runner.options)
          .apply(webFleet({ count: 1 }))
          .finally(cleanUp),
      ),
    ).toBe("crashed");
    await cluster.apply(webFleet({ count: 1 }));
    expect(clock.now()).toBeGreaterThan(20_000);
    expect(cleanUp).not.toHaveBeenCalled();
  });

  it.each([
    [1, undefined],
    [2, "value"],
  ])("at point %i of a call leaves %s", async (at, left) => {
    const store = memoryStore();
    const runner = crashableRunner({ store }, (point) => point === at && runner.crash());
    expect(await runner.run(runner.options.store.compareAndSwap("key", undefined, "value"))).toBe("crashed");
    expect((await store.get("key"))?.value).toBe(left);
  });

  it("stops timers and guarded functions", async () => {
    const clock = virtualClock();
    const runner = crashableRunner({ clock });
    const change = vi.fn();
    clock.setTimer(1500, runner.crash);
    await runner.run(rollout([1, 2, 3], runner.guard(change), { ...runner.options, minReady: "1s" }));
    await clock.advance(60_000);
    void runner.guard(change)();
    expect(change).toHaveBeenCalledTimes(2);
  });
});

describe("a pause", () => {
  it("holds timers back until it ends", async () => {
    const clock = virtualClock();
    const runner = crashableRunner({ clock });
    void runner.pause("1m");
    await runner.options.clock.sleep(1000);
    expect(clock.now()).toBe(60_000);
  });

  it("that outlasts the lease ends the runner's writes and hooks", async () => {
    const { lab, store, clock, open, cluster, writes } = setUp();
    const before = vi.fn();
    await cluster.apply(webFleet({ count: 1 }));
    writes.length = 0;
    const runner = crashableRunner({ drivers: [lab], store, clock });
    lab.intercept(async (call, next) => {
      await next();
      if (call.writes) void runner.pause("2m");
    });
    const { code } = await failure(
      open(runner.options).apply(webFleet({ count: 1, vm: { cpus: 2 }, rollout: { before } })),
    );
    expect([code, writes, before.mock.calls]).toEqual(["lease-lost", ["writeMark web-1"], []]);
  });
});
