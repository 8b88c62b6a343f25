import { hostname } from "node:os";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { type Clock, defineClock } from "../../src/base/clock.js";
import { createRegistry, type HeldLock, memoryStore, type Registry, type Store } from "../../src/identity/index.js";
import { isSeenDead, thisRunner } from "../../src/identity/locks/runner.js";
import { crashableRunner } from "../../src/testing/crash.js";
import { virtualClock } from "../../src/testing/virtual-clock.js";
import { freezable, intercepted, never, readOnly } from "./support.js";

const LEASE_MS = 30_000;
const HOUR_MS = 3_600_000;

function world() {
  const [store, clock] = [memoryStore(), virtualClock()];
  function runner(skewMs = 0): Registry & { freeze(): void } {
    const { view, freeze } = freezable(store, clock, skewMs);
    return { ...createRegistry(view), freeze };
  }
  return { store, clock, runner };
}

/** Takes the lock and never gives it back. */
const seize = (registry: Registry): Promise<HeldLock> =>
  new Promise((held) => {
    void registry.withLock("fw", (lock) => {
      held(lock);
      return never();
    });
  });

describe("a lock", () => {
  it("serves runners one at a time, in the order they asked", async () => {
    const { store, clock, runner } = world();
    const log: string[] = [];
    const turns = [0, 1, 2, 3, 4].map(async (index) => {
      await clock.sleep(index * 10);
      await runner().withLock("fw", async () => {
        log.push(`+${index}`);
        await clock.sleep(2 * LEASE_MS);
        log.push(`-${index}`);
      });
    });
    await Promise.all(turns);
    expect(log.join("")).toBe("+0-0+1-1+2-2+3-3+4-4");
    expect(await store.list("")).toEqual([]);
  });

  it("keeps the order within a registry, and lets another runner in between", async () => {
    const { clock, runner } = world();
    const [busy, log] = [runner(), [] as string[]];
    const turn = (registry: Registry, name: string) =>
      registry.withLock("fw", () => clock.sleep(100).then(() => log.push(name)));
    await Promise.all([
      turn(busy, "a"),
      turn(busy, "b"),
      turn(busy, "c"),
      clock.sleep(10).then(() => turn(runner(), "x")),
    ]);
    expect(log).toEqual(["a", "x", "b", "c"]);
  });

  it("is apart from other names, and free again after its work throws", async () => {
    const registry = world().runner();
    const failing = registry.withLock("a", () => registry.withLock("b", () => Promise.reject(new Error("mine"))));
    await expect(failing).rejects.toThrow("mine");
    expect(await registry.withLock("a", () => 7, { timeout: "0s" })).toBe(7);
  });

  it.each(["another registry", "the same registry"])("names the holder when %s gives up", async (who) => {
    const { clock, runner } = world();
    const holder = runner();
    await seize(holder);
    await expect((who === "the same registry" ? holder : runner()).withLock("fw", () => 1)).rejects.toMatchObject({
      code: "lock-timeout",
      message: expect.stringContaining(`"fw". It is held by process ${process.pid} on ${hostname()}`),
    });
    expect(clock.now()).toBe(600_000);
  });

  it("leaves the queue when a wait is aborted", async () => {
    const { clock, runner } = world();
    const [controller, waiter] = [new AbortController(), runner()];
    const first = runner().withLock("fw", () => clock.sleep(1000));
    const waits = [1, 2].map(() => waiter.withLock("fw", () => "ran", controller).catch(({ code }) => code));
    await clock.sleep(100);
    controller.abort();
    expect(await Promise.all([...waits, first])).toEqual(["aborted", "aborted", undefined]);
    expect(await waiter.withLock("fw", () => "ran", { timeout: "0s" })).toBe("ran");
  });

  it("ends the wait for a store that never answers", async () => {
    const registry = createRegistry({ store: intercepted(memoryStore(), never), clock: virtualClock() });
    await expect(registry.withLock("fw", () => 1, { timeout: "1s" })).rejects.toThrow("did not answer");
  });

  it.each([0, HOUR_MS, -HOUR_MS])("outlasts dead runners by one lease, with clocks %i ms apart", async (skewMs) => {
    const { clock, runner } = world();
    const dead = [runner(skewMs), runner(skewMs), runner(skewMs)];
    for (const registry of dead) void seize(registry);
    await clock.sleep(100);
    for (const registry of dead) registry.freeze();
    const waitedMs = (await runner().withLock("fw", clock.now)) - 100;
    expect(waitedMs).toBeGreaterThan(LEASE_MS * 0.8);
    expect(waitedMs).toBeLessThanOrEqual(LEASE_MS);
  });

  it.each([HOUR_MS, -HOUR_MS])("stays with a live holder whose clock is %i ms off", async (skewMs) => {
    const { runner } = world();
    const lock = await seize(runner(skewMs));
    await expect(runner().withLock("fw", () => 1)).rejects.toMatchObject({ code: "lock-timeout" });
    expect(lock.signal.aborted).toBe(false);
  });

  it("stays with its holder when a waiter's clock is set forward", async () => {
    const { store, clock, runner } = world();
    await seize(runner());
    const jumping = defineClock(() => clock.now() + (clock.now() > 1000 ? HOUR_MS : 0), clock.setTimer);
    await expect(createRegistry({ store, clock: jumping }).withLock("fw", () => 1)).rejects.toMatchObject({
      code: "lock-timeout",
    });
  });

  it("stops a paused holder before anyone else gets in, though no timer of its own has fired", async () => {
    const { runner } = world();
    const paused = runner();
    const lock = await seize(paused);
    paused.freeze();
    expect(lock.assertHeld).not.toThrow();
    await runner().withLock("fw", () => expect(lock.assertHeld).toThrow("not renewed in time"));
    expect(lock.signal.reason).toMatchObject({ code: "lease-lost" });
  });

  it.each([
    [LEASE_MS / 2, "kept"],
    [LEASE_MS, "lease-lost"],
  ])("after an outage of the store of %i ms, is %s", async (outageMs, outcome) => {
    const { store, clock } = world();
    const isDown = (): boolean => clock.now() > 0 && clock.now() < outageMs;
    const view = intercepted(store, (_, next) => (isDown() ? Promise.reject(new Error("down")) : next()));
    const work = createRegistry({ store: view, clock }).withLock("fw", () => clock.sleep(HOUR_MS).then(() => "kept"));
    expect(await work.catch(({ code }) => code)).toBe(outcome);
  });

  it.each([
    ["kept", "1m", false],
    ["lease-lost", "1m", true],
    ["lease-lost", "2m", false],
  ] as const)("is %s after its holder stood still for %s, with a rival: %s", async (outcome, pause, hasRival) => {
    const { store, clock, runner } = world();
    const paused = crashableRunner({ store, clock });
    const work = createRegistry(paused.options).withLock("fw", async ({ assertHeld }) => {
      if (hasRival) void runner().withLock("fw", () => 1);
      await paused.pause(pause);
      await clock.sleep(LEASE_MS * 2);
      assertHeld();
      return "kept";
    });
    expect(await work.catch(({ code }) => code)).toBe(outcome);
  });

  it("fires its signal when the store is emptied under it", async () => {
    const { store, clock, runner } = world();
    const work = runner().withLock("fw", async ({ signal }) => {
      await store.compareAndSwap("locks/fw", (await store.get("locks/fw"))?.version, undefined);
      await clock.sleep(LEASE_MS / 2, signal);
    });
    await expect(work).rejects.toMatchObject({ code: "lease-lost" });
  });

  it("keeps the work's result if the release fails, and does not then wait for itself", async () => {
    const { store, clock } = world();
    let isDown = false;
    const view = intercepted(store, (_, next) => (isDown ? Promise.reject(new Error("down")) : next()));
    const registry = createRegistry({ store: view, clock });
    const work = (): string => {
      isDown = true;
      return "done";
    };
    expect(await registry.withLock("fw", work)).toBe("done");
    isDown = false;
    expect(await registry.withLock("fw", clock.now)).toBe(0);
  });

  it("never has two holders that both pass assertHeld, whatever the store's delays and failures", async () => {
    const mishap = fc.record({ delayMs: fc.constantFrom(0, 0, 0, 5, 50, 2000, 12_000, 40_000), fails: fc.nat(12) });
    let entries = 0;
    const property = fc.asyncProperty(fc.infiniteStream(mishap), async (mishaps) => {
      const { store, clock } = world();
      const view = intercepted(store, async (_, next) => {
        const { delayMs, fails } = mishaps.next().value;
        await clock.sleep(fails % 2 ? delayMs : 0);
        const answer = fails === 0 ? undefined : await next();
        await clock.sleep(fails % 2 ? 0 : delayMs);
        if (fails <= 1) throw new Error("lost");
        return answer as never;
      });
      const [locks, faults] = [[] as HeldLock[], [] as string[]];
      const work = (lock: HeldLock): Promise<void> => {
        entries++;
        for (const earlier of locks) {
          try {
            earlier.assertHeld();
            faults.push(`two holders at ${clock.now()}`);
          } catch {}
        }
        locks.push(lock);
        return clock.sleep(45_000);
      };
      await Promise.allSettled(
        [1, 2, 3].map(() => createRegistry({ store: view, clock }).withLock("fw", work, { timeout: "4m" })),
      );
      expect(faults).toEqual([]);
    });
    await fc.assert(property, { seed: 6, numRuns: 150 });
    expect(entries).toBeGreaterThan(150);
  });
});

