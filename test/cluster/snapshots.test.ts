import { DroverError } from "drover";
import { crashableRunner } from "drover/testing";
import { describe, expect, it } from "vitest";
import { actions, failure, setUp, vmFleet, webFleet } from "../support/cluster.js";

const disks = [{ name: "data", size: "1GiB", keep: true }];
const web = (vm = {}, group = {}) =>
  webFleet({ count: 3, vm: { disks, ...vm }, rollout: { minAvailable: 2, health: { tcp: { port: 80 } } }, ...group });
const name = "before";
const restoring = { name, allowDataLoss: true };

async function start(driver = {}, fleet = web()) {
  const world = setUp(driver);
  const { lab, cluster } = world;
  await cluster.apply(fleet);
  const write = (text: string) => {
    for (const { disks } of lab.truth()) lab.writeDisk(disks[0].id, text);
  };
  const read = () => lab.truth().map(({ disks }) => lab.readDisk(disks[0].id));
  const seen = { fewest: 3 };
  lab.watch(() => {
    seen.fewest = Math.min(seen.fewest, lab.truth().filter(({ state }) => state === "running").length);
  });
  write("old");
  world.writes.length = 0;
  return { ...world, write, read, seen };
}

/** The driver with some of its snapshot calls replaced. */
const altered = (lab, calls) => ({
  drivers: [{ ...lab, capabilities: { ...lab.capabilities, snapshots: { ...lab.capabilities.snapshots, ...calls } } }],
});

describe("taking snapshots", () => {
  it("says what consistency each reached, and leaves the plan empty", async () => {
    const { cluster, lab } = await start();
    lab.setAgent("web-2", false);
    const { snapshots, steps } = await cluster.snapshots.take(web(), { name });
    expect(snapshots.map(({ key, consistency }) => `${key} ${consistency}`)).toEqual([
      "web-1 quiesced",
      "web-2 crash",
      "web-3 quiesced",
    ]);
    expect(steps[1].snapshot).toMatchObject({ action: "take", name, consistency: "crash" });
    expect([await cluster.snapshots.list("shop"), actions(await cluster.plan(web()))]).toEqual([snapshots, []]);
    expect(lab.truth().map(({ boots }) => boots)).toEqual([1, 1, 1]);
  });

  it("keeps the floor where the platform needs the VM stopped", async () => {
    const { lab, open, seen } = await start();
    const assess = async ({ state }) => ({ downtime: state === "stopped" ? "none" : "restart", losses: [] });
    const { snapshots, vms } = await open(altered(lab, { assess })).snapshots.take(web(), { name });
    expect([snapshots[2].consistency, vms[2].state, seen.fewest]).toEqual(["stopped", "running", 2]);
  });

  it("that fails leaves nothing frozen or unfinished", async () => {
    const { cluster, lab, open } = await start();
    const take = () => Promise.reject(new DroverError("platform", "The pool is full."));
    expect((await failure(open(altered(lab, { take })).snapshots.take(web(), { name }))).message).toContain(
      "The pool is full.",
    );
    expect(actions(await cluster.plan(web()))).toEqual([]);
  });

  it("leaves out a VM that is hands off, and is blocked by one that cannot be seen", async () => {
    const { cluster, lab, vm } = await start();
    lab.setReachable(vm("web-2").host, false);
    const { code, result } = await failure(
      cluster.snapshots.take(web({}, { overrides: { 3: { handsOff: true } } }), { name }),
    );
    expect([code, actions(result), result.blocked[0].key]).toEqual(["blocked", ["update web-1"], "web-2"]);
    expect((await failure(cluster.snapshots.list(web()))).code).toBe("blocked");
  });
});

