import { describe, expect, it, onTestFinished } from "vitest";
import { netboxPool } from "../../examples/netbox-pool.js";
import { createRegistry, type IpamPool, memoryStore, type Registry } from "../../src/identity/index.js";
import { virtualClock } from "../../src/testing/virtual-clock.js";
import { SUBNET, startRacyIpam, TOKEN } from "./racy-ipam.js";
import { freezable, intercepted, keys, never } from "./support.js";

/** An IPAM that finds the lowest free address, pauses, and only then records it. */
function world() {
  const [store, clock, owners] = [memoryStore(), virtualClock(), new Map<string, string>()];
  const ipam = {
    async take(key) {
      const address = keys(254)
        .map((_, host) => `192.0.2.${host + 1}`)
        .find((candidate) => !owners.has(candidate))!;
      await clock.sleep(10);
      owners.set(address, key);
      return `${address}/24`;
    },
    release: (value, key) => owners.get(value) === key && owners.delete(value),
    lookup: (key) => [...owners].findLast(([, owner]) => owner === key)?.[0],
  } satisfies IpamPool;
  const open = (overrides: Partial<IpamPool> = {}): Registry =>
    createRegistry({ store, clock, pools: { lan: { ...ipam, ...overrides } } });
  return { store, clock, owners, ipam, open };
}

describe("an outside IPAM", () => {
  it("is asked one call at a time by runners that would otherwise race", async () => {
    const { owners, open } = world();
    const asks = [1, 2, 3, 4].flatMap((runner) => {
      const registry = open();
      return keys(25, `r${runner}`).map(async (key) => [await registry.allocate("lan", key), key] as const);
    });
    expect(new Map(await Promise.all(asks))).toEqual(owners);
    expect(owners.size).toBe(100);

    const control = world().ipam;
    expect(new Set(await Promise.all(keys(4).map(control.take))).size).toBe(1);
  });

  it("is shared fairly with a runner that has a long backlog", async () => {
    const { clock, owners, open } = world();
    const busy = open();
    const backlog = keys(250).map((key) => busy.allocate("lan", key));
    await clock.sleep(50);
    await open().allocate("lan", "urgent");
    expect(owners.size).toBeLessThan(150);
    await Promise.all(backlog);
  });

  it("goes on with other keys when one call is aborted, and leaves no lock behind", async () => {
    const { store, clock, open } = world();
    const [registry, controller] = [open(), new AbortController()];
    const calls = keys(4).map((key, index) => registry.allocate("lan", key, index % 2 ? {} : controller));
    clock.setTimer(5, () => controller.abort());
    const outcomes = await Promise.allSettled(calls);
    expect(outcomes.map(({ status }) => status)).toEqual(["rejected", "fulfilled", "rejected", "fulfilled"]);
    expect(await store.list("ipam-locks/")).toEqual([]);
  });

  it("is not asked about a key that has its value, nor told of a reservation", async () => {
    const registry = world().open({ take: never, lookup: never });
    await registry.reserve("lan", "db", "192.0.2.9/24");
    expect([await registry.allocate("lan", "db"), await registry.lookup("lan", "web")]).toEqual([
      "192.0.2.9",
      undefined,
    ]);
  });

  it("is asked again if it offers the gateway, another key's value or one to avoid, and keeps those", async () => {
    const { owners, open } = world();
    const registry = open({ cidr: "192.0.2.0/24", gateway: "192.0.2.1" });
    await registry.reserve("lan", "static", "192.0.2.2");
    expect(await registry.allocate("lan", "db", { avoid: new Set(["192.0.2.3"]) })).toBe("192.0.2.4");
    await registry.release("lan", "db");
    expect([...owners.keys()]).toEqual(["192.0.2.1", "192.0.2.2", "192.0.2.3"]);
  });

  it.each<[string, Partial<IpamPool>, string]>([
    ["offers one value to everyone", { take: () => "192.0.2.1" }, "conflict"],
    ["returns nothing", { take: () => undefined as never }, "protocol"],
    ["answers from another subnet", { take: () => "198.51.100.1", cidr: "192.0.2.0/24" }, "protocol"],
    ["throws", { take: () => Promise.reject(new Error("full")) }, "platform"],
    ["hangs", { take: never }, "timeout"],
  ])("that %s gives an error, and frees the lock", async (_, overrides, code) => {
    const { open } = world();
    await open().allocate("lan", "first");
    await expect(open(overrides).allocate("lan", "db")).rejects.toMatchObject({ code });
    expect(await open().allocate("lan", "db")).toBe("192.0.2.2");
  });

  it("keeps a value taken if its release fails, until a rerun", async () => {
    const { owners, open } = world();
    await open().allocate("lan", "db");
    await expect(open({ release: () => Promise.reject(new Error("down")) }).release("lan", "db")).rejects.toThrow(
      "down",
    );
    expect(await open().list("lan")).toHaveLength(1);
    await open().release("lan", "db");
    expect([owners.size, await open().list("lan")]).toEqual([0, []]);
  });

  it.each(["allocate", "release"] as const)(
    "agrees with the store after a death at any point, and then %s",
    async (rerun) => {
      let isFinished = false;
      for (let dieAt = 0; !isFinished; dieAt++) {
        const { store, clock, owners, ipam, open } = world();
        let calls = 0;
        const mortal = intercepted(store, (_, next) => {
          if (calls++ < dieAt) return next();
          freeze();
          return never();
        });
        const { view, freeze } = freezable(mortal, clock);
        const doomed = createRegistry({ ...view, pools: { lan: ipam } });
        const life = doomed.allocate("lan", "db").then(() => doomed.release("lan", "db"));
        isFinished = await Promise.race([life.then(() => true), clock.sleep(1000).then(() => false)]);
        await open().allocate("lan", "other");
        await open()[rerun]("lan", "db");
        const listed = await open().list("lan");
        expect(
          listed.map(({ key }) => key),
          `death at call ${dieAt}`,
        ).toEqual(rerun === "allocate" ? ["db", "other"] : ["other"]);
        expect(new Map(listed.map(({ key, value }) => [value, key])), `death at call ${dieAt}`).toEqual(owners);
      }
    },
  );
});

