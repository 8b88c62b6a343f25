import { memoryStore } from "drover";
import { describe, expect, it, vi } from "vitest";
import { failure, setUp, vmFleet, webFleet } from "../support/cluster.js";
import type { History } from "./history.js";
import { simulate } from "./simulate.js";

describe("a VM that is made again around its kept disks", () => {
  const db = { name: "db", disks: [{ name: "data", size: "1GiB", keep: true }], placement: { host: "a" } };
  const cache = { name: "cache", placement: { host: "b" } };

  async function withAddressReused() {
    const world = setUp({ uniqueIds: false });
    await world.cluster.apply(vmFleet(db));
    const { addresses } = world.vm("db");
    await world.cluster.destroy("shop");
    await world.cluster.apply(vmFleet({ ...cache, networks: [{ network: "br0", address: `${addresses[0]}/24` }] }));
    return { ...world, fleet: vmFleet(db, cache), addresses };
  }

  it("gets a new address if another VM has taken its old one", async () => {
    const { cluster, fleet, vm, addresses } = await withAddressReused();
    await cluster.apply(fleet);
    expect(vm("db").addresses).not.toEqual(addresses);
  });

  it("waits while the store is lost and a silent host may be using its address", async () => {
    const { open, fleet, lab } = await withAddressReused();
    lab.setReachable("b", false);
    const { blocked, steps } = await open({ store: memoryStore() }).plan(fleet);
    expect([blocked.map(({ key }) => key), steps]).toEqual([["db", "cache"], []]);
  });
});

describe("a migration that was cut off", () => {
  async function underWay() {
    const hosts = ["a", "b"].map((name) => ({ name, cpus: 16, memory: "64GiB" }));
    const world = setUp({ hosts, migrationTime: "10s" });
    const db = { name: "db", memory: "40GiB" };
    world.lab.add({ name: "stranger", host: "b", memory: "20GiB" });
    await world.cluster.apply(vmFleet(db));
    const abort = new AbortController();
    world.clock.setTimer(5000, () => abort.abort());
    await failure(world.cluster.migrate("shop", "db", "b", { signal: abort.signal }));
    return { ...world, db };
  }

  it("holds room on its target while the platform goes on with it", async () => {
    const { cluster, db } = await underWay();
    const blog = { ...vmFleet({ name: "cms", memory: "30GiB" }), name: "blog" };
    expect((await failure(cluster.apply(blog))).code).toBe("no-capacity");
    await cluster.apply(vmFleet({ ...db, placement: { host: "b" } }));
  });

  it("is not followed by growth that was planned for the host that it left", async () => {
    const { cluster, db, vm } = await underWay();
    const larger = vmFleet({ ...db, memory: "50GiB" });
    expect((await failure(cluster.apply(larger))).message).toMatch(/db has reached b since it was planned/);
    await cluster.apply(larger);
    expect(vm("db")).toMatchObject({ host: "a", memoryMiB: 50 * 1024 });
  });

  it("is followed by a start if the VM has stopped meanwhile", async () => {
    const { cluster, lab, db, vm } = await underWay();
    lab.setState("db", "stopped");
    await cluster.apply(vmFleet(db));
    expect(vm("db").state).toBe("running");
  });

  it("never arrives if a host loses power meanwhile, even for a moment", async () => {
    const { lab, clock, vm } = await underWay();
    lab.powerOff("a");
    lab.powerOn("a");
    await clock.advance(10_000);
    expect(vm("db").host).toBe("a");
  });

  it("names the disks that go with its target, if that is gone for good", async () => {
    const { open, lab, clock, db } = await underWay();
    await clock.advance(10_000);
    lab.powerOff("b");
    const cluster = open({ goneHosts: ["b"] });
    expect((await cluster.plan(vmFleet(db))).steps).toMatchObject([
      { action: "create", loses: [expect.stringMatching(/\bb\b/)] },
    ]);
    expect((await failure(cluster.apply(vmFleet(db)))).code).toBe("data-loss");
  });

  it("ends although the host that it left is gone for good", async () => {
    const { cluster, open, lab, clock } = setUp({ migrationTime: "10s" });
    const pinned = (host: string) => vmFleet({ name: "db", placement: { host } });
    await cluster.apply(pinned("a"));
    const abort = new AbortController();
    clock.setTimer(5000, () => abort.abort());
    await failure(cluster.apply(pinned("b"), { signal: abort.signal }));
    await clock.advance(10_000);
    lab.powerOff("a");
    expect((await failure(cluster.apply(pinned("b")))).message).toMatch(/a does not answer/);
    const { warnings } = await open({ goneHosts: ["a"] }).apply(pinned("b"));
    expect(warnings.join()).toMatch(/db stays on b.*a is gone/);
    expect((await cluster.plan(pinned("b"))).steps).toEqual([]);
  });
});

