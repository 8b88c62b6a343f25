import { planRebalance, type Snapshot } from "drover/placement";
import { describe, expect, it } from "vitest";
import { skewedCluster } from "../../bench/ganeti/generate.js";
import { afterMoves, countsOf, host, hostsNamed, many, vm } from "./fixtures.js";

const total = ({ cpus, memory }: { cpus: number; memory: number }): number => cpus + memory;

describe("rebalancing", () => {
  it("evens a lopsided cluster without a wasted move", () => {
    const snapshot = { hosts: hostsNamed("abc"), vms: many("w", 12, { host: "a" }) };
    const { moves, after } = planRebalance(snapshot);
    expect([moves.length, countsOf(afterMoves(snapshot, moves))]).toEqual([8, [4, 4, 4]]);
    expect(total(after)).toBeCloseTo(0);
  });

  it.each(["require", "prefer"] as const)(
    "repairs one %s breach among 30 VMs with one move, and then rests",
    (spread) => {
      const vms = many("v", 30).map((vm, index) => ({
        ...vm,
        host: "abcde"[index % 5],
        group: index === 0 || index === 5 ? "db" : undefined,
      }));
      const snapshot = { hosts: hostsNamed("abcde"), vms };
      const { moves, why } = planRebalance(snapshot, { spread });
      expect(moves).toEqual([{ name: "v1", from: "a", to: "b" }]);
      expect(why[0]).toMatch(/group db/);
      expect(planRebalance(afterMoves(snapshot, moves), { spread }).moves).toEqual([]);
    },
  );

  it("spends a tight limit on the repair, and prefers the move that mends two faults", () => {
    const vms = [
      ...many("w", 8, { host: "a" }),
      vm("db1", { host: "b", group: "db" }),
      vm("db2", { host: "b", group: "db", pin: "c" }),
    ];
    const { moves, breaches } = planRebalance({ hosts: hostsNamed("abc"), vms }, { spread: "require", maxMoves: 1 });
    expect([moves, breaches]).toEqual([[{ name: "db2", from: "b", to: "c" }], []]);
  });

  it("relieves an overfull host with the one VM that is enough", () => {
    const vms = [...many("small", 14, { host: "a" }), vm("big", { host: "a", memoryMiB: 6144 })];
    expect(planRebalance({ hosts: hostsNamed("ab"), vms }, { balance: false }).moves).toEqual([
      { name: "big", from: "a", to: "b" },
    ]);
  });

  it("makes way on a full host for a VM that is pinned to it", () => {
    const vms = [vm("db", { host: "a", pin: "b", cpus: 8 }), vm("squatter", { host: "b", cpus: 12 })];
    expect(planRebalance({ hosts: hostsNamed("abc"), vms }, { balance: false }).moves).toEqual([
      { name: "squatter", from: "b", to: "c" },
      { name: "db", from: "a", to: "b" },
    ]);
  });

  it("brings VMs that belong together to the one that cannot move", () => {
    const vms = [
      vm("app", { host: "a", together: "x", movable: false }),
      ...many("side", 2, { host: "b", together: "x" }),
    ];
    const snapshot = { hosts: hostsNamed("ab"), vms };
    expect(countsOf(afterMoves(snapshot, planRebalance(snapshot).moves))).toEqual([3, 0]);
  });

  it("lists the breaches that it cannot repair", () => {
    const vms = many("w", 2, { host: "a", group: "web", cpus: 9 });
    expect(
      planRebalance({ hosts: [host("a")], vms }, { spread: "require" }).breaches.map(
        ({ name, reason }) => name ?? reason,
      ),
    ).toEqual(["CPU is overfull: 18 vCPUs assigned of 16 vCPUs", "w1", "w2"]);
  });

  it("gets further with exchanges than with single moves", () => {
    const snapshot = skewedCluster(20, 200, 1);
    const [quick, thorough] = (["quick", "thorough"] as const).map((effort) =>
      planRebalance(snapshot, { effort, spread: "require" }),
    );
    expect(total(quick!.after)).toBeLessThan(total(quick!.before) / 10);
    expect(total(thorough!.after)).toBeLessThan(total(quick!.after) * 0.6);
  });

  it("evens a cluster that is too large to search whole", () => {
    const snapshot = skewedCluster(150, 1200, 1);
    const { moves, before, after } = planRebalance(snapshot);
    expect(total(after)).toBeLessThan(total(before) / 5);
    expect(planRebalance(afterMoves(snapshot, moves)).moves).toEqual([]);
  });
});

describe("draining", () => {
  it("moves only the drained host's VMs, and evenly", () => {
    const snapshot = {
      hosts: hostsNamed("abcd"),
      vms: [...many("w", 4, { host: "a" }), ...many("x", 10, { host: "b" })],
    };
    expect(countsOf(afterMoves(snapshot, planRebalance(snapshot, { drain: ["a"] }).moves))).toEqual([0, 10, 2, 2]);
  });

  it("finds the one arrangement that empties the host", () => {
    const vms = [3, 3, 2, 2, 2].map((cpus, index) => vm(`v${index}`, { cpus, host: "a" }));
    const { moves, stuck } = planRebalance(
      { hosts: [host("a"), ...hostsNamed("bc", { cpus: 6 })], vms },
      { drain: ["a"] },
    );
    expect([moves.length, stuck]).toEqual([5, []]);
  });

  it("says why each VM that stays does so", () => {
    const snapshot: Snapshot = {
      hosts: hostsNamed("ab"),
      vms: [
        vm("gpu", { host: "a", movable: false }),
        vm("pinned", { host: "a", pin: "a" }),
        vm("db1", { host: "a", group: "db" }),
        vm("db2", { host: "b", group: "db" }),
        ...many("w", 2, { host: "a" }),
      ],
    };
    const { stuck } = planRebalance(snapshot, { drain: ["a"], spread: "require", maxMoves: 1 });
    expect(Object.fromEntries(stuck.map(({ name, reasons }) => [name, reasons.b]))).toEqual({
      gpu: "the VM cannot be moved",
      pinned: "the VM is pinned to a",
      db1: "already has a member of group db, which must be spread",
      w2: "could take it, but maxMoves is reached",
    });
  });

  it("lets a VM that is spread over racks move within its own", () => {
    const hosts = [...hostsNamed("ab", { labels: { rack: "1" } }), ...hostsNamed("cd", { labels: { rack: "2" } })];
    const vms = ["a", "c"].map((on) => vm(`db-${on}`, { host: on, group: "db", spreadOver: "rack" }));
    expect(planRebalance({ hosts, vms }, { drain: ["a"], spread: "require" }).moves).toEqual([
      { name: "db-a", from: "a", to: "b" },
    ]);
  });
});
