import { memoryStore } from "drover";
import { crashableRunner } from "drover/testing";
import { describe, expect, it, vi } from "vitest";
import { failure, setUp, vmFleet } from "../support/cluster.js";

const db = { name: "db", storage: "shared", failover: true, disks: [{ name: "data", size: "1GiB" }] };

async function withDb(driver = {}, spec: object = db) {
  const world = setUp(driver);
  await world.cluster.apply(vmFleet({ name: "db", placement: { host: "a" }, ...spec }));
  const context = { signal: new AbortController().signal, clock: world.clock, beforeWrite() {}, progress() {} };
  const find = async () => (await world.lab.observe(context)).found[0];
  const copies = () => world.lab.truth().map(({ host, state, stale }) => `${host} ${state}${stale ? " stale" : ""}`);
  return { ...world, ...world.lab.capabilities, context, find, copies };
}

describe("a host of the memory driver", () => {
  it("stops its VMs when it loses power, and starts those with autostart when it returns", async () => {
    const { lab, cluster, vm } = setUp();
    const placement = { host: "a" };
    await cluster.apply(vmFleet({ name: "db", placement }, { name: "dns", autostart: true, placement }));
    await lab.fence("a");
    expect([vm("db").state, vm("dns").state, lab.isPoweredOn("a")]).toEqual(["stopped", "stopped", false]);
    expect((await cluster.hosts()).find(({ name }) => name === "a")?.state).not.toBe("up");
    lab.powerOn("a");
    expect([vm("db").state, vm("dns").state]).toEqual(["stopped", "running"]);
  });

  it.each([true, false])("that is gone has its VMs built elsewhere, with uniqueIds %s", async (uniqueIds) => {
    const { lab, cluster, open } = setUp({ uniqueIds });
    const [{ host }] = (await cluster.apply(vmFleet({ name: "db" }))).vms;
    lab.powerOff(host);
    await open({ goneHosts: [host] }).apply(vmFleet({ name: "db" }), { allowDataLoss: true });
    expect(lab.truth().filter(({ state }) => state === "running")).toHaveLength(1);
  });
});

describe("a failover on the memory driver", () => {
  it.each([
    [true, ["b running"]],
    [false, ["a stopped stale", "b running"]],
  ])("with uniqueIds %s keeps the disks, and leaves %j", async (uniqueIds, left) => {
    const { lab, vm, failover, context, copies } = await withDb({ uniqueIds });
    const { id, rootDisk, disks, macs } = vm("db");
    lab.powerOff("a");
    const [lost] = await failover.list(context);
    for (const _ of ["first", "again"])
      await failover.takeOver(lost, { to: "b", mark: lost.mark, state: "running" }, context);
    lab.powerOn("a");
    expect(copies()).toEqual(left);
    expect(lab.truth().at(-1)).toMatchObject({ id, rootDisk, disks, macs, boots: 2 });
  });

  it("without a fence leaves two copies running", async () => {
    const { lab, failover, context, copies } = await withDb();
    lab.setReachable("a", false);
    const [lost] = await failover.list(context);
    await failover.takeOver(lost, { to: "b", mark: lost.mark, state: "running" }, context);
    expect(copies()).toEqual(["a running stale", "b running"]);
  });

  it.each([
    [{ storage: "local" }, /die with its host/],
    [{ disks: [{ name: "data", size: "1GiB", storage: "local" }] }, /die with its host/],
    [{ autostart: true }, /autostart/],
  ])("is refused for a VM with %j", async (spec, reason) => {
    expect((await failure(setUp().cluster.plan(vmFleet({ ...db, ...spec })))).message).toMatch(reason);
  });
});

describe("a snapshot on the memory driver", () => {
  it("takes back the disks and the size", async () => {
    const { lab, cluster, vm, snapshots, context, find } = await withDb();
    const disk = vm("db").disks[0].id;
    lab.writeDisk(disk, "before");
    expect((await snapshots.take(await find(), "one", context)).consistency).toBe("quiesced");
    lab.writeDisk(disk, "after");
    await cluster.apply(vmFleet({ ...db, cpus: 2, state: "stopped" }));
    await snapshots.restore(await find(), "one", (await find()).mark, context);
    expect([lab.readDisk(disk), vm("db").cpus, vm("db").snapshots]).toEqual(["before", 1, ["one"]]);
  });

  it("is named among what a new image loses", async () => {
    const { lab, cluster } = await withDb();
    lab.snapshot("db", "by-hand");
    const { steps } = await cluster.plan(vmFleet({ ...db, image: "ubuntu" }));
    expect(steps[0].loses).toEqual(["root disk", "snapshot by-hand"]);
  });

  it("leaves the guest frozen if its runner crashes, until it is thawed", async () => {
    const { lab, clock, vm, snapshots, context, find } = await withDb({ snapshotTime: "5s" });
    const runner = crashableRunner({ drivers: [lab], clock });
    clock.setTimer(1000, runner.crash);
    const { take } = runner.options.drivers[0].capabilities.snapshots;
    await runner.run(take(await find(), "one", { ...context, clock: runner.options.clock }));
    expect(vm("db").frozen).toBe(true);
    await snapshots.thaw(await find(), context);
    expect([vm("db").frozen, vm("db").snapshots]).toEqual([undefined, undefined]);
  });
});

describe("a guest of the memory driver", () => {
  it("runs programs with bounded output, as long as it has an agent", async () => {
    const { lab, exec, context, find } = await withDb({ exec: (_, { command }) => ({ stdout: command.join(" ") }) });
    const run = async () => exec.run(await find(), { command: ["echo", "hello"], maxOutputBytes: 6 }, context);
    expect(await run()).toEqual({ exitCode: 0, stdout: "echo h", stderr: "", truncated: true });
    lab.setAgent("db", false);
    expect((await failure(run())).code).toBe("unsupported");
  });

  it("has its IPv6 address until that leaves the spec", async () => {
    const nic = { network: "br0", address: "192.0.2.5/24" };
    const { cluster, vm } = await withDb({}, { networks: [{ ...nic, ipv6: { address: "2001:db8::5/64" } }] });
    expect(vm("db").addresses).toEqual(["192.0.2.5", "2001:db8::5"]);
    await cluster.apply(vmFleet({ name: "db", networks: [nic] }));
    expect(vm("db").addresses).toEqual(["192.0.2.5"]);
  });
});

describe("a call of a capability", () => {
  it("reaches interceptors under a basic call's name", async () => {
    const { lab, snapshots, context, find } = await withDb();
    const have = await find();
    const calls: object[] = [];
    lab.intercept((call, next) => calls.push(call) && next());
    await snapshots.take(have, "one", context);
    expect(calls).toEqual([{ op: "converge", capability: "snapshots.take", writes: true, vm: "db" }]);
  });

  it("stops with a crashed runner, as does its fence", async () => {
    const { lab, vm, context, find } = await withDb();
    const runner = crashableRunner({ drivers: [lab], store: memoryStore(), fence: lab.fence });
    runner.crash();
    void runner.options.drivers[0].capabilities.snapshots.take(await find(), "one", context);
    void runner.options.fence("a");
    expect([(await find()).state, vm("db").snapshots]).toEqual(["running", undefined]);
  });
});

describe("a crashable runner", () => {
  it("hands a driver the arguments that follow its context", async () => {
    const { lab, context } = await withDb();
    const [observe, needsAddresses] = [vi.fn(), () => false];
    await crashableRunner({ drivers: [{ ...lab, observe }] }).options.drivers[0].observe(context, needsAddresses);
    expect(observe.mock.calls[0][1]).toBe(needsAddresses);
  });
});