describe("a creation that was cut off before its VM was made", () => {
  const refuseCreates = (lab) =>
    lab.intercept((call, next) => (call.op === "converge" ? Promise.reject(new Error("no")) : next()));

  it("counts under tolerate when the group then grows", async () => {
    const hosts = ["a", "b"].map((name) => ({ name, cpus: 16, memory: "5GiB" }));
    const { open, lab } = setUp({ hosts });
    const cluster = open({ placement: { tolerate: { hosts: 1 }, reserve: { memory: "0MiB" } } });
    const vm = { image: "debian", memory: "2GiB", storage: "shared", failover: true };
    const web = (count: number) => ({ name: "shop", groups: [{ name: "web", count, vm }] });
    const allow = refuseCreates(lab);
    await failure(cluster.apply(web(2)));
    allow();
    expect((await failure(cluster.apply(web(3)))).message).toMatch(/web-3 fits no host.*would break tolerate/s);
    await cluster.apply(web(2));
  });

  it("does not turn into the adoption of a stranger that has got the id of the VM before it", async () => {
    const { cluster, lab } = setUp();
    const id = lab.add({ name: "db", host: "a" });
    const fleet = vmFleet({ name: "db", adopt: { id }, networks: null });
    await cluster.apply(fleet);
    lab.delete(id);
    lab.add({ name: "stranger", host: "a", id });
    const allow = refuseCreates(lab);
    await failure(cluster.apply(fleet));
    allow();
    expect((await cluster.apply(fleet)).steps).toMatchObject([{ action: "create" }]);
    expect(lab.truth().find((vm) => vm.id === id)).toMatchObject({ name: "stranger", key: null });
  });
});

describe("a store from before a VM was disowned and its key got another", () => {
  async function restored() {
    const world = setUp();
    const { cluster, store, open, vm } = world;
    await cluster.apply(vmFleet({ name: "old", key: "db" }));
    const backup = memoryStore();
    for (const { key, value } of await store.list("")) await backup.compareAndSwap(key, undefined, value);
    await cluster.disown("shop", "db");
    const fleet = vmFleet({ name: "new", key: "db" });
    await cluster.apply(fleet);
    const keys = () => [vm("old").key, vm("new").key];
    return { ...world, cluster: open({ store: backup }), fleet, keys };
  }

  it("does not let the first be adopted beside the second", async () => {
    const { cluster, vm, keys } = await restored();
    const { message } = await failure(cluster.apply(vmFleet({ name: "old", key: "db", adopt: { id: vm("old").id } })));
    expect(message).toMatch(/has lost its mark, and VM .* has had the key since/);
    expect(keys()).toEqual([null, "db"]);
  });

  it.each([
    ["disown", ({ cluster }) => cluster.disown("shop", "db")],
    ["resolve", ({ cluster, vm }) => cluster.resolve("shop", "db", { keep: { id: vm("new").id } })],
  ])("is settled for the second by %s", async (_, settle) => {
    const world = await restored();
    await settle(world);
    expect((await world.cluster.apply(world.fleet)).steps).toEqual([]);
    expect(world.keys()).toEqual([null, "db"]);
  });

  it("is settled for the first by resolve", async () => {
    const { cluster, vm, keys } = await restored();
    await cluster.resolve("shop", "db", { keep: { id: vm("old").id } });
    expect((await cluster.apply(vmFleet({ name: "old", key: "db" }))).steps).toEqual([]);
    expect(keys()).toEqual(["db", null]);
  });
});

