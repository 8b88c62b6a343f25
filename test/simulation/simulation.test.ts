import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { histories } from "./history.js";
import { search } from "./search.js";
import { narrate } from "./simulate.js";

describe("the simulation", () => {
  it("finds every promise kept in 200 histories, which meet every kind of fault", { timeout: 600_000 }, async () => {
    const met = new Set<string>();
    expect(await search(1, 200, (kind) => met.add(kind))).toBeUndefined();
    const faults = ["crash", "abort", "pause", "rival", "lost reply", "refusal", "slow call", "lost store reply"];
    const mishaps = ["failed hook", "silence", "move", "death", "sickness", "deletion", "lost store"];
    expect([...faults, ...mishaps].filter((kind) => !met.has(kind))).toEqual([]);
  });

  it("plays a history the same way every time", async () => {
    for (const history of fc.sample(histories, { seed: 2, numRuns: 8 })) {
      expect(await narrate(history)).toBe(await narrate(history));
    }
  });
});
