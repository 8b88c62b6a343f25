import { createHash } from "node:crypto";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import type { ValidationError } from "../../src/base/errors.js";
import { createRegistry, memoryStore, type Pool, type Registry } from "../../src/identity/index.js";
import { canonical } from "../../src/identity/pools/notation.js";
import { intercepted, keys, never, readOnly } from "./support.js";

const open = (pool: Pool, store = memoryStore()): Registry => createRegistry({ store, pools: { pool } });

async function drain(pool: Pool): Promise<string[]> {
  const [registry, values] = [open(pool), [] as string[]];
  for (const key of keys(registry.describe("pool")!.size!)) values.push(await registry.allocate("pool", key));
  await expect(registry.allocate("pool", "extra")).rejects.toMatchObject({ code: "pool-exhausted" });
  return values;
}

describe("a pool", () => {
  it.each<[Pool, string[]]>([
    [{ range: [7, 10], exclude: [8] }, ["7", "9", "10"]],
    [
      { cidr: "192.0.2.0/29", gateway: "192.0.2.1", dns: ["192.0.2.2", "2001:db8::53"], exclude: ["192.0.2.4/31"] },
      ["192.0.2.3", "192.0.2.6"],
    ],
    [
      { cidr: "198.18.0.0/16", range: ["198.18.0.255", "198.18.1.3"], exclude: ["198.18.1.1 - 198.18.1.2"] },
      ["198.18.0.255", "198.18.1.0", "198.18.1.3"],
    ],
    [{ cidr: "192.0.2.0/30", range: ["192.0.2.0", "192.0.2.3"] }, ["192.0.2.1", "192.0.2.2"]],
    [{ cidr: "192.0.2.0/31" }, ["192.0.2.0", "192.0.2.1"]],
    [{ cidr: "2001:DB8::/126", gateway: "fe80::1" }, ["2001:db8::1", "2001:db8::2", "2001:db8::3"]],
    [
      { cidr: "2001:db8::/64", exclude: ["2001:db8::-2001:db8::ffff:ffff:ffff:fffe"] },
      ["2001:db8::ffff:ffff:ffff:ffff"],
    ],
  ])("hands out exactly the values of %j, lowest first", async (pool, expected) => {
    expect(await drain(pool)).toEqual(expected);
  });

  it("writes an IPv6 address as a URL does", () => {
    const groups = fc.array(fc.oneof(fc.constant(0), fc.nat(0xffff)), { minLength: 8, maxLength: 8 });
    const property = fc.property(groups, (numbers) => {
      const text = numbers.map((number) => number.toString(16).padStart(4, "0")).join(":");
      expect(`[${canonical(text)}]`).toBe(new URL(`http://[${text}]`).hostname);
    });
    fc.assert(property, { seed: 2, numRuns: 1000 });
  });

  it("derives a MAC from the key alone, and gets past collisions", async () => {
    const digest = createHash("sha256").update("db").digest("hex");
    const expected = `52:54:00:${digest.slice(10, 16).match(/../g)!.join(":")}`;
    expect(await open({ mac: "52:54:00" }).allocate("pool", "db")).toBe(expected);
    expect(new Set(await drain({ mac: "02:00:00:00:AB" })).size).toBe(256);
  });

  it("gives a key the same value in any registry, until it is released", async () => {
    const store = memoryStore();
    const [a, b] = [open({ range: [1, 2] }, store), open({ range: [1, 2] }, store)];
    expect([await a.allocate("pool", "x"), await b.allocate("pool", "y"), await b.allocate("pool", "x")]).toEqual([
      "1",
      "2",
      "1",
    ]);
    await a.release("pool", "x");
    await a.release("pool", "x");
    expect(await b.allocate("pool", "z")).toBe("1");
    expect(await a.list("pool")).toEqual([
      { key: "y", value: "2" },
      { key: "z", value: "1" },
    ]);
  });

  it("passes over values to avoid, in any spelling, for that call only", async () => {
    const registry = open({ cidr: "2001:db8::/126" });
    const avoid = new Set(["2001:DB8:0::1/64"]);
    expect(await registry.allocate("pool", "a", { avoid })).toBe("2001:db8::2");
    avoid.add("2001:db8:0:0:0:0:0:3").add("2001:db8::2");
    await expect(registry.allocate("pool", "b", { avoid })).rejects.toMatchObject({ code: "pool-exhausted" });
    expect(await registry.allocate("pool", "a", { avoid })).toBe("2001:db8::2");
    expect(await registry.allocate("pool", "b")).toBe("2001:db8::1");
  });

  it("reserves a given value once, also outside its range", async () => {
    const registry = open({ cidr: "192.0.2.0/24", range: ["192.0.2.10", "192.0.2.19"] });
    for (const value of ["192.0.2.10", "192.0.2.10/24"]) await registry.reserve("pool", "db", value);
    await registry.reserve("pool", "old", "192.0.2.200");
    expect(await registry.allocate("pool", "web")).toBe("192.0.2.11");
    expect(await registry.allocate("pool", "old")).toBe("192.0.2.200");
    const conflict = (text: string) => ({ code: "conflict", message: expect.stringContaining(text) });
    await expect(registry.reserve("pool", "x", "192.0.2.10")).rejects.toMatchObject(conflict('"db" has it'));
    await expect(registry.reserve("pool", "db", "192.0.2.12")).rejects.toMatchObject(conflict("has 192.0.2.10"));
    await expect(registry.reserve("pool", "x", "192.0.2.010")).rejects.toMatchObject({ code: "invalid-input" });
  });

  it("writes nothing to look, list, describe or repeat", async () => {
    const [store, pool] = [memoryStore(), { cidr: "192.0.2.0/24", gateway: "192.0.2.1", dns: ["198.51.100.1"] }];
    const value = await open(pool, store).allocate("pool", "db");
    const reader = open(pool, readOnly(store));
    await reader.reserve("pool", "db", value);
    expect([await reader.lookup("pool", "db"), await reader.lookup("pool", "x")]).toEqual([value, undefined]);
    expect(await reader.list("pool")).toEqual([{ key: "db", value: await reader.allocate("pool", "db") }]);
    const { contains, ...facts } = reader.describe("pool")!;
    expect(facts).toEqual({ kind: "ipv4", prefixLength: 24, gateway: pool.gateway, dns: pool.dns, size: 253 });
    expect(["192.0.2.2", "192.0.2.1", "192.0.3.2", "junk"].map(contains)).toEqual([true, false, false, false]);
    expect(reader.describe("constructor")).toBeUndefined();
  });

  it("finds a key's value again if only the key's record was deleted", async () => {
    const store = memoryStore();
    await open({ range: [1, 9] }, store).reserve("pool", "db", "5");
    await store.compareAndSwap("pools/pool/keys/db", (await store.get("pools/pool/keys/db"))?.version, undefined);
    expect(await open({ range: [1, 9] }, store).allocate("pool", "db")).toBe("5");
  });

  it.each<Pool>([{ range: [1, 9999] }, { cidr: "2001:db8::/64" }, { mac: "52:54:00" }])(
    "needs a fixed number of store calls for each key of %j",
    async (pool) => {
      let calls = 0;
      const registry = open(
        pool,
        intercepted(memoryStore(), (_, next) => next().finally(() => calls++)),
      );
      await Promise.all(keys(2000).map((key) => registry.allocate("pool", key)));
      expect(calls).toBeLessThanOrEqual(2000 * 4 + 10);
    },
  );

  it("stops waiting for a store that hangs when the signal fires", async () => {
    const registry = open({ range: [1, 99] }, intercepted(memoryStore(), never));
    const controller = new AbortController();
    const calls = keys(40).map((key) => registry.allocate("pool", key, controller).catch(({ code }) => code));
    controller.abort();
    expect(new Set(await Promise.all(calls))).toEqual(new Set(["aborted"]));
  });
});