describe("a restore", () => {
  it("takes the disks back under the floor, keeps identity, and shows in the next plan", async () => {
    const { cluster, write, read, seen } = await start();
    await cluster.snapshots.take(web(), { name });
    const later = web({ cpus: 2, cloudInit: { user: "ops" } });
    const identities = ({ vms }) => vms.map(({ id, addresses, macs }) => [id, addresses, macs]);
    const before = identities(await cluster.apply(later));
    write("new");
    const result = await cluster.snapshots.restore(later, {
      name,
      allowDataLoss: [{ group: "web", rootDisk: true, disks: ["data"] }],
    });
    expect([read(), identities(result), seen.fewest]).toEqual([["old", "old", "old"], before, 2]);
    expect((await cluster.plan(later)).steps[0].changes.map(({ field }) => field)).toEqual(["cpus", "cloudInit"]);
    expect(actions(await cluster.plan(web()))).toEqual([]);
  });

  it("rescues a VM whose change failed its gate", async () => {
    const { cluster, vm } = await start({ healthy: ({ cpus }) => cpus === 1 });
    await cluster.snapshots.take(web(), { name });
    await failure(cluster.apply(web({ cpus: 2 })));
    await cluster.snapshots.restore(web(), { ...restoring, keys: ["web-1"] });
    expect([vm("web-1").cpus, actions(await cluster.plan(web()))]).toEqual([1, []]);
  });

  it("leaves a stopped VM stopped", async () => {
    const fleet = vmFleet({ name: "db", disks, state: "stopped" });
    const { cluster, write, read, vm } = await start({}, fleet);
    await cluster.snapshots.take(fleet, { name });
    write("new");
    await cluster.snapshots.restore("shop", restoring);
    expect([read(), vm("db").boots, actions(await cluster.plan(fleet))]).toEqual([["old"], 0, []]);
  });

  it("is refused if it would bring back an address that another VM has now", async () => {
    const at = (last: number) => ({ disks, networks: [{ network: "br0", address: `203.0.113.${last}/24` }] });
    const { cluster } = await start({}, vmFleet({ name: "db", ...at(5) }));
    await cluster.snapshots.take("shop", { name });
    await cluster.apply(vmFleet({ name: "db", ...at(6) }));
    await cluster.apply(vmFleet({ name: "db", ...at(6) }, { name: "new", ...at(5) }));
    expect((await failure(cluster.snapshots.restore("shop", { ...restoring, keys: ["db"] }))).code).toBe("conflict");
  });

  it("that failed halfway keeps an apply from starting the VM", async () => {
    const { cluster, lab, open, vm } = await start();
    await cluster.snapshots.take(web(), { name });
    const restore = () => Promise.reject(new DroverError("platform", "An I/O error."));
    await failure(open(altered(lab, { restore })).snapshots.restore(web(), restoring));
    expect([(await failure(cluster.apply(web()))).code, vm("web-1").state]).toEqual(["blocked", "stopped"]);
    await cluster.snapshots.restore(web(), restoring);
    expect(actions(await cluster.plan(web()))).toEqual([]);
  });
});

it("a deletion takes the snapshot from the VMs that have it, also from protected ones", async () => {
  const { cluster } = await start({}, web({ protect: true }));
  await cluster.snapshots.take("shop", { name, keys: ["web-2"] });
  await cluster.snapshots.take("shop", { name: "other", group: "web" });
  expect((await cluster.snapshots.delete("shop", { name })).steps.map(({ loses }) => loses)).toEqual([
    ["snapshot before"],
  ]);
  expect((await cluster.snapshots.list("shop")).map((it) => it.name)).toEqual(["other", "other", "other"]);
});

it("a VM's deletion names its snapshots", async () => {
  const { cluster, lab, open } = await start();
  await cluster.snapshots.take(web(), { name });
  for (const it of [
    cluster,
    open({ drivers: [{ ...lab, capabilities: { snapshots: lab.capabilities.snapshots } }] }),
  ]) {
    expect((await it.destroy("shop", { dryRun: true })).steps[0].loses).toContain("snapshot before");
  }
});

