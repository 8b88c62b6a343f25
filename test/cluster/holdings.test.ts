import { memoryStore } from "drover";
import { describe, expect, it } from "vitest";
import { actions, failure, pools, setUp, small, vmFleet, webFleet } from "../support/cluster.js";

const fleetOf = (name: string, nic: object, more = {}) => ({
  name,
  vms: [{ ...small, name, networks: [{ network: "br0", ...nic }], ...more }],
});
const fixed = { address: "203.0.113.5/24" };
const declared = [[fixed], [{ mac: "52:54:00:aa:bb:cc" }], [{ ipv6: { address: "2001:db8::5/64" } }]];
const taken = async (cluster, pool = "lan") => (await cluster.registry.list(pool)).map(({ value }) => value).sort();

describe.each(declared)("the declared %j", (nic) => {
  it("is refused if another fleet has it, but not on another network", async () => {
    const { cluster } = setUp();
    await cluster.apply(fleetOf("x", nic));
    expect((await failure(cluster.apply(fleetOf("y", nic)))).code).toBe("conflict");
    await cluster.apply(fleetOf("y", { ...nic, network: "br1" }));
    expect((await failure(cluster.apply(fleetOf("y", nic)))).code).toBe("conflict");
  });

  it("goes to one of two runners", async () => {
    const { cluster, open, lab, clock } = setUp();
    lab.intercept(async ({ op }, next) => (op === "converge" ? clock.sleep(5000).then(next) : next()));
    await Promise.allSettled([cluster.apply(fleetOf("x", nic)), open().apply(fleetOf("y", nic))]);
    expect(lab.truth()).toHaveLength(1);
  });

  it("stays with a VM of another fleet whose host is silent", async () => {
    const { cluster, lab, vm } = setUp();
    await cluster.apply(fleetOf("x", nic));
    await cluster.apply({ name: "y" });
    lab.setReachable(vm("x").host, false);
    expect([(await failure(cluster.apply(fleetOf("y", nic)))).code, lab.truth().length]).toEqual(["blocked", 1]);
  });

  it("is not given to a VM while a host is silent and the store was lost", async () => {
    const { cluster, open, lab } = setUp();
    await cluster.apply(fleetOf("x", nic, { placement: { host: "a" } }));
    await cluster.apply(fleetOf("y", {}, { placement: { host: "b" } }));
    lab.setReachable("a", false);
    expect((await failure(open({ store: memoryStore() }).apply(fleetOf("y", nic)))).code).toBe("blocked");
  });

  it("is not taken back by a VM that is made again", async () => {
    const { cluster } = setUp();
    const kept = fleetOf("x", nic, { disks: [{ name: "data", size: "1GiB", keep: true }] });
    await cluster.apply(kept);
    await cluster.destroy(kept);
    await cluster.apply(fleetOf("y", nic));
    expect((await failure(cluster.apply(kept))).code).toBe("conflict");
  });
});