describe("runners that share a pool", () => {
  const SIZE = 4;
  const pool = { range: [1, SIZE] };
  const step = fc.record({
    op: fc.constantFrom("allocate", "allocate", "release", "reserve"),
    key: fc.nat(SIZE - 1),
    value: fc.integer({ min: 1, max: SIZE }),
  });
  const runner = fc.record({ steps: fc.array(step, { maxLength: 6 }), dieAt: fc.nat(40) });

  it("neither double nor leak a value, however they interleave and wherever they die", async () => {
    const property = fc.asyncProperty(
      fc.scheduler(),
      fc.array(runner, { minLength: 2, maxLength: 4 }),
      async (scheduler, runners) => {
        const store = memoryStore();
        const released = new Set(
          runners.flatMap(({ steps }) => steps.filter(({ op }) => op === "release").map(({ key }) => key)),
        );
        const promised: [number, string][] = [];
        const lives = runners.map(async ({ steps, dieAt }) => {
          let calls = 0;
          const view = intercepted(store, (_, next) =>
            calls++ >= dieAt ? Promise.reject(new Error("dead")) : scheduler.schedule(Promise.resolve()).then(next),
          );
          const registry = open(pool, view);
          for (const { op, key, value } of steps) {
            try {
              if (op === "allocate") promised.push([key, await registry.allocate("pool", `${key}`)]);
              else if (op === "release") await registry.release("pool", `${key}`);
              else promised.push([key, await registry.reserve("pool", `${key}`, `${value}`).then(() => `${value}`)]);
            } catch (error) {
              expect(String(error)).toMatch(
                released.size > 0 ? /dead|Cannot reserve|nothing left/ : /dead|Cannot reserve/,
              );
            }
          }
        });
        await scheduler.waitFor(Promise.all(lives));
        const survivor = open(pool, store);
        const values = await Promise.all(Array.from({ length: SIZE }, (_, key) => survivor.allocate("pool", `${key}`)));
        expect([...values].sort()).toEqual(["1", "2", "3", "4"]);
        expect(await survivor.list("pool")).toEqual(values.map((value, key) => ({ key: `${key}`, value })));
        for (const [key, value] of promised) if (!released.has(key)) expect(values[key]).toBe(value);
      },
    );
    await fc.assert(property, { seed: 3, numRuns: 600 });
  });

  it("fill it exactly when all of them ask for every key at once", async () => {
    const property = fc.asyncProperty(fc.scheduler(), async (scheduler) => {
      const store = intercepted(memoryStore(), (_, next) => scheduler.schedule(Promise.resolve()).then(next));
      const ask = (registry: Registry) => Promise.all(keys(SIZE).map((key) => registry.allocate("pool", key)));
      const [first, ...others] = await scheduler.waitFor(Promise.all([1, 2, 3].map(() => ask(open(pool, store)))));
      expect(new Set(first).size).toBe(SIZE);
      expect(others).toEqual([first, first]);
    });
    await fc.assert(property, { seed: 4, numRuns: 150 });
  });

  it("move apart, so that few of their calls are wasted", async () => {
    let calls = 0;
    const store = intercepted(memoryStore(), (_, next) => next().finally(() => calls++));
    const fill = async (runner: string): Promise<void> => {
      const registry = open({ cidr: "198.18.0.0/16" }, store);
      for (const key of keys(200, runner)) await registry.allocate("pool", key);
    };
    await Promise.all(keys(8).map(fill));
    expect(calls / 1600).toBeLessThan(6);
  });

  it("do not finish a dead runner's claim on a value that must now be avoided", async () => {
    const store = memoryStore();
    const dying = intercepted(store, ({ op, key }, next) =>
      op === "swap" && key.includes("values") ? Promise.reject(new Error("dead")) : next(),
    );
    await expect(open(pool, dying).allocate("pool", "db")).rejects.toThrow("dead");
    expect(await open(pool, store).allocate("pool", "db", { avoid: new Set(["1"]) })).toBe("2");
  });
});