it("gives back to its user an address that a restored store has for a VM of which only disks are left", async () => {
  const { cluster, store, open, vm } = setUp();
  const shop = vmFleet({ name: "db", disks: [{ name: "data", size: "1GiB", keep: true }] });
  await cluster.apply(shop);
  const [address] = vm("db").addresses;
  const backup = memoryStore();
  for (const { key, value } of await store.list("")) await backup.compareAndSwap(key, undefined, value);
  await cluster.destroy("shop");
  await cluster.apply({
    ...vmFleet({ name: "cms", networks: [{ network: "br0", pool: "lan", address }] }),
    name: "blog",
  });

  const later = open({ store: backup });
  await later.apply(shop);
  const taken = (await later.registry.list("lan")).map(({ value }) => value);
  expect(taken.sort()).toEqual([...vm("cms").addresses, ...vm("db").addresses].sort());
});

describe("a member that a stopped rollout puts back", () => {
  it("does not join the balancer if it was never created", async () => {
    const { cluster, clock } = setUp();
    const after = vi.fn();
    const before = ({ name }: { name: string }) =>
      name === "web-1" ? clock.sleep(1).then(() => Promise.reject(new Error("no"))) : clock.sleep(5000);
    await failure(cluster.apply(webFleet({ count: 2, rollout: { before, after } })));
    expect(after).not.toHaveBeenCalled();
  });
});

