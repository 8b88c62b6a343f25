import { checkResilience, place, planMaintenance, planRebalance, type Snapshot } from "drover/placement";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { afterMoves, afterPlacing, host, hostsNamed, many, vm } from "./fixtures.js";

const spread = "require";
const sized = (name: string, on: string | undefined, memoryMiB: number) => vm(name, { host: on, memoryMiB });

/** Whether `name` may join `to`, among the VMs that have a host. It uses nothing of the product. */
function mayJoin({ hosts, vms }: Snapshot, name: string, to: string): boolean {
  const [it, target] = [vms.find((one) => one.name === name)!, hosts.find((one) => one.name === to)!];
  const others = vms.filter((other) => other !== it && other.host);
  const rackOf = (on) => hosts.find((one) => one.name === on)!.labels?.rack;
  const overRacks = vms.some((other) => other.group === it.group && other.spreadOver);
  const fits = (resource) =>
    others.reduce((sum, other) => sum + (other.host === to ? other[resource] : 0), it[resource]) <= target[resource];
  const clashes = (other) =>
    it.group && other.group === it.group && (overRacks ? rackOf(other.host) === rackOf(to) : other.host === to);
  return (
    !target.cordoned &&
    fits("cpus") &&
    fits("memoryMiB") &&
    (it.pin ?? to) === to &&
    !it.excluded?.[to] &&
    (it.hostLabels?.rack ?? rackOf(to)) === rackOf(to) &&
    !others.some(clashes)
  );
}

const without = (snapshot: Snapshot, down: string[]): Snapshot => ({
  hosts: snapshot.hosts,
  vms: snapshot.vms.map((it) => (down.includes(it.host!) ? { ...it, host: undefined } : it)),
});

const victimsOf = ({ vms }: Snapshot, down: string[]): string[] =>
  vms
    .filter((it) => down.includes(it.host!) && it.movable !== false && !down.includes(it.pin!))
    .map(({ name }) => name);

function survives(snapshot: Snapshot, down: string[]): boolean {
  const fit = (state: Snapshot, [name, ...rest]: string[]): boolean =>
    name === undefined ||
    state.hosts.some(
      ({ name: to }) => !down.includes(to) && mayJoin(state, name, to) && fit(afterMoves(state, [{ name, to }]), rest),
    );
  return fit(without(snapshot, down), victimsOf(snapshot, down));
}

const rarely = <T>(value: fc.Arbitrary<T>) => fc.oneof({ weight: 14, arbitrary: fc.constant(undefined) }, value);

/** Small and tight, with every rule kept. */
const clusters: fc.Arbitrary<Snapshot> = fc
  .record({
    hosts: fc.array(
      fc.record({
        cpus: fc.integer({ min: 6, max: 14 }),
        memoryMiB: fc.integer({ min: 10, max: 20 }),
        rack: fc.constantFrom("r1", "r2", "r3"),
        cordoned: rarely(fc.constant(true)),
      }),
      { minLength: 3, maxLength: 5 },
    ),
    vms: fc.array(
      fc.record({
        cpus: fc.integer({ min: 1, max: 3 }),
        memoryMiB: fc.integer({ min: 1, max: 6 }),
        on: fc.nat(),
        group: fc.constantFrom(undefined, undefined, undefined, undefined, "web", "db"),
        rule: rarely(fc.constantFrom("pin", "stuck", "label", "excluded")),
      }),
      { minLength: 7, maxLength: 15 },
    ),
  })
  .map((drawn) => {
    const hosts = drawn.hosts.map(({ rack, cordoned, ...size }, n) => host(`h${n}`, { ...size, labels: { rack } }));
    let snapshot: Snapshot = { hosts, vms: [] };
    for (const [n, { on, rule, group, ...size }] of drawn.vms.entries()) {
      const { name: to, labels } = hosts[on % hosts.length]!;
      const rules = {
        pin: { pin: to },
        stuck: { movable: false },
        label: { hostLabels: labels },
        excluded: { excluded: { [hosts[(on + 1) % hosts.length]!.name]: "no image" } },
      };
      const spreadOver = group === "db" ? "rack" : undefined;
      const next = {
        hosts,
        vms: [...snapshot.vms, vm(`v${n}`, { ...size, group, spreadOver, ...(rule && rules[rule]) })],
      };
      if (mayJoin(next, `v${n}`, to)) snapshot = afterMoves(next, [{ name: `v${n}`, to }]);
    }
    return { ...snapshot, hosts: hosts.map((it, n) => ({ ...it, cordoned: drawn.hosts[n]!.cordoned })) };
  });

