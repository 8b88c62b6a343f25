import { type PlaceOptions, place, type Snapshot } from "drover/placement";
import { describe, expect, it } from "vitest";
import { openLedger } from "../../src/placement/ledger.js";
import { afterPlacing, countsOf, host, hostsNamed, hostsOf, many, vm } from "./fixtures.js";

const STRATEGIES = ["least-loaded", "round-robin", "random", "pack"] as const;
const counts = (snapshot: Snapshot, options?: PlaceOptions): number[] =>
  countsOf(afterPlacing(snapshot, place(snapshot, options)));

describe("strategies", () => {
  it("puts nine equal VMs on three equal hosts as 3/3/3, also when they have no size", () => {
    expect(counts({ hosts: hostsNamed("abc"), vms: many("w", 9) })).toEqual([3, 3, 3]);
    expect(counts({ hosts: hostsNamed("abc"), vms: many("w", 9, { cpus: 0, memoryMiB: 0, diskGiB: 0 }) })).toEqual([
      3, 3, 3,
    ]);
  });

  it("loads hosts in proportion to their size, counting the guests that are there", () => {
    const hosts = [host("a"), host("b", { cpus: 32, memoryMiB: 32_768 })];
    expect(counts({ hosts, vms: [...many("old", 4, { host: "a" }), ...many("w", 8)] })).toEqual([4, 8]);
  });

  it("carries round-robin on from the last call, past hosts that cannot take the VM", () => {
    const hosts = [host("a"), host("b"), host("c", { cordoned: true }), host("d")];
    const first = place({ hosts, vms: many("w", 2) }, { strategy: "round-robin" });
    const second = place({ hosts, vms: many("x", 2) }, { strategy: "round-robin", after: first.after });
    expect([hostsOf(first), hostsOf(second), second.after]).toEqual(["ab", "da", "a"]);
    expect(hostsOf(place({ hosts, vms: many("w", 1) }, { strategy: "round-robin", after: "gone" }))).toBe("a");
  });

  it("draws the same hosts from the same seed, and evenly", () => {
    const snapshot = { hosts: hostsNamed("abc"), vms: many("w", 900, { cpus: 0, memoryMiB: 0, diskGiB: 0 }) };
    const draw = (seed: number): string => hostsOf(place(snapshot, { strategy: "random", seed }));
    expect(draw(1)).toBe(draw(1));
    expect(draw(1)).not.toBe(draw(2));
    for (const count of counts(snapshot, { strategy: "random" })) expect(Math.abs(count - 300)).toBeLessThan(60);
  });

  it("packs onto a host in use before it opens another", () => {
    expect(
      counts({ hosts: hostsNamed("abc"), vms: [vm("old", { host: "c" }), ...many("w", 17)] }, { strategy: "pack" }),
    ).toEqual([2, 0, 16]);
  });

  it("finds a perfect packing that first-fit decreasing misses", () => {
    const sizes = [
      51,
      51,
      51,
      51,
      51,
      51,
      27,
      27,
      27,
      27,
      27,
      27,
      26,
      26,
      26,
      26,
      26,
      26,
      ...Array<number>(12).fill(22),
    ];
    const snapshot = {
      hosts: hostsNamed("abcdefghijkl", { cpus: 100 }),
      vms: sizes.map((cpus, index) => vm(`v${index}`, { cpus })),
    };
    expect(counts(snapshot, { strategy: "pack", effort: "thorough" }).filter(Boolean)).toHaveLength(9);
  });

  it("does not trade the preferred spread for a tighter packing", () => {
    const snapshot = { hosts: hostsNamed("abc"), vms: many("w", 4, { group: "web" }) };
    expect(counts(snapshot, { strategy: "pack", effort: "thorough" }).sort()).toEqual([1, 1, 2]);
    expect(counts(snapshot, { strategy: "pack", spread: "none" })).toEqual([4, 0, 0]);
  });

  it.each(STRATEGIES)("%s rearranges the new VMs rather than strand one", (strategy) => {
    const vms = [3, 3, 2, 2, 2].map((cpus, index) => vm(`v${index}`, { cpus }));
    expect(place({ hosts: hostsNamed("ab", { cpus: 6 }), vms }, { strategy }).unplaced).toEqual([]);
  });

  it("lets a score of one's own choose, and shows it what this call has placed", () => {
    const result = place(
      { hosts: hostsNamed("ab", { cpus: 2 }), vms: many("w", 3) },
      { strategy: (host) => host.used.cpus },
    );
    expect(hostsOf(result)).toBe("aab");
  });

  it("reports what a filter of one's own said", () => {
    const filter = ({ name }: { name: string }) => (name === "a" ? "is on battery" : false);
    const hosts = [host("a"), host("b"), host("c", { cordoned: true })];
    expect(place({ hosts, vms: [vm("w")] }, { strategy: { filter } }).unplaced).toEqual([
      { name: "w", reasons: { a: "is on battery", b: "is refused by the strategy's filter", c: "is cordoned" } },
    ]);
  });

  it("refuses a score that is not a number and a filter that is asynchronous", () => {
    const snapshot = { hosts: [host("a")], vms: [vm("w")] };
    expect(() => place(snapshot, { strategy: () => Number.NaN })).toThrow(/score gave no usable answer for w on a/);
    expect(() => place(snapshot, { strategy: { filter: (async () => false) as never } })).toThrow(/not a promise/);
  });
});