describe("a history that once broke a promise", () => {
  const group = { count: 2, budget: "half", serial: "no", probed: true, hooks: "none" };
  const flags = { minReady: false, revert: false, tolerant: false, keptDisk: false };
  const fault = (kind: string, writes: number, points: number, pick = 0) => ({
    kind,
    writes,
    points,
    pick,
    seconds: 3,
  });
  const apply = (edit: string, ...faults: object[]) => ({ prelude: [], edit, operation: "apply", pick: 0, faults });
  const play = (traits: object, rounds: object[], firstFaults: object[] = [], hosts = 2) => {
    const world = { uniqueIds: false, hosts, latencyMs: 0, bootSeconds: 3, firstFaults };
    return simulate({ ...world, groups: [{ ...group, ...flags, ...traits }], rounds } as History);
  };

  it("keeps a new image in the mark when a crash follows its confirmation and a later resize is reverted", async () => {
    const rounds = [apply("image", fault("crash", 3, 1)), apply("resize", fault("death", 1, 4))];
    expect(await play({ revert: true }, rounds)).toBeUndefined();
  });

  it("leaves a VM stopped that is declared so after its cold move was cut off", async () => {
    const rebalance = { ...apply("nothing"), prelude: ["cold moves", "move"], operation: "rebalance" };
    for (let points = 0; points < 20; points++)
      expect(await play({}, [{ ...rebalance, faults: [fault("crash", 2, points)] }, apply("stop")])).toBeUndefined();
  });

  it("adopts a disowned VM again although a restored store knew of an earlier one with its key", async () => {
    const disown = { ...apply("nothing"), operation: "disown" };
    const rounds = [
      { ...apply("nothing"), prelude: ["lost store", "squatter"] },
      { ...disown, prelude: ["restored store"] },
      disown,
    ];
    expect(await play({ addressing: "declared MAC" }, rounds)).toBeUndefined();
  });

  it("lifts protect for the record of a VM on a gone host, whose key another has taken", async () => {
    const rounds = [["lost record", "gone host"], ["restored store"]].map((prelude) => ({
      ...apply("nothing"),
      prelude,
    }));
    expect(await play({ protect: true }, rounds)).toBeUndefined();
  });

  it("does not take an address again that a paused deletion has freed", async () => {
    const shrink = { ...apply("shrink", { ...fault("pause", 2, 13), seconds: 600 }), prelude: ["silence"], pick: 10 };
    expect(await play({}, [apply("grow"), shrink], [], 3)).toBeUndefined();
  });

  it("renames a spare that was left over, along with its group", async () => {
    expect(await play({ budget: "surge", counted: true }, [apply("broken image"), apply("rename")])).toBeUndefined();
  });

  it("lifts a required spread for a member that is still to be deleted too", async () => {
    const rounds = [{ ...apply("shrink"), prelude: ["silence"] }, apply("pin")];
    const neighbour = { ...group, ...flags, count: 1 };
    const world = { uniqueIds: false, hosts: 3, latencyMs: 0, bootSeconds: 3, firstFaults: [], neighbour };
    expect(
      await simulate({ ...world, groups: [{ ...group, ...flags, apart: true }], rounds } as History),
    ).toBeUndefined();
  });

  it("keeps another fleet's address through a lost store and a renamed pool", async () => {
    const pair = { ...group, ...flags, addressing: "declared MAC" };
    const rounds = [
      { ...apply("nothing"), prelude: ["lost store"] },
      apply("rename pool"),
      { ...apply("grow"), prelude: ["silence"], pick: 7 },
    ];
    const world = { uniqueIds: false, hosts: 2, latencyMs: 0, bootSeconds: 3, firstFaults: [], rounds };
    const fleets = { groups: [{ ...pair, count: 2 }], neighbour: { ...pair, count: 1 } };
    expect(await simulate({ ...world, ...fleets } as History)).toBeUndefined();
  });

  it("takes an address again that a paused destroy freed after a rival had reused it", async () => {
    const destroy = { ...apply("nothing", { ...fault("pause", 1, 9), seconds: 45 }), operation: "destroy" };
    expect(await play({}, [destroy], [fault("crash", 1, 5)])).toBeUndefined();
  });

  it("returns a member to the balancer whose deletion was cut off on top of a move", async () => {
    const drain = { ...apply("nothing", fault("crash", 1, 1)), operation: "drain" };
    const destroy = { ...apply("nothing", fault("crash", 1, 12)), operation: "destroy" };
    expect(await play({ hooks: "quick" }, [drain, destroy])).toBeUndefined();
  });

  it("does not take a freed address again for the stale copy that a move left", async () => {
    const change = { ...apply("other pool", fault("move", 0, 0, 6)), prelude: ["lost store"] };
    expect(await play({}, [change, apply("nothing")])).toBeUndefined();
  });

  it("frees an address that another fleet's run entered in a renamed pool", async () => {
    const rounds = [
      { ...apply("rename pool"), prelude: ["silence"] },
      { ...apply("other pool"), prelude: ["lost store"] },
    ];
    const world = { uniqueIds: false, hosts: 2, latencyMs: 0, bootSeconds: 3, firstFaults: [], rounds };
    const groups = [{ ...group, ...flags, addressing: "declared MAC" }];
    const neighbour = { ...group, ...flags, count: 1, addressing: "static" };
    expect(await simulate({ ...world, groups, neighbour } as History)).toBeUndefined();
  });

  it("returns a sick member to the balancer whose snapshot was cut off and then deleted", async () => {
    const snapshot = {
      ...apply("nothing", fault("crash", 2, 0)),
      prelude: ["sickness"],
      operation: "snapshot",
      pick: 2,
    };
    const drop = { ...apply("nothing"), operation: "drop snapshot" };
    expect(await play({ hooks: "quick" }, [snapshot, apply("nothing"), drop])).toBeUndefined();
  });

  it("leaves no stale copy of a VM that is deleted during a move", async () => {
    const shrink = { ...apply("shrink and resize", fault("crash", 0, 0)), prelude: ["move"], pick: 7 };
    const drain = { ...apply("resize", { ...fault("power cut", 0, 12), seconds: 600 }), operation: "drain" };
    expect(await play({}, [shrink, drain])).toBeUndefined();
  });

  describe("with a store from before a VM was made again and disowned", () => {
    const disown = (pick: number) => ({ ...apply("nothing"), operation: "disown", pick });
    const restored = { ...apply("nothing"), prelude: ["restored store"] };

    it("adopts it with the address that it has now", async () => {
      expect(await play({}, [{ ...apply("nothing"), prelude: ["squatter"] }, disown(1), restored])).toBeUndefined();
    });

    it("adopts it under its new id", async () => {
      const rounds = [apply("nothing", fault("deletion", 0, 0)), disown(3), restored];
      const world = { uniqueIds: true, hosts: 2, latencyMs: 0, bootSeconds: 3, firstFaults: [], rounds };
      const groups = [{ ...group, ...flags, addressing: "declared MAC" }];
      expect(await simulate({ ...world, groups } as History)).toBeUndefined();
    });
  });

  it("gives an address back to the fleet that took it after the store's backup", async () => {
    const destroy = { ...apply("nothing", fault("neighbour", 0, 15)), operation: "destroy" };
    const rounds = [destroy, { ...apply("nothing"), prelude: ["restored store"] }];
    const firstFaults = [{ ...fault("power cut", 1, 0), seconds: 600 }];
    const world = { uniqueIds: false, hosts: 2, latencyMs: 0, bootSeconds: 3, firstFaults, rounds };
    const neighbour = { ...group, ...flags, count: 1, addressing: "declared MAC" };
    expect(await simulate({ ...world, groups: [{ ...group, ...flags }], neighbour } as History)).toBeUndefined();
  });

  it("adopts a VM again whose address the store knows only by the claim of its creation", async () => {
    const rounds = [
      { ...apply("nothing"), operation: "disown", pick: 1 },
      { ...apply("resize"), prelude: ["restored store"] },
    ];
    expect(await play({ tolerant: true }, rounds, [fault("crash", 4, 0)], 3)).toBeUndefined();
  });

  it("lets a renamed VM's declaration lift protect from the record of its lost predecessor", async () => {
    const rounds = [
      { ...apply("nothing"), prelude: ["gone host", "lost record"], pick: 9 },
      { ...apply("rename"), prelude: ["restored store"] },
    ];
    const world = { uniqueIds: false, hosts: 2, latencyMs: 0, bootSeconds: 3, firstFaults: [], rounds };
    const [groups, neighbour] = [[{ ...group, ...flags, protect: true }], { ...group, ...flags, count: 1 }];
    expect(await simulate({ ...world, groups, neighbour } as History)).toBeUndefined();
  });

  it("gives nobody that address while the host of its holder is silent", async () => {
    const destroy = { ...apply("nothing", { ...fault("pause", 1, 9), seconds: 45 }), operation: "destroy" };
    const rounds = [destroy, { ...apply("nothing"), prelude: ["silence"], pick: 10 }, apply("image")];
    expect(await play({ budget: "surge", hooks: "slow" }, rounds, [fault("crash", 1, 2)], 3)).toBeUndefined();
  });

  it("returns a sick member to the balancer although someone else made its cold move", async () => {
    const drain = { ...apply("nothing", fault("move", 0, 9, 6)), prelude: ["sickness"], operation: "drain", pick: 8 };
    expect(await play({ hooks: "quick" }, [drain])).toBeUndefined();
  });

  it("does not rely on a member that never joined the balancer, although it has since been migrated", async () => {
    const rounds = ["drain", "restart"].map((operation) => ({ ...apply("nothing"), operation }));
    expect(await play({ hooks: "slow" }, rounds, [fault("failed hook", 0, 19)])).toBeUndefined();
  });
});