const survived = (snapshot: Snapshot) =>
  snapshot.hosts.map(({ name }) => name).filter((it) => survives(snapshot, [it]));

describe("checkResilience", () => {
  it("agrees with brute force on small tight clusters, and its proofs hold", () => {
    const seen = { safe: 0, unsafe: 0, undecided: 0 };
    const tolerances = fc.constantFrom({ hosts: 1 }, { hosts: 2 }, { label: "rack" });
    fc.assert(
      fc.property(clusters, tolerances, (snapshot, tolerate) => {
        for (const { hosts, verdict, assignments } of checkResilience(snapshot, { spread, tolerate }).scenarios) {
          seen[verdict]++;
          expect(verdict).toBe(survives(snapshot, hosts) ? "safe" : "unsafe");
          if (verdict !== "safe") continue;
          expect(assignments.map(({ name }) => name).sort()).toEqual(victimsOf(snapshot, hosts).sort());
          assignments.reduce(
            (state, { name, host: to }) => {
              expect(!hosts.includes(to) && mayJoin(state, name, to)).toBe(true);
              return afterMoves(state, [{ name, to }]);
            },
            without(snapshot, hosts),
          );
        }
      }),
      { seed: 1, numRuns: 500 },
    );
    expect(Math.min(seen.safe, seen.unsafe)).toBeGreaterThan(300);
  });

  it("finds an exact fit that a greedy order misses, and proves it when there is none", () => {
    const cluster = (sizes: number[]): Snapshot => ({
      hosts: [host("a", { memoryMiB: 20 }), host("b", { memoryMiB: 10 }), host("c", { memoryMiB: 10 })],
      vms: sizes.map((size, n) => sized(`v${n}`, "a", size)),
    });
    expect(checkResilience(cluster([5, 4, 3, 3, 3, 2])).verdict).toBe("safe");
    expect(checkResilience(cluster([7, 7, 6]))).toMatchObject({
      verdict: "unsafe",
      reason: "without a, there is room in total, but no arrangement of the 3 VMs fits the other hosts",
    });
  });

  it("lists VMs that cannot come back, and holds them only against a floor", () => {
    const snapshot = {
      hosts: hostsNamed("abc"),
      vms: [
        vm("db1", { host: "a", group: "db", failover: false }),
        vm("db2", { host: "a", group: "db", pin: "a" }),
        vm("db3", { host: "b", group: "db" }),
        vm("db4", { host: "c", group: "db", stopped: true }),
      ],
    };
    expect(checkResilience(snapshot)).toMatchObject({ verdict: "safe", scenarios: [{ lost: ["db1", "db2"] }, {}, {}] });
    expect(checkResilience(snapshot, { floors: { db: 2 } }).reason).toBe(
      "without a, group db would have 1 running, and its floor is 2",
    );
  });

  it("moves VMs that are kept together as one", () => {
    const pair = [1, 2].map((n) => vm(`v${n}`, { host: "a", memoryMiB: 6, together: "x" }));
    const hosts = [host("a"), ...hostsNamed("bc", { memoryMiB: 10 })];
    expect(checkResilience({ hosts, vms: pair }).reason).toContain("no other host can take v1");
  });

  it("does not call safe what it has not tried", () => {
    const hosts = Array.from({ length: 52 }, (_, n) => host(`h${n}`));
    expect(checkResilience({ hosts, vms: [] }, { tolerate: { hosts: 3 } }).verdict).toBe("undecided");
  });

  it("refuses a label that no host has", () => {
    const hosts = hostsNamed("ab", { labels: { rack: "1" } });
    expect(() => checkResilience({ hosts, vms: [] }, { tolerate: { label: "rak" } })).toThrow('Did you mean "rack"?');
  });
});