describe("constraints", () => {
  it("gives each host's reason for a VM that fits nowhere", () => {
    const labels = { ssd: "yes" };
    const hosts = [
      host("full", { labels }),
      host("shut", { labels, cordoned: true }),
      host("bare"),
      host("new", { labels }),
      host("twin", { labels }),
    ];
    const wanted = vm("db", {
      memoryMiB: 4096,
      group: "db",
      hostLabels: labels,
      excluded: { new: "lacks the image debian" },
    });
    const vms = [vm("stranger", { host: "full", memoryMiB: 14_336 }), vm("db0", { host: "twin", group: "db" }), wanted];
    expect(place({ hosts, vms }, { spread: "require" }).unplaced[0]?.reasons).toEqual({
      full: "not enough memory: needs 4GiB, has 2GiB of 16GiB free",
      shut: "is cordoned",
      bare: "lacks the label ssd=yes",
      new: "lacks the image debian",
      twin: "already has a member of group db, which must be spread",
    });
  });

  it("takes the reserve off before it overcommits", () => {
    const snapshot = { hosts: [host("a", { cpus: 4 })], vms: many("w", 10) };
    expect(counts(snapshot)).toEqual([4]);
    expect(counts(snapshot, { overcommit: { cpus: 2 }, reserve: { cpus: 1 } })).toEqual([6]);
  });

  it("fits fractions exactly, and a VM that takes none of what a host is over on", () => {
    expect(counts({ hosts: [host("a", { cpus: 0.3 })], vms: many("w", 4, { cpus: 0.1 }) })).toEqual([3]);
    const vms = [vm("hog", { host: "a", diskGiB: 200 }), vm("none", { diskGiB: 0 }), vm("some")];
    expect(place({ hosts: [host("a")], vms }).assignments).toEqual([{ name: "none", host: "a" }]);
  });

  it.each(STRATEGIES)("%s keeps room for a pinned VM that is listed last", (strategy) => {
    const result = place(
      { hosts: hostsNamed("ab", { cpus: 2 }), vms: [...many("w", 2), vm("db", { cpus: 2, pin: "a" })] },
      { strategy },
    );
    expect(hostsOf(result)).toBe("bba");
    expect(result.why[2]).toBe("pinned to a");
  });

  it.each(STRATEGIES)("%s spreads over racks, and then over the hosts of a rack", (strategy) => {
    const hosts = [...hostsNamed("abcd", { labels: { rack: "1" } }), ...hostsNamed("ef", { labels: { rack: "2" } })];
    const web = (count: number): Snapshot => ({ hosts, vms: many("w", count, { group: "web", spreadOver: "rack" }) });
    expect(counts(web(4), { strategy }).slice(4)).toEqual([1, 1]);
    expect(place(web(3), { strategy, spread: "require" }).unplaced[0]?.reasons).toHaveProperty(
      "b",
      expect.stringMatching(/group web/),
    );
  });

  it("spreads a group that is larger than the cluster evenly, whatever the load", () => {
    const vms = [vm("hog", { host: "a", cpus: 500 }), ...many("w", 120, { group: "web", memoryMiB: 1 })];
    expect(counts({ hosts: hostsNamed("abc", { cpus: 1000 }), vms })).toEqual([41, 40, 40]);
  });

  it("holds a whole group to its strictest member", () => {
    const vms = [vm("old", { host: "a", group: "g", spread: "require" }), vm("new", { group: "g", spread: "none" })];
    expect(place({ hosts: [host("a")], vms }).assignments).toEqual([]);
  });

  it("keeps VMs together, or places none of them", () => {
    const pair = many("p", 2, { together: "pair", cpus: 3 });
    expect(hostsOf(place({ hosts: [host("a", { cpus: 4 }), host("b")], vms: pair }))).toBe("bb");
    expect(place({ hosts: hostsNamed("ab", { cpus: 4 }), vms: pair }).unplaced).toHaveLength(2);
    const joining = place({
      hosts: hostsNamed("ab"),
      vms: [vm("app", { together: "x", host: "b" }), vm("cache", { together: "x" })],
    });
    expect([hostsOf(joining), joining.why]).toEqual(["b", ["kept together with app"]]);
  });

  it("says when a preferred spread could not be had", () => {
    expect(place({ hosts: [host("a")], vms: many("w", 2, { group: "web" }) }).why[0]).toMatch(
      /shares its host with others of group web/,
    );
  });

  it("treats names that objects inherit like any other", () => {
    const hosts = [host("__proto__"), host("constructor")];
    const { assignments, unplaced } = place({
      hosts,
      vms: [vm("a", { excluded: { x: "no" } }), vm("b", { cpus: 99 })],
    });
    expect(assignments).toHaveLength(1);
    expect(Object.keys(unplaced[0]!.reasons)).toEqual(["__proto__", "constructor"]);
  });
});

describe("the ledger", () => {
  const snapshot = { hosts: [host("a", { cordoned: true }), host("b")], vms: many("w", 2, { host: "a", cpus: 6 }) };

  it("judges only growth on the VM's own host, and the whole VM on another", () => {
    const ledger = openLedger(snapshot);
    expect(ledger.whyNot("w1", "a", { cpus: 10 })).toBeUndefined();
    expect(ledger.whyNot("w1", "a", { cpus: 11 })).toBe(
      "not enough CPU: needs 5 vCPUs more, has 4 vCPUs of 16 vCPUs free",
    );
    expect(ledger.whyNot("w1", "b", { cpus: 17 })).toMatch(/needs 17 vCPUs/);
  });

  it("counts what was recorded", () => {
    const ledger = openLedger(snapshot);
    ledger.record("w1", "b", { cpus: 12 });
    expect(ledger.whyNot("w2", "b")).toMatch(/not enough CPU/);
    expect(ledger.whyNot("w2", "a", { cpus: 16 })).toBeUndefined();
  });
});
