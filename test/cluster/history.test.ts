import { hostname } from "node:os";
import { crashableRunner } from "drover/testing";
import { describe, expect, it } from "vitest";
import { keepSteps, MOST_ENTRIES } from "../../src/cluster/history/entry.js";
import { actions, failure, setUp, small, vmFleet, webFleet } from "../support/cluster.js";

const summary = (entries) => entries.map(({ operation, outcome }) => `${operation} ${outcome}`);

describe("the history", () => {
  it("says who did what and when, and leaves out calls that changed nothing", async () => {
    const { cluster, clock, vm } = setUp();
    const fleet = (cpus: number) => webFleet({ count: 2, vm: { cpus } });
    await cluster.apply(fleet(1), { note: "commit 4f2a" });
    await cluster.apply(fleet(1));
    await cluster.destroy("shop", { dryRun: true, note: "a look" });
    await failure(cluster.apply(vmFleet()));
    await clock.advance(7_200_000);
    await cluster.apply(fleet(2), { only: { keys: ["web-2"] } });
    await cluster.snapshots.take("shop", { name: "s", keys: ["web-1"], note: "to be safe" });
    await cluster.cordon("a", { note: "a bad fan" });
    await cluster.maintain([vm("web-2").host], () => {}, { runId: "patch" });
    await cluster.disown("shop", "web-2");
    await cluster.apply({ name: "other", vms: [{ ...small, name: "x" }] });

    const all = await cluster.history();
    expect(summary(all)).toEqual(
      ["apply", "apply", "snapshots.take", "cordon", "maintain", "disown", "apply"].map((it) => `${it} done`),
    );
    expect(all[0]).toMatchObject({
      note: "commit 4f2a",
      who: expect.stringContaining(`@${hostname()}`),
      fleets: ["shop"],
    });
    expect(all[1].steps).toMatchObject([
      { key: "web-2", outcome: "done", changes: [{ field: "cpus", from: 1, to: 2 }] },
    ]);
    expect(all[3]).toMatchObject({ hosts: ["a"], note: "a bad fan" });
    const ofKey = await cluster.history({ fleet: "shop", key: "web-2" });
    expect(ofKey.map(actions)).toEqual([["create web-2"], ["update web-2"], ["migrate web-2"], []]);
    for (const since of ["1h", all[1].startedAt, new Date(all[1].startedAt)]) {
      expect(await cluster.history({ since })).toEqual(all.slice(1));
    }
    expect((await failure(cluster.history({ since: "yesterday" }))).message).toContain("Expected a time");
  });

  it("has a failure's code, and neither its message nor user data", async () => {
    const { cluster, store } = setUp();
    const rollout = { after: () => Promise.reject(new Error("token=hunter2")) };
    await failure(cluster.apply(webFleet({ count: 1, rollout, vm: { cloudInit: { userData: "hunter2" } } })));
    expect(await cluster.history()).toMatchObject([
      { outcome: "failed", errorCode: "apply-failed", steps: [{ outcome: "failed" }] },
    ]);
    expect(JSON.stringify(await store.list(""))).not.toContain("hunter2");
  });

  it("shows an operation as running, and as interrupted once its runner has died", async () => {
    const { cluster, lab, store, clock, open } = setUp();
    lab.intercept(({ op }, next) => (op === "converge" ? clock.sleep(60_000).then(next) : next()));
    const runner = crashableRunner({ drivers: [lab], store, clock });
    const run = runner.run(open(runner.options).apply(vmFleet({ name: "db" })));
    await clock.sleep(1000);
    expect(summary(await cluster.history())).toEqual(["apply running"]);
    runner.crash();
    await run;
    await clock.sleep(120_000);
    const rerun = cluster.apply(vmFleet({ name: "db" }, { name: "mail" }));
    await clock.sleep(45_000);
    expect(summary(await cluster.history())).toEqual(["apply interrupted", "apply running"]);
    await rerun;
    expect((await cluster.history())[0]).toMatchObject({ endedAt: null, steps: [{ key: "db", outcome: "unknown" }] });
  });

  it.each([
    ["fails", () => Promise.reject(new Error("The disk is full."))],
    ["hangs", () => new Promise(() => {})],
  ])("costs the operation only a warning if its write %s", async (_, write) => {
    const { store, open } = setUp();
    const compareAndSwap = (key, ...rest) => (key.includes("history") ? write() : store.compareAndSwap(key, ...rest));
    const { steps, warnings } = await open({ store: { ...store, compareAndSwap } }).apply(vmFleet({ name: "db" }));
    expect([steps[0].outcome, warnings]).toEqual(["done", [expect.stringContaining("not wholly in the history")]]);
  });

  it("keeps the newest entries, and of a large one the steps that matter most", async () => {
    const { cluster, store } = setUp();
    for (let call = 0; call < MOST_ENTRIES + 5; call++) await cluster.uncordon("a", { note: String(call) });
    const entries = await cluster.history();
    expect([entries.length, entries[0].note, (await store.list("cluster/history/")).length]).toEqual([
      MOST_ENTRIES,
      "5",
      MOST_ENTRIES + 1,
    ]);
    const steps = Array.from({ length: 1000 }, (_, n) => ({
      key: `vm-${n}`,
      changes: [],
      loses: n === 999 ? ["root disk"] : [],
    }));
    const kept = keepSteps(steps as never);
    expect([kept.steps.at(-1)?.key, kept.omittedSteps]).toEqual(["vm-999", 800]);
  });

  it("refuses a note that is too long, before any write", async () => {
    const { cluster, writes } = setUp();
    const error = await failure(cluster.apply(vmFleet({ name: "db" }), { note: "x".repeat(1001) }));
    expect([error.problems[0].path, writes]).toEqual(["note", []]);
  });
});
