import { memoryStore } from "drover";
import { describe, expect, it } from "vitest";
import { actions, failure, setUp, small, webFleet } from "../support/cluster.js";

async function backUp(store) {
  const copy = memoryStore();
  for (const { key, value } of await store.list("")) await copy.compareAndSwap(key, undefined, value);
  return copy;
}

describe("while a host is silent", () => {
  it("a key whose record was deleted is not created again, also at the second try", async () => {
    const { cluster, lab, store, vm } = setUp();
    await cluster.apply(webFleet({ count: 3 }));
    lab.setReachable(vm("web-3").host, false);
    const record = (await store.list("fleets/vms/")).find(({ value }) => JSON.stringify(value).includes('"web-3"'))!;
    await store.compareAndSwap(record.key, record.version, undefined);
    for (const count of [3, 4]) {
      const { result } = await failure(cluster.apply(webFleet({ count })));
      expect([result.blocked.map(({ key }) => key), lab.truth().length]).toEqual([["web-3"], count]);
    }
    expect((await failure(cluster.destroy("shop"))).code).toBe("blocked");
  });

  it("a key that was deleted on purpose can be created again", async () => {
    const { cluster, lab, vm } = setUp();
    await cluster.apply(webFleet({ count: 2 }));
    await cluster.apply(webFleet({ count: 1 }), { allowDataLoss: true });
    lab.setReachable(["a", "b", "c"].find((host) => host !== vm("web-1").host)!, false);
    expect(actions(await cluster.apply(webFleet({ count: 2 })))).toEqual(["create web-2"]);
  });

  const other = { name: "other", vms: [{ ...small, name: "other", placement: { host: "a" } }] };
  const fleet = (count: number, cpus = 1) => ({
    name: "shop",
    defaults: { ...small, cpus },
    vms: ["a", "b", "a"].slice(0, count).map((host, index) => ({ name: `vm-${index}`, placement: { host } })),
  });
  const unpinned = (it) => ({ ...it, vms: it.vms.map(({ name }) => ({ name })) });

  it.each([
    ["a newer VM", [fleet(3)]],
    ["a newer change", [fleet(2, 2)]],
    ["a newer VM of another fleet", [other, fleet(2)]],
  ])("a restored store is not trusted if %s shows it", async (_, later) => {
    const { cluster, open, lab, store } = setUp();
    await cluster.apply(fleet(1));
    const restored = open({ store: await backUp(store) });
    for (const it of later) await cluster.apply(it);
    const before = lab.truth().length;
    lab.setReachable("b", false);
    for (let run = 0; run < 2; run++) await failure(restored.apply(unpinned(later.at(-1))));
    expect(lab.truth()).toHaveLength(before);
  });

  it("a restored store is not trusted for one fleet after another has repaired its own part", async () => {
    const { cluster, open, lab, store } = setUp();
    await cluster.apply(fleet(1));
    const restored = open({ store: await backUp(store) });
    for (const it of [other, fleet(2)]) await cluster.apply(it);
    await restored.apply(other);
    lab.setReachable("b", false);
    expect([(await failure(restored.apply(unpinned(fleet(2))))).code, lab.truth().length]).toEqual(["blocked", 3]);
  });
});

describe("a restored store", () => {
  it("passes the address of a deleted VM to the one that uses it now, in one apply", async () => {
    const { cluster, open, store, vm } = setUp();
    await cluster.apply(webFleet({ count: 1 }));
    const restored = open({ store: await backUp(store) });
    await cluster.destroy("shop");
    await cluster.apply(webFleet({ count: 1 }));
    expect((await restored.apply(webFleet({ count: 1 }))).warnings).toEqual([]);
    expect((await restored.registry.list("lan")).map(({ value }) => value)).toEqual(vm("web-1").addresses);
  });

  it("learns the new address of a VM that was made again since the backup", async () => {
    const { cluster, open, lab, store, vm } = setUp();
    await cluster.apply(webFleet({ count: 1 }));
    const restored = open({ store: await backUp(store) });
    const [address] = vm("web-1").addresses;
    lab.delete("web-1");
    lab.add({ name: "squatter", host: "a", networks: [{ network: "br0", address }] });
    await cluster.apply(webFleet({ count: 1 }));
    await restored.apply(webFleet({ count: 1 }));
    expect((await restored.registry.list("lan")).map(({ value }) => value)).toEqual(vm("web-1").addresses);
  });
});
