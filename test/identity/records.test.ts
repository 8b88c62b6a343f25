import { cpSync, existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import fc from "fast-check";
import { describe, expect, it, vi } from "vitest";
import * as z from "zod/mini";
import type { DroverError } from "../../src/base/errors.js";
import type { Json } from "../../src/base/json.js";
import { createRegistry, fileStore, memoryStore, type Store } from "../../src/identity/index.js";
import { recordSet } from "../../src/identity/records.js";
import { remoteStore } from "../../src/identity/stores/remote.js";
import { virtualClock } from "../../src/testing/virtual-clock.js";
import { intercepted, keys, never, readOnly, temporaryFolder } from "./support.js";

const counters = (store: Store) => recordSet(store, "counters/", z.object({ count: z.int() }));
const bump = (current = { count: 0 }) => ({ count: current.count + 1 });
const fixture = (name: string): string => fileURLToPath(new URL(`fixtures/${name}`, import.meta.url));

describe("a set of records", () => {
  it("loses no update in a race", async () => {
    const records = counters(memoryStore());
    await Promise.all(keys(30).map(() => records.update("a", bump)));
    expect(await records.list()).toEqual(new Map([["a", { count: 30 }]]));
  });

  it("writes only a change, also one made in place", async () => {
    const store = memoryStore();
    await counters(store).update("a", bump);
    await counters(readOnly(store)).update("a", () => ({ count: 1 }));
    await counters(readOnly(store)).update("absent", () => undefined);
    await counters(store).update("a", (current) => Object.assign(current!, { count: 5 }));
    expect(await counters(store).get("a")).toEqual({ count: 5 });
  });

  it("refuses to write what it could not read back", async () => {
    await expect(counters(memoryStore()).update("a", () => ({ count: 0.5 }))).rejects.toThrow("counters/a");
  });

  it("gives up on a store that refuses every swap", async () => {
    const store = { ...memoryStore(), compareAndSwap: async () => false };
    await expect(counters(store).update("a", bump)).rejects.toMatchObject({ code: "busy" });
  });

  it("looks up a write whose reply was lost", async () => {
    const lossy = intercepted(memoryStore(), ({ op }, next) =>
      op === "swap" ? next().then(() => Promise.reject(new Error("lost"))) : next(),
    );
    expect(await counters(lossy).update("a", bump)).toEqual({ count: 1 });
  });

  it.each<[Json, string]>([
    [{ format: 2, data: { count: 1 } }, "newer-format"],
    [{ format: 1, data: { count: "1" } }, "damaged-data"],
    [{ data: { count: 1 } }, "damaged-data"],
    [null, "damaged-data"],
  ])("names the record %j, and leaves it alone", async (stored, code) => {
    const store = memoryStore();
    await store.compareAndSwap("counters/a", undefined, stored);
    const records = counters(store);
    for (const call of [() => records.get("a"), records.list, () => records.update("a", () => undefined)]) {
      await expect(call()).rejects.toMatchObject({ code, message: expect.stringContaining('"counters/a"') });
    }
    expect((await store.get("counters/a"))?.value).toEqual(stored);
  });
});

describe("a remembered value", () => {
  it("is made once, kept until it is forgotten, and may be null", async () => {
    const [registry, make] = [createRegistry({ store: memoryStore() }), vi.fn(async () => null)];
    expect(await Promise.all([registry.once("a", make), registry.once("a", make)])).toEqual([null, null]);
    expect(make).toHaveBeenCalledOnce();
    expect(await registry.remembered()).toEqual([{ key: "a", value: null }]);
    await registry.forget("a");
    expect([await registry.get("a"), await registry.once("a", () => 2)]).toEqual([undefined, 2]);
  });

  it("is the first one stored when runners race", async () => {
    const store = memoryStore();
    const overtaken = () =>
      createRegistry({ store })
        .once("a", () => "quick")
        .then(() => "slow");
    expect(await createRegistry({ store }).once("a", overtaken)).toBe("quick");
  });

  it("is not stored if making it fails, or if JSON would change it", async () => {
    const registry = createRegistry({ store: memoryStore() });
    await expect(registry.once("a", () => Promise.reject(new Error("mine")))).rejects.toThrow("mine");
    const cycle: unknown[] = [];
    cycle.push(cycle);
    for (const value of [undefined, Number.NaN, new Date(), { a: new Map() }, [undefined], 1n, cycle]) {
      await expect(registry.once("a", () => value)).rejects.toMatchObject({ code: "invalid-input" });
    }
    expect(await registry.remembered()).toEqual([]);
  });
});

function fixtureServer(folder: string): Store {
  const paths = readdirSync(folder, { recursive: true, encoding: "utf8" }).map((path) => path.replaceAll("\\", "/"));
  return remoteStore({
    name: "a fixture",
    timeoutMs: 60_000,
    callsAtOnce: 4,
    subject: (path) => path,
    read: async (path) =>
      existsSync(join(folder, path)) ? { content: readFileSync(join(folder, path)), tag: "" } : undefined,
    list: async (under) => ({ items: paths.filter((path) => path.startsWith(under)).map((path) => ({ path })) }),
    write: never,
    close: async () => undefined,
  });
}

const pools = { vmid: { range: [4000, 4099] }, lan6: { cidr: "2001:db8::/64" }, ipam: { take: never, release: never } };

describe("format 1", () => {
  // These files stand for stores in use. Never make them again.
  it.each([
    ["files", () => fileStore(fixture("v1-file"))],
    ["objects and rows", () => fixtureServer(fixture("v1-remote"))],
  ])("can be read from %s", async (_, open) => {
    const clock = virtualClock({ start: Date.parse("2026-01-01T00:00:30Z") });
    const registry = createRegistry({ store: readOnly(open()), pools, clock });
    expect(await registry.list("vmid")).toEqual([{ key: "db", value: "4000" }]);
    expect([await registry.allocate("vmid", "db"), await registry.lookup("vmid", "gone")]).toEqual(["4000", undefined]);
    expect(await registry.lookup("lan6", "Web 1/nic0")).toBe("2001:db8::1");
    expect(await registry.lookup("ipam", "db")).toBe("192.0.2.7");
    expect(await registry.get("db/serial")).toEqual({ serial: "é-42", parts: [1, null] });
    expect(await registry.get(`long-${"x".repeat(100)}`)).toBe(true);
    expect(await registry.holder("firewall")).toEqual({ host: "ci-1", pid: 4242, since: "2026-01-01T00:00:00.000Z" });
  });
});

describe("damage", () => {
  function copyOfFixture(): { file: string; store: Store } {
    const folder = temporaryFolder();
    cpSync(fixture("v1-file"), folder, { recursive: true });
    return { file: join(folder, "pools/vmid/values/4000.json"), store: fileStore(folder) };
  }

  it("is not what an editor on Windows does to a file", async () => {
    const { file, store } = copyOfFixture();
    writeFileSync(file, `\ufeff${readFileSync(file, "utf8").replaceAll("\n", "\r\n")}`);
    expect(await createRegistry({ store, pools }).lookup("vmid", "db")).toBe("4000");
  });

  it("to the bytes of a file never frees its value, and an unreadable file is named and kept", async () => {
    const { file, store } = copyOfFixture();
    const sound = readFileSync(file);
    const place = fc.nat(sound.length - 1);
    const cut = fc.tuple(place, fc.nat(40), fc.uint8Array({ maxLength: 3 }));
    let refusals = 0;
    const property = fc.asyncProperty(cut, async ([at, length, inserted]) => {
      const bytes = Buffer.concat([sound.subarray(0, at), inserted, sound.subarray(at + length)]);
      writeFileSync(file, bytes);
      await createRegistry({ store, pools })
        .reserve("vmid", "new", "4000")
        .then(expect.unreachable, ({ code, message }: DroverError) => {
          expect(["damaged-data", "newer-format", "conflict"]).toContain(code);
          if (code !== "conflict" && ++refusals) expect(message).toContain("pools/vmid/values/4000");
        });
      expect(readFileSync(file)).toEqual(bytes);
    });
    await fc.assert(property, { seed: 7, numRuns: 400 });
    expect(refusals).toBeGreaterThan(200);
  });

  it("to any field of any record gives an error that names it, or is harmless", async () => {
    const entries = await fileStore(fixture("v1-file")).list("");
    const spoil = (value: Json, path: number[], junk: Json): Json => {
      const fields = value && typeof value === "object" ? Object.keys(value) : [];
      if (path.length === 0 || fields.length === 0) return junk;
      const field = fields[path[0]! % fields.length]!;
      const copy = structuredClone(value) as Record<string, Json>;
      copy[field] = spoil(copy[field]!, path.slice(1), junk);
      return copy;
    };
    const damage = fc.tuple(
      fc.constantFrom(...entries),
      fc.array(fc.nat(9), { maxLength: 4 }),
      fc.jsonValue({ maxDepth: 1 }),
    );
    const property = fc.asyncProperty(damage, async ([victim, path, junk]) => {
      const store = memoryStore();
      for (const { key, value } of entries) {
        await store.compareAndSwap(key, undefined, key === victim.key ? spoil(value, path, junk as Json) : value);
      }
      const before = await store.get(victim.key);
      const registry = createRegistry({ store, pools, clock: virtualClock() });
      try {
        await Promise.all([registry.remembered(), registry.list("ipam"), registry.lookup("ipam", "db")]);
        await registry.allocate("vmid", "db");
        await registry.release("lan6", "Web 1/nic0");
        await registry.withLock("firewall", () => 1, { timeout: "0s" });
      } catch (error) {
        const { code, message } = error as DroverError;
        if (code === "lock-timeout") return;
        expect(["damaged-data", "newer-format"]).toContain(code);
        expect(message).toContain(victim.key);
        expect(await store.get(victim.key)).toEqual(before);
      }
    });
    await fc.assert(property, { seed: 8, numRuns: 400 });
  });
});
