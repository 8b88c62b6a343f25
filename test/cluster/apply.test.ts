import { formatPlan } from "drover";
import { describe, expect, it } from "vitest";
import { actions, failure, setUp, vmFleet, webFleet } from "../support/cluster.js";

describe("the main job", () => {
  it("spreads a group, ignores a migration, resizes with half of it up, and destroys it", async () => {
    const { cluster, lab, vm } = setUp({ bootTime: "20s", stopTime: "3s" });
    const rollout = { minAvailable: "50%", health: { http: { port: 80 } } };
    const { vms } = await cluster.apply(webFleet({ rollout }));
    expect(vms.map(({ host }) => host).sort()).toEqual(["a", "a", "b", "b", "c", "c"]);
    expect(vms.map(({ address }) => address)).toEqual([100, 101, 102, 103, 104, 105].map((n) => `192.0.2.${n}`));
    expect(lab.truth().every(({ healthy }) => healthy)).toBe(true);

    lab.move("web-1", vm("web-1").host === "a" ? "b" : "a");
    expect((await cluster.plan(webFleet({ rollout }))).steps).toEqual([]);

    let fewest = 6;
    const stop = lab.watch(() => {
      fewest = Math.min(fewest, lab.truth().filter(({ healthy }) => healthy).length);
    });
    const larger = webFleet({ rollout, vm: { memory: "2GiB" } });
    const plan = await cluster.plan(larger);
    expect(plan.rollouts).toEqual([{ group: "web", size: 6, floor: 3, window: 3, batches: [6], surge: 0 }]);
    expect(formatPlan(plan)).toContain("memory: 1GiB → 2GiB");
    const resized = await cluster.apply(larger, { plan });
    stop();
    expect(fewest).toBe(3);
    expect(resized.vms.map(({ id, macs, address }) => [id, macs, address])).toEqual(
      vms.map(({ id, macs, address }) => [id, macs, address]),
    );
    expect(lab.truth().map(({ memoryMiB }) => memoryMiB)).toEqual(Array(6).fill(2048));

    await cluster.destroy("shop");
    expect(lab.truth()).toEqual([]);
    expect(await cluster.registry.list("lan")).toEqual([]);
  });
});

describe("planning", () => {
  it("writes nothing to the platform or the store", async () => {
    const { cluster, store, writes } = setUp();
    expect(actions(await cluster.plan(webFleet({ count: 2 })))).toEqual(["create web-1", "create web-2"]);
    expect([writes, await store.list("")]).toEqual([[], []]);
  });

  it("gives a plan that survives JSON, and holds no secret anywhere", async () => {
    const { cluster, store, lab, clock } = setUp();
    const said = [];
    for (const name of ["plan", "step:start", "step:end", "rollout", "result"] as const)
      cluster.on(name, (event) => said.push(event));
    await cluster.apply(vmFleet({ name: "db", cloudInit: { userData: "hunter2" } }));
    const next = vmFleet({ name: "db", cloudInit: { userData: "hunter3" } });
    const plan = await cluster.plan(next);
    expect(JSON.parse(JSON.stringify(plan))).toStrictEqual(plan);
    expect(plan.steps[0]).toMatchObject({ changes: [{ field: "cloudInit" }], impact: "restart" });
    await cluster.apply(next, { plan: JSON.parse(JSON.stringify(plan)) });
    const marks = await lab.observe({ clock } as never);
    expect(JSON.stringify([plan, said, marks, await store.list("")])).not.toContain("hunter");
  });

  it("leaves undeclared fields alone, and does not take tag order or units for a change", async () => {
    const { cluster, vm } = setUp();
    await cluster.apply(vmFleet({ name: "db", cpus: 4, tags: ["b", "a"], disks: [{ name: "data", size: "4096GiB" }] }));
    const same = vmFleet({ name: "db", cpus: 4, tags: ["a", "b", "a"], disks: [{ name: "data", size: "4T" }] });
    expect((await cluster.plan(same)).steps).toEqual([]);
    expect((await cluster.apply({ name: "shop", vms: [{ name: "db" }] })).steps).toEqual([]);
    expect(vm("db")).toMatchObject({ cpus: 4, disks: [{ name: "data" }], addresses: ["192.0.2.100"] });
  });

  it("changes nothing when count becomes the same members, and only creates when it grows", async () => {
    const { cluster } = setUp();
    const rollout = { minAvailable: "50%" };
    await cluster.apply(webFleet({ count: 2, rollout }));
    expect((await cluster.plan(webFleet({ members: [{ name: "web-1" }, { name: "web-2" }], rollout }))).steps).toEqual(
      [],
    );
    expect(actions(await cluster.apply(webFleet({ count: 4, rollout })))).toEqual(["create web-3", "create web-4"]);
  });

  it("labels each step's impact", async () => {
    const { cluster } = setUp();
    await cluster.apply(vmFleet(...["a", "b", "c", "d", "e"].map((name) => ({ name }))));
    const { steps } = await cluster.plan(
      vmFleet(
        { name: "a", tags: ["x"] },
        { name: "b", rootDisk: "9GiB" },
        { name: "c", cpus: 2 },
        { name: "d", image: "new" },
      ),
    );
    const impacts = Object.fromEntries(steps.map(({ key, impact }) => [key, impact]));
    expect(impacts).toEqual({ a: "none", b: "live", c: "restart", d: "data-loss", e: "data-loss" });
  });
});

