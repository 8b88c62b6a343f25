import { DroverError, memoryStore } from "drover";
import { describe, expect, it } from "vitest";
import { actions, failure, setUp, small, vmFleet, webFleet } from "../support/cluster.js";

const db = { name: "db", disks: [{ name: "data", size: "10GiB", keep: true }] };
const identity = ({ id, macs, addresses, disks }) => ({ id, macs, addresses, disks });

describe("ids", () => {
  it("stay distinct for two runners while an outsider takes one that was reserved", async () => {
    const { open, lab } = setUp();
    let outsider: string | undefined;
    lab.intercept((call, next) => {
      if (call.op === "converge") outsider ??= lab.add({ name: "outsider", host: "a", id: "105" });
      return next();
    });
    const run = () =>
      Promise.all(["one", "two"].map((name) => open().apply({ name, groups: [{ name, count: 20, vm: small }] })));
    const ids = (await run()).flatMap(({ vms }) => vms.map(({ id }) => id));
    expect(new Set([...ids, outsider]).size).toBe(41);
    expect(lab.truth()).toHaveLength(41);
    expect(new Set(lab.truth().flatMap(({ addresses }) => addresses)).size).toBe(40);
    expect(lab.truth().find(({ id }) => id === outsider)).toMatchObject({ name: "outsider", key: null, boots: 1 });
    expect((await run()).flatMap(({ vms }) => vms.map(({ id }) => id))).toEqual(ids);
  });

  it("that were reused belong to a stranger, and the VM returns with its address", async () => {
    const { cluster, lab, vm, writes } = setUp();
    await cluster.apply(vmFleet({ name: "db" }));
    const before = vm("db");
    lab.delete("db");
    lab.add({ name: "other", host: "a", id: before.id });
    const stranger = vm("other");
    expect((await cluster.plan(vmFleet({ name: "db" }))).steps).toMatchObject([
      { action: "create", reason: expect.stringContaining("missing") },
    ]);
    await cluster.apply(vmFleet({ name: "db" }));
    expect(vm("db").id).not.toBe(before.id);
    expect(vm("db")).toMatchObject({ addresses: before.addresses, macs: before.macs });
    await cluster.destroy("shop");
    expect(lab.truth()).toEqual([stranger]);
    expect(writes.filter((write) => write.endsWith("other"))).toEqual([]);
  });

  it("are checked again just before a deletion", async () => {
    const { cluster, lab, vm } = setUp();
    await cluster.apply(vmFleet({ name: "db" }));
    const { id, host } = vm("db");
    const stop = lab.intercept((call, next) => {
      if (call.op !== "remove") return next();
      stop();
      lab.delete("db");
      lab.add({ name: "other", host, id });
      return next();
    });
    expect((await failure(cluster.destroy("shop"))).cause.code).toBe("not-owned");
    await cluster.destroy("shop");
    expect(lab.truth()).toMatchObject([{ name: "other", state: "running" }]);
  });

  it("can be declared, and are refused if taken or changed", async () => {
    const { cluster, lab, vm } = setUp();
    lab.add({ name: "other", host: "a", id: "7" });
    await expect(cluster.plan(vmFleet({ name: "db", id: 7 }))).rejects.toThrow('"other" has this id');
    await cluster.apply(vmFleet({ name: "db", id: 8 }));
    expect(vm("db").id).toBe("8");
    await expect(cluster.plan(vmFleet({ name: "db", id: 9 }))).rejects.toThrow("an id never changes");
  });
});

describe("a rename", () => {
  it.each([
    ["under the same key", { name: "pg", key: "db" }],
    ["with formerly", { name: "pg", formerly: ["db"] }],
  ])("%s is one step that leaves the guest running", async (_how, renamed) => {
    const { cluster, vm } = setUp();
    await cluster.apply(vmFleet(db));
    const before = vm("db");
    expect((await cluster.apply(vmFleet({ ...db, ...renamed }))).steps).toMatchObject([
      { action: "update", impact: "none" },
    ]);
    expect(vm("pg")).toMatchObject({ ...identity(before), boots: 1 });
    expect((await cluster.plan(vmFleet({ ...db, ...renamed, formerly: [] }))).steps).toEqual([]);
  });

  it("on the platform does not lose the VM", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(vmFleet(db));
    lab.rename("db", "oops");
    expect((await cluster.apply(vmFleet(db))).steps).toMatchObject([
      { changes: [{ field: "name", from: "oops", to: "db" }] },
    ]);
  });

  it("without formerly gets a hint", async () => {
    const { cluster } = setUp();
    await cluster.apply(vmFleet(db));
    expect((await cluster.plan(vmFleet({ ...db, name: "pg" }))).warnings).toEqual([
      expect.stringContaining('formerly: ["db"]'),
    ]);
  });
});

