import { decodeMark, encodeMark, type Mark } from "drover/driver";
import fc from "fast-check";
import { expect, it } from "vitest";

const seeded = { seed: 1, numRuns: 1000 };
const text = fc.string({ unit: "binary", minLength: 1 });
const marks: fc.Arbitrary<Mark> = fc.record({
  fleet: text,
  key: text,
  uid: fc.uuid(),
  generation: fc.nat(),
  store: text,
  image: text,
  nics: fc.array(fc.record({ mac: text, address: text })),
  disks: fc.constant([{ name: "data", keep: true }]),
  digests: fc.constant({ cloudInit: "00" }),
  rules: fc.record({ pin: text, floor: fc.nat() }),
});

it("a mark is one line of harmless ASCII that reads back whole", () => {
  fc.assert(
    fc.property(marks, (mark) => {
      expect(encodeMark(mark)).toMatch(/^[ -%'-;=?-~]+$/);
      expect(decodeMark(encodeMark(mark))).toEqual({ mark });
    }),
    seeded,
  );
});

it("a damaged mark gives a valid mark or a coded error, and never throws", () => {
  const spliced = fc.tuple(marks, fc.nat(), fc.nat(20), fc.string()).map(([mark, at, length, insert]) => {
    const encoded = encodeMark(mark);
    return encoded.slice(0, at % encoded.length) + insert + encoded.slice((at % encoded.length) + length);
  });
  const retyped = fc
    .tuple(marks, fc.constantFrom("drover", "uid", "nics", "rules", "pending", "generation"), fc.jsonValue())
    .map(([mark, field, value]) => JSON.stringify({ drover: 1, ...mark, [field]: value }));
  fc.assert(
    fc.property(fc.oneof(spliced, retyped, fc.json(), fc.constant("[".repeat(60_000))), (input) => {
      const read = decodeMark(input);
      if ("mark" in read) expect(decodeMark(encodeMark(read.mark))).toEqual(read);
      else expect(["damaged-data", "newer-format"]).toContain(read.unreadableMark.error.code);
    }),
    seeded,
  );
});