describe("data loss", () => {
  it("is refused before any write unless each key is allowed", async () => {
    const { cluster, writes, lab } = setUp();
    await cluster.apply(webFleet({ count: 3 }));
    writes.length = 0;
    const next = webFleet({ count: 1, vm: { cpus: 2 } });
    const error = await failure(cluster.apply(next, { allowDataLoss: ["web-3"] }));
    expect([error.code, error.problems.map(({ path }) => path), writes]).toEqual(["data-loss", ["web-2"], []]);
    await cluster.apply(next, { allowDataLoss: ["web-2", "web-3"] });
    expect(lab.truth().map(({ name }) => name)).toEqual(["web-1"]);
  });

  it("is refused for a protected VM, whatever is allowed", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(vmFleet({ name: "db", protect: true }));
    for (const attempt of [
      () => cluster.apply(vmFleet({ name: "db", protect: true, image: "new" }), { allowDataLoss: true }),
      () => cluster.apply(vmFleet(), { allowDataLoss: true }),
      () => cluster.destroy("shop"),
    ]) {
      expect((await failure(attempt())).code).toBe("protected");
    }
    expect(lab.truth()).toMatchObject([{ image: "debian" }]);
    await cluster.apply(vmFleet({ name: "db" }));
    await cluster.destroy("shop");
    expect(lab.truth()).toEqual([]);
  });

  it("never comes from shrinking a disk or dropping a kept one", async () => {
    const { cluster } = setUp();
    await cluster.apply(vmFleet({ name: "db", disks: [{ name: "data", size: "2GiB", keep: true }] }));
    await expect(cluster.plan(vmFleet({ name: "db", disks: [{ name: "data", size: "1GiB" }] }))).rejects.toThrow(
      "cannot shrink",
    );
    await expect(cluster.plan(vmFleet({ name: "db", disks: [] }))).rejects.toThrow("keep: false first");
  });

  it("spares other fleets, strangers, and other owners' VMs", async () => {
    const { cluster, lab } = setUp();
    lab.add({ name: "stranger", host: "a" });
    await cluster.apply({ ...vmFleet({ name: "theirs" }), name: "blog" });
    await cluster.apply(vmFleet({ name: "kept" }, { name: "old" }), { owner: "first" });
    expect(actions(await cluster.apply(vmFleet({ name: "kept" }), { owner: "second" }))).toEqual(["update kept"]);
    expect(actions(await cluster.destroy("shop", { owner: "first" }))).toEqual(["delete old"]);
    expect(lab.truth().map(({ name }) => name)).toEqual(["stranger", "theirs", "kept"]);
    expect((await cluster.vms()).map(({ fleet, key }) => `${fleet}/${key}`)).toEqual(["blog/theirs", "shop/kept"]);
  });

  it("does not happen in a dry run, or through a misspelt one", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(vmFleet({ name: "db" }));
    expect((await cluster.destroy("shop", { dryRun: true })).steps).toMatchObject([
      { action: "delete", outcome: "skipped" },
    ]);
    await expect(cluster.destroy("shop", { dryrun: true } as never)).rejects.toThrow('Did you mean "dryRun"?');
    expect(lab.truth()).toHaveLength(1);
  });
});

describe("a reviewed plan", () => {
  it("keeps its hosts although the load has changed", async () => {
    const { cluster, lab, vm } = setUp();
    const plan = await cluster.plan(vmFleet({ name: "db" }));
    const host = plan.steps[0]!.host!;
    lab.add({ name: "big", host, memory: "32GiB" });
    await cluster.apply(vmFleet({ name: "db" }), { plan });
    expect(vm("db").host).toBe(host);
  });

  it.each([
    ["another size", vmFleet({ name: "db", cpus: 8 })],
    ["a further change", vmFleet({ name: "db", cpus: 2, memory: "2GiB" })],
    ["a further VM", vmFleet({ name: "db", cpus: 2 }, { name: "cache" })],
    ["a deletion", vmFleet()],
  ])("refuses %s", async (_what, fleet) => {
    const { cluster, writes } = setUp();
    await cluster.apply(vmFleet({ name: "db" }));
    const plan = await cluster.plan(vmFleet({ name: "db", cpus: 2 }));
    writes.length = 0;
    expect([(await failure(cluster.apply(fleet, { plan, allowDataLoss: true }))).code, writes]).toEqual([
      "plan-changed",
      [],
    ]);
  });

  it("does not delete a VM that took the key later", async () => {
    const { cluster } = setUp();
    await cluster.apply(vmFleet({ name: "db" }));
    const plan = await cluster.plan(vmFleet());
    await cluster.destroy("shop");
    await cluster.apply(vmFleet({ name: "db" }));
    expect((await failure(cluster.apply(vmFleet(), { plan, allowDataLoss: true }))).code).toBe("plan-changed");
  });

  it("can be run again after a failure at any write", async () => {
    for (let failAt = 1; failAt <= 8; failAt++) {
      const { cluster, lab } = setUp();
      await cluster.apply(webFleet({ count: 1 }));
      const next = webFleet({ count: 2, vm: { cpus: 2 } });
      const plan = await cluster.plan(next);
      let count = 0;
      const stop = lab.intercept(async (call, proceed) => {
        await proceed();
        if (call.writes && ++count === failAt) throw new Error("cut");
      });
      await cluster.apply(next, { plan }).catch(() => {});
      stop();
      await cluster.apply(next, { plan });
      expect(lab.truth().map(({ cpus }) => cpus)).toEqual([2, 2]);
    }
  });

  it("is refused if it is damaged or from a newer release", async () => {
    const { cluster } = setUp();
    const plan = await cluster.plan(webFleet());
    expect((await failure(cluster.apply(webFleet(), { plan: { ...plan, version: 2 } }))).code).toBe("newer-format");
    expect((await failure(cluster.apply(webFleet(), { plan: { ...plan, steps: [{}] } as never }))).code).toBe(
      "invalid-input",
    );
  });
});