describe("a pool's address", () => {
  it("that a stranger has taken is not given to the missing VM again", async () => {
    const { cluster, lab } = setUp();
    const { address } = (await cluster.apply(vmFleet({ name: "db" }))).vms[0];
    lab.delete("db");
    lab.add({ name: "stranger", host: "a", networks: [{ network: "br0", address }] });
    const { vms, warnings } = await cluster.apply(vmFleet({ name: "db" }));
    expect([vms[0].address === address, warnings]).toEqual([false, [expect.stringContaining('"stranger" has')]]);
  });

  it("that a failed create took is given up if a stranger has it by the rerun", async () => {
    const { cluster, lab } = setUp();
    const mend = lab.intercept((call, next) => (call.writes ? Promise.reject(new Error("refused")) : next()));
    await failure(cluster.apply(vmFleet({ name: "db" })));
    mend();
    const [address] = await taken(cluster);
    lab.add({ name: "stranger", host: "a", networks: [{ network: "br0", address }] });
    expect((await cluster.apply(vmFleet({ name: "db" }))).vms[0].address).not.toBe(address);
  });

  it("that was taken for a withdrawn change is freed", async () => {
    const { cluster, lab } = setUp();
    const fleet = (count: number) => vmFleet({ name: "db", networks: Array(count).fill(small.networks[0]) });
    const { addresses } = (await cluster.apply(fleet(1))).vms[0];
    const mend = lab.intercept((call, next) => (call.writes ? Promise.reject(new Error("refused")) : next()));
    await failure(cluster.apply(fleet(2)));
    mend();
    expect(await taken(cluster)).toHaveLength(2);
    await cluster.apply(fleet(1));
    expect(await taken(cluster)).toEqual(addresses);
  });

  it("stays with its VM, which does not restart, when the pool is renamed and renamed back", async () => {
    const { cluster, open, lab } = setUp();
    const fleet = (pool: string, count = 3) =>
      webFleet({ count, omit: [1], vm: { networks: [{ network: "br0", pool }] } });
    await cluster.apply(webFleet({ count: 3 }));
    await cluster.apply(fleet("lan"), { allowDataLoss: true });
    const show = () => lab.truth().map(({ addresses, boots }) => [addresses, boots]);
    const before = show();
    const renamed = open({ pools: { prod: { ...pools.lan, range: ["192.0.2.102", "192.0.2.150"] } } });
    const { steps } = await renamed.apply(fleet("prod"));
    expect(steps[0].changes).toEqual([{ field: "networks[0].pool", from: "lan", to: "prod" }]);
    expect([show(), await taken(renamed, "prod")]).toEqual([before, before.map(([[address]]) => address).sort()]);
    expect((await renamed.plan(fleet("prod"))).steps).toEqual([]);
    await cluster.apply(fleet("lan"));
    expect(show()).toEqual(before);
  });

  it("is never given the gateway of another subnet", async () => {
    const { cluster, open, lab } = setUp();
    await cluster.apply(webFleet({ count: 2 }));
    const subnet = { cidr: "203.0.113.0/24", gateway: "203.0.113.1" };
    const moved = open({ pools: { lan: subnet } });
    expect((await failure(moved.apply(webFleet({ count: 2 })))).message).toContain("outside the subnet");
    lab.delete("web-1");
    lab.delete("web-2");
    const { vms, warnings } = await moved.apply(webFleet({ count: 2 }));
    expect([vms.map(({ address }) => address?.slice(0, 10)), warnings.length]).toEqual([
      ["203.0.113.", "203.0.113."],
      2,
    ]);
  });

  it("can be IPv6 beside IPv4, lasts, and is freed", async () => {
    const lan6 = { cidr: "2001:db8::/64", gateway: "2001:db8::1" };
    const { cluster, lab, vm } = setUp({}, { pools: { ...pools, lan6 } });
    const fleet = (ipv6?: object) => vmFleet({ name: "db", networks: [{ network: "br0", pool: "lan", ipv6 }] });
    const { addresses } = (await cluster.apply(fleet({ pool: "lan6" }))).vms[0];
    expect([addresses, vm("db").addresses]).toEqual([["192.0.2.100", "2001:db8::2"], addresses]);
    expect((await cluster.plan(fleet({ pool: "lan6" }))).steps).toEqual([]);
    lab.delete("db");
    expect((await cluster.apply(fleet({ pool: "lan6" }))).vms[0].addresses).toEqual(addresses);
    expect((await failure(cluster.plan(fleet({ pool: "lan" })))).problems[0].path).toBe("vms[0].networks[0].ipv6.pool");
    await cluster.apply(fleet());
    expect([await taken(cluster), await taken(cluster, "lan6")]).toEqual([["192.0.2.100"], []]);
  });
});

describe("an adopted VM", () => {
  it.each(["disowned", "recorded"])("does not inherit from a dead %s VM with its id and name", async (how) => {
    const { cluster, lab, vm } = setUp();
    const { id } = (await cluster.apply(vmFleet({ name: "db" }))).vms[0];
    if (how === "disowned") await cluster.disown("shop", "db");
    lab.delete("db");
    lab.add({ name: "db", host: "a", id, networks: [{ network: "br0", address: "192.0.2.177" }] });
    const result = await cluster.apply(vmFleet({ name: "db", adopt: true }));
    expect([actions(result), result.vms[0].addresses, vm("db").addresses]).toEqual([
      ["adopt db"],
      ["192.0.2.177"],
      ["192.0.2.177"],
    ]);
    expect(await taken(cluster)).toContain("192.0.2.177");
  });
});

describe("a VM that is disowned in the midst of a change", () => {
  it("gives back an address that it no longer uses", async () => {
    const { cluster, lab } = setUp();
    const nic = { network: "br0", pool: "lan" };
    await cluster.apply(vmFleet({ name: "db", networks: [nic, nic] }));
    lab.delete("db");
    const after = () => Promise.reject(new Error("The balancer is down."));
    await failure(cluster.apply({ ...vmFleet({ name: "db", networks: [nic] }), rollout: { after } }));
    const { addresses } = await cluster.disown("shop", "db");
    expect(await taken(cluster)).toEqual(addresses);
  });
});

describe("the room that a revert returns to", () => {
  const rollout = { onFailure: "revert", health: { tcp: { port: 80 } }, healthTimeout: "20s" } as const;
  const fleet = (image: string, memory: string) => webFleet({ count: 1, vm: { image, memory }, rollout });

  it.each(["runs", "was cut off"])("is held while the change %s", async (how) => {
    const hosts = [{ name: "a", cpus: 16, memory: "8GiB" }];
    const { cluster, open, clock, vm } = setUp({ hosts, healthy: ({ image }) => image !== "broken" });
    await cluster.apply(fleet("v1", "6GiB"));
    const abort = new AbortController();
    const shrinking = failure(cluster.apply(fleet("broken", "1GiB"), { allowDataLoss: true, signal: abort.signal }));
    await clock.sleep(5000);
    if (how === "was cut off") await Promise.all([abort.abort(), shrinking]);
    expect(vm("web-1").memoryMiB).toBe(1024);
    expect((await failure(open().apply(fleetOf("y", {}, { memory: "6GiB" })))).code).toBe("no-capacity");
    await shrinking;
  });
});
