import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileStore, memoryStore, type Store } from "drover";
import { afterAll, describe, expect, it } from "vitest";
import * as z from "zod/mini";
import { recordSet } from "../../src/identity/records.js";
import { renewSummaries } from "../../src/identity/summary.js";
import { countingReads } from "../support/reads.js";

const root = mkdtempSync(join(tmpdir(), "drover-summary-"));
afterAll(() => rmSync(root, { recursive: true }));

const numbers = (store: Store, isLarge = true) => recordSet(store, "numbers/", z.number(), { isLarge });

async function filled(store: Store, count = 40) {
  for (let n = 0; n < count; n++) await numbers(store).update(`n${n}`, () => n);
  // A file gets its tag once it is older than a tick of the kernel's clock.
  await sleep(30);
  await renewSummaries(store);
  return store;
}

describe.each([
  ["memory", () => memoryStore()],
  ["files", () => fileStore(mkdtempSync(join(root, "store-")))],
])("a summary in %s", (_, open) => {
  it("spares the reads, and hides no write of a runner that does not know of it", async () => {
    const { store, reads } = countingReads(await filled(open()));
    const plain = numbers(store, false);
    await plain.update("n1", () => 100);
    await plain.update("n2", () => undefined);
    await plain.update("new", () => 7);
    const expected = [...(await plain.list())];

    reads.count = 0;
    expect([...(await numbers(store).list())]).toEqual(expected);
    expect(reads.count).toBeLessThanOrEqual(6);
  });

  it("reports a record that its schema refuses, for as long as the store has that version", async () => {
    const store = await filled(open());
    const small = recordSet(store, "numbers/", z.number().check(z.lt(39)), { isLarge: true });
    await expect(small.list()).rejects.toMatchObject({
      code: "damaged-data",
      message: expect.stringContaining("numbers/n39"),
    });

    await numbers(store, false).update("n39", () => 0);
    expect([...(await small.list())]).toEqual([...(await numbers(store, false).list())]);
  });

  it("is passed over when it is damaged, and goes when its records do", async () => {
    const store = await filled(open());
    const [page] = await store.list("summaries/");
    await store.compareAndSwap(page!.key, page!.version, "[[");
    expect((await numbers(store).list()).size).toBe(40);

    for (let n = 0; n < 40; n++) await numbers(store).update(`n${n}`, () => undefined);
    await renewSummaries(store);
    expect(await store.list("")).toEqual([]);
  });
});

it("does not hide a file that was damaged by hand", async () => {
  const folder = mkdtempSync(join(root, "store-"));
  const store = await filled(fileStore(folder));
  writeFileSync(join(folder, "numbers/n3.json"), "{");
  await expect(numbers(store).list()).rejects.toMatchObject({ code: "damaged-data" });
});

it("is not made for a wrapper that changes keys and passes relist through", async () => {
  const inner = await filled(memoryStore(), 20);
  const strip = (entry) => entry && { ...entry, key: entry.key.slice("tenant/".length) };
  const tenant = await filled({
    ...inner,
    get: async (key) => strip(await inner.get(`tenant/${key}`)),
    list: async (prefix) => (await inner.list(`tenant/${prefix}`)).map(strip),
    compareAndSwap: (key, version, value) => inner.compareAndSwap(`tenant/${key}`, version, value),
  });
  expect((await numbers(tenant).list()).size).toBe(40);
});
