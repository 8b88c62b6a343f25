import { formatFleet } from "drover/yaml";
import fc from "fast-check";
import { expect, it } from "vitest";
import { small } from "../../support/cluster.js";
import { load } from "./reading.js";

it("writes short things on one line", () => {
  expect(
    formatFleet({ name: "shop", defaults: { cpus: 2 }, vms: [{ name: "db", adopt: { id: "7" }, ...small }] }),
  ).toBe(
    `name: shop
defaults:
  cpus: 2
vms:
  - name: db
    adopt: { id: "7" }
    image: debian
    cpus: 1
    memory: 1GiB
    networks: [ { network: br0, pool: lan } ]
`,
  );
});

it("writes any text so that it loads as it was", async () => {
  const awkward = [
    "yes",
    "22.10",
    "null",
    "- a",
    "a: b",
    "#x",
    "“x”",
    "```",
    "a:\u00a0b",
    "\x1b[2J",
    " a\n b\r\n",
    "本番",
  ];
  const texts = [...awkward, ...fc.sample(fc.string({ unit: "grapheme", minLength: 1 }), { seed: 1, numRuns: 100 })];
  const vms = texts.map((text, n) => ({ name: `v${n}`, description: text, tags: [text], image: text }));
  const text = formatFleet({ name: "shop", vms });
  expect(text).not.toContain("\x1b");
  expect(await load(text)).toEqual({ name: "shop", vms });
});

it("writes a fleet with no VMs so that it loads, and refuses a function", async () => {
  expect(await load(formatFleet({ name: "shop" }))).toEqual({ name: "shop", vms: [] });
  expect(() => formatFleet({ name: "shop", rollout: { before() {} } })).toThrow("rollout.before: A function cannot");
});
