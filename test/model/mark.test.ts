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

const plain: Mark = {
  fleet: "f",
  key: "k",
  uid: "11111111-1111-4111-8111-111111111111",
  generation: 1,
  store: "s",
  nics: [{ mac: "02:00:00:00:00:01", applied: ["vlan"] }],
  disks: [{ name: "data", keep: true }],
  digests: {},
  rules: {},
};
const rewritten = (text: string) => JSON.parse(encodeMark((decodeMark(text) as { mark: Mark }).mark));

it.each([1, 2])("fields of a later release survive a rewrite, in format %i that they came in", (drover) => {
  const later = {
    drover,
    ...plain,
    colour: "red",
    rules: { zone: "a" },
    nics: [{ mac: "m", queues: 4 }],
    disks: [{ name: "data", keep: true, tier: "ssd" }],
    pending: { action: "update", since: 5 },
  };
  expect(rewritten(JSON.stringify(later))).toEqual(later);
});

it("a mark is format 2 exactly while the first release would lose something of it", () => {
  const formatOf = (changes: object) => JSON.parse(encodeMark({ ...plain, ...changes })).drover;
  expect(formatOf({ pending: { action: "migrate", from: "a", to: "b" }, rules: { failover: undefined } })).toBe(1);
  expect(formatOf({ rules: { failover: true } })).toBe(2);
  expect(formatOf({ nics: [{ mac: "m", ipv6: { address: "2001:db8::5" } }] })).toBe(2);

  const { mark } = decodeMark(encodeMark({ ...plain, rules: { failover: true } })) as { mark: Mark };
  expect(JSON.parse(encodeMark({ ...mark, rules: {} })).drover).toBe(1);
});

it("unfinished work of an unknown kind asks for an upgrade, not a repair", () => {
  const text = encodeMark({ ...plain, pending: { action: "teleport" as never } });
  expect(decodeMark(text)).toMatchObject({ unreadableMark: { error: { code: "newer-format" }, fleet: "f", key: "k" } });
});