describe("the NetBox example", () => {
  async function open(token = TOKEN) {
    const netbox = await startRacyIpam();
    onTestFinished(netbox.stop);
    const lan = netboxPool({ url: netbox.url, token, ...SUBNET });
    return { netbox, registry: createRegistry({ store: memoryStore(), pools: { lan } }) };
  }

  it("takes distinct addresses, one for each key even if a reply is lost, and gives them back", async () => {
    const { netbox, registry } = await open();
    netbox.repliesToLose = 2;
    const addresses = await Promise.all(keys(4).map((key) => registry.allocate("lan", key)));
    expect(addresses).toEqual(["198.18.0.1", "198.18.0.2", "198.18.0.3", "198.18.0.4"]);
    await registry.release("lan", "vm-1");
    expect(netbox.rows.map(({ description }) => description)).toEqual(["drover:vm-0", "drover:vm-2", "drover:vm-3"]);
  });

  it.each([undefined, 3])("leaves alone the same key in another VRF than %s", async (vrf) => {
    const { netbox, registry } = await open();
    const theirs = [9, 1].map((host) => ({
      id: 100 - host,
      address: `198.18.0.${host}/16`,
      description: "drover:db",
      vrf: 5,
    }));
    netbox.vrf = vrf;
    netbox.rows.push(theirs[0]!);
    expect(await registry.allocate("lan", "db")).toBe("198.18.0.1");
    netbox.rows.push(theirs[1]!);
    await registry.release("lan", "db");
    expect(netbox.rows).toEqual(theirs);
  });

  it("passes on NetBox's refusal", async () => {
    await expect((await open("wrong")).registry.allocate("lan", "db")).rejects.toThrow(/403.*Invalid token/);
  });
});