describe("adoption", () => {
  it("along with a restart keeps the floor, counting the members that are not yet adopted", async () => {
    const { cluster, lab } = setUp();
    const fleet = webFleet({
      members: [1, 2, 3].map((number) => ({ name: `web-${number}`, adopt: true })),
      vm: { cpus: 2, networks: null },
      rollout: { minAvailable: 2, before() {}, after() {} },
    });
    for (const name of ["web-1", "web-2", "web-3"]) lab.add({ name, host: "a", cpus: 1 });
    let fewest = 3;
    lab.watch(() => {
      fewest = Math.min(fewest, lab.truth().filter(({ healthy }) => healthy).length);
    });
    await cluster.apply(fleet);
    expect([fewest, lab.truth().map(({ cpus }) => cpus)]).toEqual([2, [2, 2, 2]]);
  });

  const handMade = { name: "db", host: "b", networks: [{ network: "br0", address: "192.0.2.100" }] };

  it("neither replaces nor restarts, reserves the address, and survives the loss of the store", async () => {
    const { cluster, lab, vm, open } = setUp();
    lab.add(handMade);
    const before = vm("db");
    const fleet = vmFleet({ name: "db", adopt: true, cloudInit: { user: "ops" } });
    expect((await cluster.apply(fleet)).steps).toMatchObject([{ action: "adopt", impact: "none" }]);
    expect(vm("db")).toEqual({ ...before, fleet: "shop", key: "db" });
    expect(await cluster.registry.allocate("lan", "next")).toBe("192.0.2.101");
    expect((await open({ store: memoryStore() }).plan(fleet)).steps).toEqual([]);
  });

  it("is refused where it is ambiguous, wrong or would change the address", async () => {
    const { cluster, lab } = setUp();
    const id = lab.add({ ...handMade, networks: [{ network: "br0" }] });
    lab.add(handMade);
    await expect(cluster.plan(vmFleet({ name: "db", adopt: true }))).rejects.toThrow("Several VMs match");
    await expect(cluster.plan(vmFleet({ name: "db", adopt: { id: 999 } }))).rejects.toThrow("No unmanaged VM");
    await expect(cluster.plan(vmFleet({ name: "db", adopt: { id } }))).rejects.toThrow("Declare the address");
  });

  it("after disown passes a VM to another fleet with its address and disks", async () => {
    const { cluster, vm } = setUp();
    await cluster.apply(vmFleet(db));
    const before = vm("db");
    await cluster.disown("shop", "db");
    await cluster.destroy("shop");
    expect(await cluster.registry.allocate("lan", "next")).toBe("192.0.2.101");
    await cluster.apply({ ...vmFleet({ ...db, adopt: true }), name: "blog" });
    expect(vm("db")).toEqual({ ...before, fleet: "blog" });
    expect((await cluster.destroy("blog")).keptDisks).toHaveLength(1);
    expect(await cluster.registry.list("lan")).toEqual([{ key: "next", value: "192.0.2.101" }]);
  });
});

describe("a kept disk", () => {
  it("survives a replacement that is cut off at any write, before or after it", async () => {
    for (let cut = 0; cut < 8; cut++) {
      const { cluster, lab, vm } = setUp();
      await cluster.apply(vmFleet(db));
      const before = vm("db");
      let moment = 0;
      const stop = lab.intercept(async ({ writes }, next) => {
        if (writes && moment++ === cut) throw new Error("cut");
        await next();
        if (writes && moment++ === cut) throw new Error("cut");
      });
      const replace = () => cluster.apply(vmFleet({ ...db, image: "new" }), { allowDataLoss: ["db"] });
      await failure(replace());
      stop();
      await replace();
      expect(lab.truth()).toMatchObject([{ ...identity(before), image: "new", state: "running" }]);
    }
  });

  it("outlives destroy until deleteKeptDisks, and returns with its key", async () => {
    const { cluster, lab, vm } = setUp();
    await cluster.apply(vmFleet(db));
    const { disks } = vm("db");
    expect((await cluster.destroy("shop")).keptDisks).toMatchObject([{ key: "db", ...disks[0] }]);
    expect([lab.truth(), lab.keptDisks(), await cluster.registry.list("lan")]).toEqual([[], disks, []]);
    expect((await cluster.destroy("shop")).steps).toEqual([]);
    await cluster.apply(vmFleet(db));
    expect(vm("db").disks).toEqual(disks);
    await cluster.destroy("shop", { deleteKeptDisks: true });
    expect(lab.keptDisks()).toEqual([]);
  });

  it("does not bring back an address that another VM has taken since", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(vmFleet(db));
    await cluster.destroy("shop");
    await cluster.apply(vmFleet({ name: "cache" }));
    await cluster.apply(vmFleet({ name: "cache" }, db));
    expect(
      lab
        .truth()
        .flatMap(({ addresses }) => addresses)
        .sort(),
    ).toEqual(["192.0.2.100", "192.0.2.101"]);
  });
});

