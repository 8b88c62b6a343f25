import fc from "fast-check";
import { expect, test } from "vitest";
import { check, compiledOnceBusy } from "../../src/base/schema.js";
import { groupShape, vmShape } from "../../src/model/fleet-schema.js";
import { markSchema } from "../../src/model/mark-schema.js";

function compiled(schema) {
  for (let use = 0; use < 1000; use++) compiledOnceBusy(schema);
  return compiledOnceBusy(schema);
}

const mark = {
  fleet: "shop",
  key: "db",
  uid: "d72db39b-0e1c-4899-b760-133a9741fde3",
  generation: 2,
  store: "s",
  nics: [{ mac: "02:00:00:00:00:01", applied: [] }],
  disks: [{ name: "data", keep: true }],
  digests: {},
  rules: { stopped: true },
};

test("a compiled schema reads a mark as the plain one does, with unknown fields and with faults", () => {
  expect(compiled(markSchema)).not.toBe(markSchema);
  const field = fc.constantFrom(...Object.keys(mark), "later", "pending");
  fc.assert(
    fc.property(fc.dictionary(field, fc.jsonValue(), { maxKeys: 2 }), (edits) => {
      const edited = { ...mark, ...edits };
      expect(check(compiled(markSchema), edited)).toEqual(check(markSchema, edited));
    }),
    { seed: 3, numRuns: 500 },
  );
});

test("a compiled schema reads each field of a fleet as the plain one does", () => {
  const likely = fc.constantFrom(
    "4GiB",
    "2m",
    "50%",
    "web",
    0,
    3,
    true,
    null,
    [],
    ["a"],
    { host: "a" },
    [{ network: "br0" }],
    [{ name: "data", size: "1GB" }],
    { minAvailable: "50%", health: { tcp: { port: 22 } } },
  );
  for (const schema of Object.values({ ...vmShape, ...groupShape })) {
    const reader = compiled(schema);
    fc.assert(
      fc.property(fc.oneof(likely, fc.jsonValue()), (value) => {
        expect(check(reader, value)).toEqual(check(schema, value));
      }),
      { seed: 3, numRuns: 100 },
    );
  }
});
