import { getEventListeners } from "node:events";
import { createRegistry, DroverError, memoryStore } from "drover";
import { crashableRunner, virtualClock } from "drover/testing";
import { describe, expect, it } from "vitest";
import { defineClock } from "../../src/base/clock.js";
import { intercepted, keys, never } from "../identity/support.js";
import { failure, pools, setUp, webFleet } from "../support/cluster.js";

describe("a store that hangs", () => {
  it.each(["plan", "apply", "destroy"] as const)(
    "does not outlast the signal of %s, at whichever call",
    async (call) => {
      for (let answers = 0; ; answers++) {
        const { clock, store, open, cluster } = setUp();
        await cluster.apply(webFleet({ count: 1 }));
        const controller = new AbortController();
        let [calls, abortedAt] = [0, 0];
        const hanging = intercepted(store, (_, next) => {
          if (calls++ < answers) return next();
          abortedAt ||= clock.now() + 1000;
          clock.setTimer(1000, () => controller.abort());
          return never();
        });
        const [stuck, { signal }] = [open({ store: hanging }), controller];
        const work =
          call === "destroy" ? stuck.destroy("shop", { signal }) : stuck[call](webFleet({ count: 2 }), { signal });
        await Promise.race([work.catch(() => undefined), clock.sleep(60_000)]);
        if (calls <= answers) break;
        expect(clock.now() - abortedAt, `after ${answers} answers`).toBeLessThan(5000);
      }
    },
  );

  it("does not outlast the signal of a registry's call", async () => {
    const [clock, controller] = [virtualClock(), new AbortController()];
    const registry = createRegistry({ store: intercepted(memoryStore(), never), pools, clock });
    const calls = [
      registry.lookup("lan", "db", controller),
      registry.get("k", controller),
      registry.holder("l", controller),
    ];
    clock.setTimer(1, () => controller.abort());
    for (const error of await Promise.all(calls.map(failure))) expect(error.code).toBe("aborted");
  });
});

describe("an outage of the store", () => {
  it.each([
    [15_000, "applied"],
    [60_000, "failed"],
  ])("of %i ms leaves a fleet %s", async (outageMs, outcome) => {
    const { clock, lab, store, open } = setUp();
    const isDown = (): boolean => lab.truth().length > 0 && clock.now() < outageMs;
    const away = new DroverError("store-failed", "away", { retryable: true });
    const cluster = open({ store: intercepted(store, (_, next) => (isDown() ? Promise.reject(away) : next())) });
    expect(
      await cluster.apply(webFleet()).then(
        () => "applied",
        () => "failed",
      ),
    ).toBe(outcome);
    expect(clock.now()).toBeLessThan(35_000);
  });
});

describe("a busy runner", () => {
  it.each([
    ["in steps shorter than the lease", 8000],
    ["in steps longer than the lease", 40_000],
  ])("keeps its lease though no timer fires %s", async (_how, stepMs) => {
    const { clock, lab, store, open } = setUp();
    let busyMs = 0;
    const slow = intercepted(store, ({ op, key }, next) => {
      if (op === "swap" && !key.startsWith("locks/")) busyMs += stepMs;
      return next();
    });
    await open({ store: slow, clock: defineClock(() => clock.now() + busyMs, clock.setTimer) }).apply(
      webFleet({ count: 1 }),
    );
    expect(busyMs).toBeGreaterThan(24_000);
    expect(lab.truth()).toHaveLength(1);
  });
});

describe("a runner that died on another machine", () => {
  it("delays no plan of another fleet, and only one apply", async () => {
    const { clock, lab, store, open } = setUp();
    const runner = crashableRunner({ drivers: [lab], store, clock }, () => lab.truth().length > 0 && runner.crash());
    await runner.run(open(runner.options).apply({ ...webFleet({ name: "old" }), name: "dead" }));
    await clock.advance(86_400_000);
    const waits: boolean[] = [];
    for (const call of ["plan", "apply", "apply", "plan"] as const) {
      const begunAt = clock.now();
      await open()[call](webFleet());
      waits.push(clock.now() - begunAt > 5000);
    }
    expect(waits).toEqual([false, true, false, false]);
  });
});

it("adds one listener to a signal that many operations share, so that Node prints no warning", async () => {
  const [{ cluster }, { signal }] = [setUp(), new AbortController()];
  const plans = keys(20).map((name) => cluster.plan({ ...webFleet(), name }, { signal }));
  expect(getEventListeners(signal, "abort")).toHaveLength(1);
  await Promise.all(plans);
});