describe("the configuration of a registry", () => {
  function pathsOfFaults(options: object): string[] {
    try {
      createRegistry({ store: memoryStore(), ...options });
      return [];
    } catch (error) {
      return (error as ValidationError).problems.map(({ path }) => path);
    }
  }

  it("gets all its faults at once", () => {
    const pools = {
      a: { range: [9, 1] },
      b: { cidr: "192.0.2.5/24", gateway: "192.0.3.1", range: ["192.0.2.9", "x"], exclude: ["10.0.0.1"], dns: ["ns"] },
      c: { mac: "01:00:5e" },
      d: { take: () => "x" },
      e: { cidr: "198.51.100.0/24", gatway: "198.51.100.1" },
      f: { range: ["192.0.2.1", "192.0.2.9"] },
      g: { range: [1, 1], exclude: [1] },
      h: null,
    };
    expect(pathsOfFaults({ store: {}, lease: "1ms", pools })).toEqual([
      ...["store", "lease", "pools.a.range", "pools.b.cidr", "pools.b.gateway", "pools.b.dns[0]", "pools.b.exclude[0]"],
      ...["pools.b.range[1]", "pools.c.mac", "pools.d.release", "pools.e.gatway", "pools.f.cidr", "pools.g", "pools.h"],
    ]);
  });

  it("refuses pools that could hand out the same address or MAC", () => {
    const cidr = "192.0.2.0/24";
    const low = { cidr, range: ["192.0.2.1", "192.0.2.99"] };
    expect(pathsOfFaults({ pools: { low, b: { cidr: "192.0.2.64/26" } } })).toEqual(["pools.b"]);
    expect(pathsOfFaults({ pools: { low, b: { cidr, take: () => "", release() {} } } })).toEqual(["pools.b"]);
    expect(pathsOfFaults({ pools: { a: { mac: "52:54" }, b: { mac: "52:54:00" } } })).toEqual(["pools.b"]);
    expect(pathsOfFaults({ pools: { low, high: { cidr, range: ["192.0.2.100", "192.0.2.199"] } } })).toEqual([]);
    expect(pathsOfFaults({ pools: { vmid: { range: [100, 999] }, vlan: { range: [1, 4094] } } })).toEqual([]);
  });

  it("answers any JSON with a list of faults, never a crash", () => {
    const field = fc.constantFrom("range", "cidr", "mac", "gateway", "dns", "exclude", "take");
    const text = fc.constantFrom("192.0.2.0/24", "::/0", "0.0.0.0/0", "192.0.2.1", "::1", "52:54", "-", "/", "");
    const value = fc.oneof(
      text,
      fc.array(fc.oneof(text, fc.integer()), { maxLength: 3 }),
      fc.jsonValue({ maxDepth: 1 }),
    );
    const property = fc.property(fc.dictionary(field, value, { maxKeys: 3 }), (pool) => {
      for (const path of pathsOfFaults({ pools: { pool } })) expect(path).toMatch(/^pools\.pool/);
    });
    fc.assert(property, { seed: 5, numRuns: 1000 });
  });

  it("names the pool that was meant", async () => {
    await expect(open({ range: [1, 2] }).allocate("poll", "db")).rejects.toThrow('Did you mean "pool"?');
    await expect(open({ range: [1, 2] }).allocate("pool", undefined as never)).rejects.toThrow("key:");
  });
});
