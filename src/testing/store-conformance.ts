import assert from "node:assert/strict";
import type { Json } from "../base/json.js";
import { createRegistry } from "../identity/registry.js";
import { byKey, type Store } from "../identity/store.js";
import type { ConformanceCheck } from "./conformance-check.js";

const AWKWARD_KEYS = [
  ...["k/web", "k/Web", "k/WEB", "k/web.json", "k/web.json/x", "k/web/x", "k/web/", "k//web", "k/web ", "k/web."],
  ...["k/.", "k/..", "k/../../../x", "../x", "/x", "k/a\\b", "k/%2e", "k/%", "k/_", "k/con", "k/nul.txt", "k/a:b*?<>|"],
  ...["k/\u00e9", "k/e\u0301", "k/🐄", "k/\ud800", "k/\ud801", "k/a\nb", "k/\0", "k/'\"&+#", "k/__proto__"],
  ...[`k/${"x".repeat(3000)}1`, `k/${"x".repeat(3000)}2`, `k/${"long/".repeat(600)}end`, `${"é".repeat(400)}/x`],
];

const VALUES: Json[] = [
  null,
  false,
  0,
  -1.5,
  2 ** 53,
  "",
  "\0\ud800é🐄",
  [],
  {},
  { deleted: true },
  { a: [{ b: null }] },
];

const count = (length: number): number[] => Array.from({ length }, (_, index) => index);
const keysUnder = async (store: Store, prefix: string): Promise<string[]> =>
  (await store.list(prefix)).map(({ key }) => key);

/** Writes whatever is there, and gives the new version. */
async function put(store: Store, key: string, value: Json): Promise<string> {
  assert.equal(
    await store.compareAndSwap(key, (await store.get(key))?.version, value),
    true,
    "A due swap was refused.",
  );
  const entry = await store.get(key);
  assert.ok(entry, "A value that was just written is missing.");
  assert.equal(typeof entry.version, "string");
  return entry.version;
}

/** Races the swaps of "k" from `version` to each of `values`. */
async function assertOneWins(store: Store, version: string | undefined, values: (Json | undefined)[]): Promise<void> {
  const won = await Promise.all(values.map((value) => store.compareAndSwap("k", version, value)));
  assert.equal(won.filter(Boolean).length, 1, "A race must have exactly one winner.");
  assert.deepEqual((await store.get("k"))?.value, values[won.indexOf(true)]);
}