describe("tolerate", () => {
  const tolerate = { hosts: 1 };

  it("leaves a VM unplaced that would use up the spare room, and says why", () => {
    const snapshot = { hosts: hostsNamed("abc", { memoryMiB: 4096 }), vms: many("v", 9) };
    const { assignments, unplaced, resilience } = place(snapshot, { tolerate, strategy: "pack" });
    expect([assignments.length, unplaced.length, resilience?.verdict]).toEqual([8, 1, "safe"]);
    expect(unplaced[0]!.reasons.c).toMatch(/^would break tolerate: without /);
  });

  it("keeps a rebalance from evening the load at the price of the spare host", () => {
    const vms = [sized("big", "a", 3000), ...[..."bbbccc"].map((on, n) => sized(`v${n}`, on, 1000))];
    const snapshot = { hosts: hostsNamed("abcd", { memoryMiB: 4096 }), vms };
    expect(survives(afterMoves(snapshot, planRebalance(snapshot).moves), ["a"])).toBe(false);
    expect(survived(afterMoves(snapshot, planRebalance(snapshot, { tolerate }).moves))).toHaveLength(4);
  });

  it("lets a drain through, and reports what is left", () => {
    const snapshot = { hosts: hostsNamed("ab"), vms: [vm("v", { host: "a" })] };
    const { moves, resilience } = planRebalance(snapshot, { tolerate, drain: ["a"] });
    expect([moves.length, resilience?.verdict]).toEqual([1, "unsafe"]);
  });

  it("makes no loss fatal that was not, with any placement or move", () => {
    fc.assert(
      fc.property(clusters, fc.constantFrom("quick", "thorough"), (snapshot, effort) => {
        const before = expect.arrayContaining(survived(snapshot));
        const grown = { ...snapshot, vms: [...snapshot.vms, ...many("new", 3, { memoryMiB: 4 })] };
        expect(survived(afterPlacing(grown, place(grown, { spread, tolerate })))).toEqual(before);
        const { moves } = planRebalance(snapshot, { spread, tolerate, effort });
        for (const made of moves.keys())
          expect(survived(afterMoves(snapshot, moves.slice(0, made + 1)))).toEqual(before);
      }),
      { seed: 1, numRuns: 200 },
    );
  });
});

describe("planMaintenance", () => {
  it("empties each host in one wave, or leaves it with a reason, and keeps every rule on the way", () => {
    fc.assert(
      fc.property(clusters, fc.constantFrom("auto" as const, 1, 2), (snapshot, atOnce) => {
        const { waves, left } = planMaintenance(snapshot, { spread, atOnce });
        let state = snapshot;
        for (const { hosts, moves } of waves) {
          expect(hosts.length).toBeLessThanOrEqual(atOnce === "auto" ? 5 : atOnce);
          for (const move of moves) {
            expect(state.vms.find(({ name }) => name === move.name)!.host).toBe(move.from);
            expect(mayJoin(state, move.name, move.to)).toBe(true);
            state = afterMoves(state, [move]);
          }
          expect(state.vms.filter((it) => hosts.includes(it.host!))).toEqual([]);
        }
        const named = [...waves.flatMap(({ hosts }) => hosts), ...left.map((it) => it.host)];
        expect(named.sort()).toEqual(snapshot.hosts.map(({ name }) => name));
        for (const { host: name } of left) {
          const isHeld = state.vms.some((it) => it.host === name && (it.pin || it.movable === false));
          expect(isHeld || !survives(state, [name])).toBe(true);
        }
      }),
      { seed: 1, numRuns: 200 },
    );
  });

  const halfFull = {
    hosts: hostsNamed("abcd", { memoryMiB: 4096 }),
    vms: [..."aabbccdd"].map((on, n) => vm(`v${n}`, { host: on })),
  };

  it("takes half of a half-full cluster at once", () => {
    expect(planMaintenance(halfFull).waves.map(({ hosts }) => hosts.length)).toEqual([2, 2]);
  });

  it("moves VMs to hosts that are patched, so that most move once", () => {
    const { waves } = planMaintenance(halfFull, { atOnce: 1 });
    expect(waves.flatMap(({ hosts }) => hosts)).toEqual([..."abcd"]);
    expect(waves.flatMap(({ moves }) => moves)).toHaveLength(10);
  });

  it("never stops more of a group in one wave than its floor allows", () => {
    const vms = [..."abc"].map((on) => vm(`db-${on}`, { host: on, group: "db", movable: false }));
    const [snapshot, stop] = [{ hosts: hostsNamed("abc"), vms }, vms.map(({ name }) => name)];
    expect(planMaintenance(snapshot, { stop, floors: { db: 2 } }).waves).toHaveLength(3);
    expect(planMaintenance(snapshot, { hosts: ["a"] }).left).toEqual([{ host: "a", reason: "db-a cannot be moved" }]);
  });
});