describe("the holder of a lock", () => {
  const observer = (store: Store, clock: Clock): Registry => createRegistry({ store: readOnly(store), clock });

  it.each([0, HOUR_MS])("is reported without a write, with clocks %i ms apart", async (skewMs) => {
    const { store, clock, runner } = world();
    expect(await observer(store, clock).holder("fw")).toBeUndefined();
    await seize(runner(skewMs));
    const since = new Date(skewMs).toISOString();
    expect(await observer(store, clock).holder("fw")).toEqual({ host: hostname(), pid: process.pid, since });
  });

  it("is nobody once its lease has been watched to run out", async () => {
    const { store, clock, runner } = world();
    const [dead, registry] = [runner(), observer(store, clock)];
    await seize(dead);
    dead.freeze();
    await clock.sleep(HOUR_MS);
    expect(await registry.holder("fw")).toBeUndefined();
    const knownAt = clock.now();
    expect([await registry.holder("fw"), clock.now()]).toEqual([undefined, knownAt]);
  });

  it("is taken for dead only on its own machine", () => {
    const gone = { ...thisRunner(), pid: 2 ** 30 };
    expect(isSeenDead(gone)).toBe(thisRunner().machine !== undefined);
    for (const runner of [thisRunner(), { ...gone, machine: "another" }, { ...gone, machine: undefined }]) {
      expect(isSeenDead(runner)).toBe(false);
    }
  });
});