describe("addresses", () => {
  it("of every fleet are taken again in a rebuilt store", async () => {
    const { cluster, open } = setUp();
    await cluster.apply(webFleet({ count: 2 }));
    const rebuilt = open({ store: memoryStore() });
    expect((await rebuilt.apply({ ...vmFleet({ name: "post" }), name: "blog" })).vms[0]?.address).toBe("192.0.2.102");
    expect(await rebuilt.registry.allocate("lan", "next")).toBe("192.0.2.103");
    await rebuilt.destroy("shop");
    expect((await rebuilt.registry.list("lan")).map(({ value }) => value).sort()).toEqual([
      "192.0.2.102",
      "192.0.2.103",
    ]);
  });

  it("that are static are not handed out, and are freed when they change", async () => {
    const { cluster, vm } = setUp();
    const fixed = (address: string) => ({ name: "dns", networks: [{ network: "br0", address: `${address}/24` }] });
    await cluster.apply(vmFleet({ name: "web" }, fixed("192.0.2.100")));
    expect(vm("web").addresses).toEqual(["192.0.2.101"]);
    await expect(cluster.plan(vmFleet({ name: "web" }, fixed("192.0.2.101")))).rejects.toThrow(
      '"web" has this address',
    );
    await cluster.apply(vmFleet({ name: "web" }, fixed("192.0.2.150")));
    expect((await cluster.registry.list("lan")).map(({ value }) => value).sort()).toEqual([
      "192.0.2.101",
      "192.0.2.150",
    ]);
  });

  it("are freed only once the VM is confirmed gone", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(vmFleet({ name: "db" }));
    const stop = lab.intercept(({ op }, next) =>
      op === "remove" ? Promise.reject(new DroverError("platform", "No.")) : next(),
    );
    await failure(cluster.destroy("shop"));
    expect(await cluster.registry.list("lan")).toHaveLength(1);
    stop();
    await cluster.destroy("shop");
    expect(await cluster.registry.list("lan")).toEqual([]);
  });

  it("come from an outside IPAM once each, and go back to it", async () => {
    const leased = new Map<string, string>();
    const ipam = {
      cidr: "198.51.100.0/24",
      async take(key: string) {
        const next = `198.51.100.${leased.size + 10}`;
        await Promise.resolve();
        leased.set(next, key);
        return next;
      },
      release: async (value: string) => void leased.delete(value),
    };
    const { cluster } = setUp({}, { pools: { lan: ipam } });
    expect(new Set((await cluster.apply(webFleet())).vms.map(({ address }) => address)).size).toBe(6);
    await cluster.destroy("shop");
    expect(leased.size).toBe(0);
  });

  it("that the pool cannot give are refused at plan time", async () => {
    const { cluster } = setUp({}, { pools: { lan: { cidr: "192.0.2.0/30" } } });
    expect(await failure(cluster.plan(webFleet()))).toMatchObject({
      code: "pool-exhausted",
      problems: [{ path: "pools.lan" }],
    });
  });
});

describe("a copied mark", () => {
  it("beside its original is a stranger", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(vmFleet({ name: "db" }));
    lab.clone("db", "copy");
    expect(await cluster.plan(vmFleet({ name: "db" }))).toMatchObject({ steps: [], blocked: [] });
    await cluster.destroy("shop");
    expect(lab.truth()).toMatchObject([{ name: "copy", state: "running" }]);
  });

  it("of a VM that was deleted on purpose blocks nothing", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(vmFleet({ name: "db" }));
    lab.clone("db", "copy");
    await cluster.destroy("shop");
    await cluster.apply(vmFleet({ name: "db" }));
    expect(lab.truth().map(({ name }) => name)).toEqual(["copy", "db"]);
  });

  it("whose original is missing is a conflict, until resolve names the real VM", async () => {
    const { cluster, lab, vm } = setUp();
    await cluster.apply(vmFleet({ name: "db" }));
    const id = lab.clone("db", "copy");
    lab.delete("db");
    const error = await failure(cluster.apply(vmFleet({ name: "db" }, { name: "cache" })));
    expect([error.code, actions(error.result), error.result.blocked[0].key]).toEqual([
      "blocked",
      ["create cache"],
      "db",
    ]);
    await expect(cluster.resolve("shop", "db", { keep: { id: "999" } })).rejects.toThrow("exactly one");
    await cluster.resolve("shop", "db", { keep: { id } });
    await cluster.apply(vmFleet({ name: "db" }, { name: "cache" }));
    expect(vm("db").id).toBe(id);
  });
});

describe("a clone of a missing VM", () => {
  it("can be made a stranger, so that the VM is created again", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(vmFleet({ name: "db" }));
    lab.clone("db", "copy");
    lab.delete("db");
    await cluster.disown("shop", "db");
    await cluster.apply(vmFleet({ name: "db" }));
    expect(lab.truth()).toMatchObject([
      { name: "copy", key: null },
      { name: "db", addresses: ["192.0.2.100"] },
    ]);
  });
});

describe("a mark that was wiped", () => {
  it("makes no second VM, and can be put back", async () => {
    const { cluster, lab, clock } = setUp();
    await cluster.apply(vmFleet({ name: "db" }));
    const context = { clock, beforeWrite() {} } as never;
    const [found] = (await lab.observe(context)).found;
    await lab.writeMark(found!, undefined, context);
    expect((await failure(cluster.apply(vmFleet({ name: "db" })))).message).toContain("lost its mark");
    await cluster.resolve("shop", "db", { keep: { id: found!.id } });
    expect((await cluster.apply(vmFleet({ name: "db" }))).steps).toEqual([]);
    expect(lab.truth()).toHaveLength(1);
  });
});