const CHECKS: Record<string, (store: Store) => Promise<void>> = {
  async "starts empty"(store) {
    assert.equal(await store.get("a/b"), undefined);
    assert.deepEqual(await store.list(""), []);
  },

  async "gives back every kind of JSON value"(store) {
    for (const value of [...VALUES, "x".repeat(300_000)]) {
      const version = await put(store, "a/b", value);
      assert.deepEqual(await store.get("a/b"), { key: "a/b", value, version });
      assert.deepEqual(await store.list("a/"), [{ key: "a/b", value, version }]);
    }
  },

  async "shares no object with its caller"(store) {
    const value = [1];
    await put(store, "k", value);
    value.push(2);
    for (const entry of [await store.get("k"), ...(await store.list(""))])
      (entry?.value as number[] | undefined)?.push(3);
    assert.deepEqual((await store.get("k"))?.value, [1]);
  },

  async "refuses to create or delete over a key that was expected to be absent"(store) {
    assert.equal(await store.compareAndSwap("k", undefined, undefined), true);
    await put(store, "k", 1);
    assert.equal(await store.compareAndSwap("k", undefined, 2), false);
    assert.equal(await store.compareAndSwap("k", undefined, undefined), false);
    assert.equal((await store.get("k"))?.value, 1);
  },

  async "refuses to replace or delete from an old version"(store) {
    const old = await put(store, "k", 1);
    await put(store, "k", 2);
    assert.equal(await store.compareAndSwap("k", old, 3), false);
    assert.equal(await store.compareAndSwap("k", old, undefined), false);
    assert.equal((await store.get("k"))?.value, 2);
  },

  async "refuses a version for a key that is absent"(store) {
    const version = await put(store, "k", 1);
    assert.equal(await store.compareAndSwap("other", version, 2), false);
    assert.equal(await store.compareAndSwap("k", version, undefined), true);
    assert.equal(await store.compareAndSwap("k", version, 2), false);
    assert.equal(await store.compareAndSwap("k", version, undefined), false);
    assert.equal(await store.get("k"), undefined);
    assert.deepEqual(await store.list(""), []);
  },

  async "never repeats a version, even for the same value after a delete"(store) {
    const versions = [await put(store, "k", 1), await put(store, "k", 1)];
    assert.equal(await store.compareAndSwap("k", versions[1], undefined), true);
    versions.push(await put(store, "k", 1), await put(store, "k", 1));
    assert.equal(new Set(versions).size, versions.length);
  },

  async "lists by prefix in the order of the keys"(store) {
    for (const key of ["b/1", "a/2", "ab/1", "a/10", "a/b/c/d/e", "a/b/c/x", "a", "A/1"]) await put(store, key, 0);
    assert.deepEqual(await keysUnder(store, "a/"), ["a/10", "a/2", "a/b/c/d/e", "a/b/c/x"]);
    assert.deepEqual(await keysUnder(store, "a"), ["a", "a/10", "a/2", "a/b/c/d/e", "a/b/c/x", "ab/1"]);
    assert.deepEqual(await keysUnder(store, "a/1"), ["a/10"]);
    assert.deepEqual(await keysUnder(store, "a/b/c/d/"), ["a/b/c/d/e"]);
    for (const prefix of ["c/", "_/", "%", "a/2/"]) assert.deepEqual(await keysUnder(store, prefix), []);
  },

  async "keeps keys apart whatever text they hold"(store) {
    for (const key of AWKWARD_KEYS) assert.equal(await store.compareAndSwap(key, undefined, key), true, key);
    for (const key of AWKWARD_KEYS) assert.equal((await store.get(key))?.value, key);
    assert.deepEqual(await keysUnder(store, ""), [...AWKWARD_KEYS].sort());
  },

  async "lists more than a thousand keys"(store) {
    const keys = count(1010).map((index) => `many/${index}`);
    await Promise.all(keys.map((key) => store.compareAndSwap(key, undefined, 0)));
    assert.deepEqual(await keysUnder(store, "many/"), keys.sort());
  },

  async "lets one of many racing writers win"(store) {
    await assertOneWins(store, undefined, count(12));
    await assertOneWins(store, await put(store, "k", "replace"), count(12));
    await assertOneWins(store, await put(store, "k", "mixed"), [undefined, 1, undefined, 2, undefined, 3]);
    await assertOneWins(store, await put(store, "k", "delete"), [undefined, undefined, undefined]);
    await assertOneWins(store, undefined, [7, 7, 7, 7]);
  },

  async "rejects, and writes nothing, once the signal has fired"(store) {
    const options = { signal: AbortSignal.abort() };
    await assert.rejects(store.get("k", options));
    await assert.rejects(store.list("", options));
    await assert.rejects(store.compareAndSwap("k", undefined, 1, options));
    assert.equal(await store.get("k"), undefined);
  },

  async "works again after it was closed"(store) {
    const version = await put(store, "k", 1);
    const during = store.get("k");
    await store.close?.();
    await store.close?.();
    assert.equal((await during)?.value, 1);
    assert.equal(await store.compareAndSwap("k", version, 2), true);
  },

  async "carries the pools and locks of several registries"(store) {
    const registries = count(3).map(() => createRegistry({ store, pools: { ids: { range: [1, 12] } } }));
    let inside = 0;
    const answers = await Promise.all(
      registries.map(async (registry) => {
        const ids = await Promise.all(count(12).map((key) => registry.allocate("ids", `vm-${key}`)));
        await registry.withLock("lock", async () => {
          assert.equal(++inside, 1, "Two registries hold one lock.");
          await registry.list("ids");
          inside--;
        });
        return ids;
      }),
    );
    assert.equal(new Set(answers[0]).size, 12);
    for (const ids of answers) assert.deepEqual(ids, answers[0]);
  },

  async "if it can relist, never gives a known tag for an entry that has changed"(store) {
    if (!store.relist) return;
    for (const key of ["a/same", "a/changed", "a/deleted", "a/again", "b/other"]) await put(store, key, 1);
    const { read: before } = await store.relist("a/", new Set());
    const known = new Map(before.flatMap(({ tag, entry }) => (tag ? [[tag, entry] as const] : [])));
    for (const key of ["a/deleted", "a/again"])
      await store.compareAndSwap(key, (await store.get(key))?.version, undefined);
    for (const key of ["a/changed", "a/again", "a/new"]) await put(store, key, 1);
    const { unchanged, read } = await store.relist("a/", known);
    const entries = [...unchanged.map((tag) => known.get(tag)), ...read.map(({ entry }) => entry)];
    assert.deepEqual(entries.flatMap((entry) => entry ?? []).sort(byKey), await store.list("a/"));
  },
};

/**
 * The checks that every store must pass, for any test framework. `makeStore` is called once a check, and must give an
 * empty store, which is closed afterwards.
 *
 * @example
 * ```ts
 * import { test } from "node:test";
 * import { memoryStore } from "drover";
 * import { storeConformance } from "drover/testing";
 *
 * for (const { name, run } of storeConformance(memoryStore)) test(name, run);
 * ```
 */
export function storeConformance(makeStore: () => Store | Promise<Store>): ConformanceCheck[] {
  return Object.entries(CHECKS).map(([name, check]) => ({
    name,
    async run() {
      const store = await makeStore();
      try {
        await check(store);
      } finally {
        await store.close?.();
      }
    },
  }));
}