describe("where a VM runs", () => {
  it("is followed for a resize, also if it moves between plan and apply", async () => {
    const { cluster, lab, vm } = setUp();
    await cluster.apply(vmFleet({ name: "db" }));
    lab.move("db", "b");
    const plan = await cluster.plan(vmFleet({ name: "db", cpus: 2 }));
    expect(plan.steps).toMatchObject([{ action: "update", host: "b" }]);
    lab.move("db", "c");
    await cluster.apply(vmFleet({ name: "db", cpus: 2 }), { plan });
    expect(vm("db")).toMatchObject({ host: "c", cpus: 2 });
  });

  it("is corrected by a migration if the VM is pinned", async () => {
    const { cluster, lab, vm } = setUp();
    const fleet = vmFleet({ name: "db", placement: { host: "b" } });
    await cluster.apply(fleet);
    const before = vm("db");
    lab.move("db", "c");
    expect((await cluster.apply(fleet)).steps).toMatchObject([{ action: "migrate", host: "b", impact: "live" }]);
    expect(vm("db")).toEqual(before);
  });

  it("counts the work in flight of another runner", async () => {
    const { open, lab, clock } = setUp({ hosts: ["a", "b"].map((name) => ({ name, cpus: 8, memory: "9GiB" })) });
    lab.intercept(async ({ op }, next) => {
      if (op === "converge") await clock.sleep(60_000);
      return next();
    });
    await Promise.all(["one", "two"].map((name) => open().apply({ ...vmFleet({ name, memory: "8GiB" }), name })));
    expect(
      lab
        .truth()
        .map(({ host }) => host)
        .sort(),
    ).toEqual(["a", "b"]);
  });
});

describe("a failed apply", () => {
  it("has a result with each step's outcome, and names the VM, host and step", async () => {
    const { cluster, lab, vm } = setUp();
    await cluster.apply(webFleet({ count: 3 }));
    const cause = new Error("disk full");
    lab.intercept((call, next) => (call.op === "converge" && call.vm === "web-2" ? Promise.reject(cause) : next()));
    const error = await failure(cluster.apply(webFleet({ count: 3, vm: { cpus: 2 } })));
    expect(error).toMatchObject({
      code: "apply-failed",
      vm: "web-2",
      host: vm("web-2").host,
      step: "update",
      cause: { cause },
    });
    expect(error.result.steps.map(({ outcome }) => outcome)).toEqual(["done", "failed", "skipped"]);
    expect(error.result.vms.map(({ cpus }) => cpus)).toEqual([2, 1, 1]);
    expect(error.message).toContain("disk full");
  });

  it("says unknown for a write that was aborted, and ends when the cluster closes", async () => {
    const { cluster, lab, open } = setUp();
    const stop = lab.intercept(async ({ op }, next) => {
      if (op !== "converge") return next();
      void cluster.close();
      await new Promise(() => {});
    });
    const error = await failure(cluster.apply(vmFleet({ name: "db" })));
    expect([error.code, error.result.steps[0].outcome]).toEqual(["closed", "unknown"]);
    expect((await failure(cluster.hosts())).code).toBe("closed");
    stop();
    await open().apply(vmFleet({ name: "db" }));
    expect(lab.truth()).toHaveLength(1);
  });

  it("ends at the deadline if the platform never answers", async () => {
    const { cluster, lab } = setUp({}, { timeouts: { write: "10m" } });
    lab.intercept(({ op }, next) => (op === "converge" ? new Promise(() => {}) : next()));
    expect((await failure(cluster.apply(vmFleet({ name: "db" })))).message).toContain("Timed out after 10m");
  });

  it("is not caused by a listener that throws", async () => {
    const { cluster, lab } = setUp();
    cluster.on("step:start", () => {
      throw new Error("oops");
    });
    await cluster.apply(webFleet());
    expect(lab.truth()).toHaveLength(6);
  });
});