it.each([
  ["conflict", (it) => it.take(web(), { name })],
  ["invalid-input", (it) => it.take(web(), { name: "new", keys: ["web-9"] })],
  ["invalid-input", (it) => it.take("shop", { name: "new", group: "wbe" })],
  ["invalid-input", (it) => it.take(web(), { name: "" })],
  ["not-found", (it) => it.take("shpo", { name })],
  ["not-found", (it) => it.delete(web(), { name: "befor" })],
  ["not-found", (it) => it.restore(web(), { ...restoring, name: "befor" })],
  ["data-loss", (it) => it.restore(web(), { name })],
  ["data-loss", (it) => it.restore(web(), { name, allowDataLoss: [{ group: "web", rootDisk: true }] })],
  ["protected", (it) => it.restore(web({ protect: true }), restoring)],
  ["floor", (it) => it.restore(web({}, { rollout: { minAvailable: 3, health: () => true } }), restoring)],
  ["invalid-input", (it) => it.restore("shop", restoring)],
  [undefined, (it) => it.restore(web(), { name, dryRun: true })],
  [undefined, (it) => it.delete(web(), { name, dryRun: true })],
])("a call that ends with %s writes nothing (%#)", async (code, call) => {
  const { cluster, writes } = await start();
  await cluster.snapshots.take(web(), { name });
  writes.length = 0;
  expect([(await call(cluster.snapshots).catch((error) => error)).code, writes]).toEqual([code, []]);
});

it("is refused on a driver without snapshots", async () => {
  const { lab, open } = await start();
  expect((await failure(open({ drivers: [{ ...lab, capabilities: {} }] }).snapshots.take(web(), { name }))).code).toBe(
    "unsupported",
  );
});

describe("after a kill at any point", () => {
  /** Kills `call` at each point in turn, and has `check` look at what is left. */
  async function eachKill(prepare, call, check) {
    for (let point = 1; ; point++) {
      const world = await start({ snapshotTime: "1s" });
      await prepare(world);
      let passed = 0;
      const { lab, store, clock, open } = world;
      const runner = crashableRunner({ drivers: [lab], store, clock }, () => ++passed === point && runner.crash());
      await runner.run(call(open(runner.options).snapshots));
      if (passed < point) return expect(point).toBeGreaterThan(10);
      await check(world);
    }
  }

  it("the same take finishes, or finds that it has", async () => {
    const take = (snapshots) => snapshots.take(web(), { name });
    await eachKill(
      () => {},
      take,
      async ({ cluster, lab }) => {
        await take(cluster.snapshots).catch((error) => expect(error.code).toBe("conflict"));
        expect(lab.truth().map(({ snapshots, frozen }) => [snapshots?.length, Boolean(frozen)])).toEqual(
          Array(3).fill([1, false]),
        );
        expect(actions(await cluster.plan(web()))).toEqual([]);
      },
    );
  }, 120_000);

  it("of a freeze, an apply thaws the guest", async () => {
    const { lab, store, clock, open, cluster } = await start({ snapshotTime: "1m" });
    const runner = crashableRunner({ drivers: [lab], store, clock }, () => {});
    const taking = runner.run(open(runner.options).snapshots.take(web(), { name }));
    await clock.sleep(1000);
    runner.crash();
    await taking;
    const thawed: string[] = [];
    await open(altered(lab, { thaw: async (have) => thawed.push(have.name) })).apply(web());
    expect([thawed.sort(), actions(await cluster.plan(web()))]).toEqual([["web-1", "web-2", "web-3"], []]);
  });

  it("the same restore finishes under the floor", async () => {
    const restore = (snapshots) => snapshots.restore(web(), restoring);
    const prepare = ({ cluster, write }) => cluster.snapshots.take(web(), { name }).then(() => write("new"));
    await eachKill(prepare, restore, async ({ cluster, read, seen }) => {
      await restore(cluster.snapshots);
      expect([read(), seen.fewest, actions(await cluster.plan(web()))]).toEqual([["old", "old", "old"], 2, []]);
    });
  }, 120_000);

  it("a rerun does not take back what a restored member has written since", async () => {
    const { cluster, lab, open, write, read } = await start();
    await cluster.snapshots.take(web(), { name });
    const { restore: real } = lab.capabilities.snapshots;
    const restore = (have, ...rest) => (have.name === "web-3" ? Promise.reject(new Error("No.")) : real(have, ...rest));
    await failure(open(altered(lab, { restore })).snapshots.restore(web(), restoring));
    write("since");
    await cluster.snapshots.restore(web(), restoring);
    expect(read()).toEqual(["since", "since", "old"]);
  });
});
