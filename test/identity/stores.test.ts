import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { createRegistry, fileStore, memoryStore, type Store } from "../../src/identity/index.js";
import { folderOf, isDocumentPath, pathOf } from "../../src/identity/stores/document.js";
import { commit } from "../../src/identity/stores/file-commit.js";
import { storeConformance } from "../../src/testing/store-conformance.js";
import { virtualClock } from "../../src/testing/virtual-clock.js";
import { keys, temporaryFolder } from "./support.js";

describe("the memory store", () => {
  for (const { name, run } of storeConformance(memoryStore)) it(name, run);
});

describe("the conformance suite", () => {
  const flaws: Record<string, (sound: Store) => Partial<Store>> = {
    "ignores the expected version": (sound) => ({
      compareAndSwap: async (key, _, value) => sound.compareAndSwap(key, (await sound.get(key))?.version, value),
    }),
    "deletes without a condition": (sound) => ({
      compareAndSwap: async (key, version, value, options) =>
        sound.compareAndSwap(key, value === undefined ? (await sound.get(key))?.version : version, value, options),
    }),
    "stops listing at a thousand": (sound) => ({ list: async (...call) => (await sound.list(...call)).slice(0, 1000) }),
  };
  it.each(Object.entries(flaws))("fails a store that %s", async (_, flaw) => {
    const checks = storeConformance(() => {
      const sound = memoryStore();
      return { ...sound, ...flaw(sound) };
    });
    const outcomes = await Promise.allSettled(checks.map(({ run }) => run()));
    expect(outcomes.map(({ status }) => status)).toContain("rejected");
  });
});

describe("the file store", () => {
  for (const { name, run } of storeConformance(() => fileStore(temporaryFolder()))) it(name, run);

  it("creates nothing by reading", async () => {
    const folder = join(temporaryFolder(), "new");
    const store = fileStore(folder);
    await Promise.all([store.get("a/b"), store.list("a/"), store.compareAndSwap("a/b", "stale", 1)]);
    expect(existsSync(folder)).toBe(false);
  });

  it("keeps readable JSON inside its directory, and nothing of a deleted key", async () => {
    const folder = temporaryFolder();
    const store = fileStore(join(folder, "store"));
    await store.compareAndSwap("fleets/shop/web-1", undefined, { id: 7 });
    await store.compareAndSwap("../out", undefined, 1);
    expect(readdirSync(folder)).toEqual(["store"]);
    const file = join(folder, "store/fleets/shop/web-1.json");
    const { version, ...rest } = JSON.parse(readFileSync(file, "utf8"));
    expect(rest).toEqual({ format: 1, key: "fleets/shop/web-1", value: { id: 7 } });
    await store.compareAndSwap("fleets/shop/web-1", version, undefined);
    expect([existsSync(file), readdirSync(join(folder, "store/.writing"))]).toEqual([false, []]);
  });

  it("passes over what editors and file managers leave, and sweeps up after killed writers", async () => {
    const folder = temporaryFolder();
    for (const name of ["a", ".writing"]) mkdirSync(join(folder, name));
    for (const name of ["a/.DS_Store", "a/b.json~", "a/b copy.json", "a/._b.json", ".writing/old", ".writing/new"]) {
      writeFileSync(join(folder, name), "junk");
    }
    utimesSync(join(folder, ".writing/old"), 0, 0);
    await fileStore(folder).compareAndSwap("a/b", undefined, 1);
    expect(await fileStore(folder).list("")).toMatchObject([{ key: "a/b" }]);
    expect(readdirSync(join(folder, ".writing"))).toEqual(["new"]);
  });

  it("goes on after its directory was deleted", async () => {
    const folder = temporaryFolder();
    const store = fileStore(folder);
    await store.compareAndSwap("a/b", undefined, 1);
    rmSync(folder, { recursive: true });
    expect(await store.compareAndSwap("a/b", undefined, 2)).toBe(true);
  });

  it("does not take a path that it cannot read for an empty store", async () => {
    const file = join(temporaryFolder(), "file");
    writeFileSync(file, "");
    const failure = { code: "store-failed", message: expect.stringContaining(file) };
    await expect(fileStore(file).get("a")).rejects.toMatchObject(failure);
    await expect(fileStore(file).list("")).rejects.toMatchObject(failure);
    expect(() => fileStore("")).toThrow(/directory/);
  });

  it.each(["replace", "delete"])("stops a writer that was paused between its check and its %s", (kind) => {
    const folder = temporaryFolder();
    const [scratch, file] = [join(folder, "scratch"), join(folder, "file")];
    mkdirSync(scratch);
    writeFileSync(file, "old");
    const draft = (text: string): string => {
      writeFileSync(join(scratch, text), text);
      return join(scratch, text);
    };
    const overtake = (): boolean =>
      commit({ scratch, file, key: "k", draft: draft("quick"), isStillExpected: () => true }) === "done";
    const slow = kind === "replace" ? draft("slow") : undefined;
    expect(commit({ scratch, file, key: "k", draft: slow, isStillExpected: overtake })).toBe("displaced");
    expect(readFileSync(file, "utf8")).toBe("quick");
  });

  it("serves a lock ahead of a backlog of other writes", async () => {
    const store = fileStore(temporaryFolder());
    let written = 0;
    const backlog = keys(400).map((key) => store.compareAndSwap(`fleets/${key}`, undefined, 1).then(() => written++));
    await store.compareAndSwap("locks/shop", undefined, 1);
    expect(written).toBeLessThan(400);
    await Promise.all(backlog);
  });

  it("holds a virtual clock still while it reads and writes", async () => {
    const clock = virtualClock();
    const store = fileStore(temporaryFolder());
    const cancel = clock.setTimer(1000, () => {});
    await store.compareAndSwap("a/b", undefined, 1);
    for (let round = 0; round < 200; round++) await Promise.all([store.get("a/b"), store.list("a/")]);
    cancel();
    expect(clock.now()).toBe(0);
  });

  it("keeps a lease alive on a virtual clock", async () => {
    const clock = virtualClock();
    const registry = createRegistry({ store: fileStore(temporaryFolder()), clock });
    await expect(registry.withLock("long", () => clock.sleep(120_000).then(() => "held"))).resolves.toBe("held");
  });
});

describe("the path of a key", () => {
  const piece = fc.constantFrom("/", ".", "..", "a", "A", "%", "%41", "~", "con", ".json", "\ud800", "x".repeat(90));
  const key = fc.oneof(
    fc.array(piece).map((pieces) => pieces.join("")),
    fc.string({ unit: "binary" }),
  );

  it("is short, in lower case, unique, and under the folder of each of its prefixes", () => {
    const seen = new Map<string, string>();
    const property = fc.property(key, fc.nat(), (text, cut) => {
      const path = pathOf(text);
      expect(seen.get(path) ?? text).toBe(text);
      seen.set(path, text);
      expect(isDocumentPath(path) && path.length < 330).toBe(true);
      expect(path.startsWith(folderOf(text.slice(0, cut % (text.length + 1))))).toBe(true);
    });
    fc.assert(property, { seed: 1, numRuns: 3000 });
  });
});
