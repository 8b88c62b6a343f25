import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { formatDuration, formatSize, parseDuration, parseSize, readDuration, readSize } from "../../src/base/units.js";

const seeded = { seed: 1, numRuns: 2000 };
const nearMisses = fc.oneof(
  fc.anything(),
  fc.string({ unit: fc.constantFrom(..."0123456789. -+eEkKmMgGtTiIbBsShd%"), maxLength: 60 }),
);

describe("sizes", () => {
  it.each([
    ["4GiB", 4096],
    ["4 GiB", 4096],
    ["4Gi", 4096],
    ["4G", 4096],
    ["4gib", 4096],
    ["1.5GiB", 1536],
    ["4T", 4096 * 1024],
    ["2048KiB", 2],
  ])("reads %s", (text, mib) => expect(parseSize(text)).toBe(mib));

  it.each([
    ["50GB", "ambiguous"],
    ["4096", "no unit"],
    [4096, "no unit"],
    ["0.1GiB", 'Write "103MiB"'],
    ["-1GiB", "not a size"],
    ["1,5GiB", "not a size"],
    ["2PiB", "limit"],
  ])("refuses %j", (text, why) => expect(() => parseSize(text, "memory")).toThrow(new RegExp(`memory: .*${why}`)));

  it("reads back what it prints", () => {
    fc.assert(
      fc.property(fc.nat(2 ** 30), (mib) => parseSize(formatSize(mib)) === mib),
      seeded,
    );
  });
});

describe("durations", () => {
  it.each([
    ["250ms", 250],
    ["1.5s", 1500],
    ["5m", 300_000],
    ["1h 30m", 5_400_000],
  ])("reads %s", (text, ms) => expect(parseDuration(text)).toBe(ms));

  it.each(["90", 90, "", "5M", "1s x", "-1s", "22d"])("refuses %j", (text) => {
    expect(() => parseDuration(text, "timeout")).toThrow("timeout: ");
  });

  it("reads back whole seconds that it prints", () => {
    fc.assert(
      fc.property(fc.nat(86_400), (seconds) => parseDuration(formatDuration(seconds * 1000)) === seconds * 1000),
      seeded,
    );
  });
});

it.each([readSize, readDuration])("any input gives a whole number or a short message: %o", (read) => {
  fc.assert(
    fc.property(nearMisses, (input) => {
      const reading = read(input);
      return "error" in reading
        ? reading.error.length < 400
        : Number.isSafeInteger(reading.value) && reading.value >= 0;
    }),
    seeded,
  );
});
