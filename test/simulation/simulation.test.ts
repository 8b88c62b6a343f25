import { describe, expect, it } from "vitest";
import { FAULTS, FENCE_FAULTS, historyOf, OPERATIONS, PRELUDES } from "./history.js";
import { search } from "./search.js";
import { narrate } from "./simulate.js";

describe("the simulation", () => {
  it("finds every promise kept in 400 histories, which meet every fault and operation", {
    timeout: 900_000,
  }, async () => {
    const met = new Set<string>();
    for await (const [seed, breach] of search(1, 400, (kind) => met.add(kind)))
      expect(breach, `npm run simulate -- 1 ${seed}`).toBeUndefined();
    expect([...FAULTS, ...FENCE_FAULTS, ...PRELUDES, ...OPERATIONS].filter((kind) => !met.has(kind))).toEqual([]);
  });

  it("plays a history the same way every time", async () => {
    for (let seed = 1; seed <= 8; seed++) expect(await narrate(historyOf(seed))).toBe(await narrate(historyOf(seed)));
  });
});
