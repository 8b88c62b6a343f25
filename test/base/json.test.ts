import fc from "fast-check";
import { expect, it } from "vitest";
import { canonicalJson, sameJson } from "../../src/base/json.js";

it("takes two values for the same exactly when their canonical JSON is", () => {
  const values = [fc.constantFrom(undefined, null, 0, 1, "1", Number.NaN)];
  const value = fc.anything({ key: fc.constantFrom("a", "toString"), values, maxKeys: 2, maxDepth: 2 });
  const verdicts = new Set<boolean>();
  const property = fc.property(value, value, (a, b) => {
    verdicts.add(sameJson(a, b));
    expect(sameJson(a, b)).toBe(canonicalJson(a) === canonicalJson(b));
    expect(sameJson(a, JSON.parse(canonicalJson(a)))).toBe(true);
  });
  fc.assert(property, { seed: 1, numRuns: 3000 });
  expect(verdicts.size).toBe(2);
});
