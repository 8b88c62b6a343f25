import {
  type ConstraintOptions,
  type PlacementHost,
  type PlacementVm,
  place,
  planRebalance,
  type Snapshot,
  type Strategy,
} from "drover/placement";
import fc from "fast-check";
import { expect, it } from "vitest";
import { afterMoves, afterPlacing } from "./fixtures.js";

const RUNS = { numRuns: Number(process.env.DROVER_RUNS ?? 400) };
const RATIOS = { cpus: "cpus", memoryMiB: "memory", diskGiB: "disk" } as const;

const rarely = <T>(value: fc.Arbitrary<T>, oneIn = 6): fc.Arbitrary<T | undefined> =>
  fc.oneof({ arbitrary: fc.constant(undefined), weight: oneIn - 1 }, value);
const sizes = (min: number, max: number) => {
  const size = fc.integer({ min: min * 2, max: max * 2 }).map((halves) => halves / 2);
  return { cpus: size, memoryMiB: size, diskGiB: size };
};
const rack = fc.record({ rack: fc.constantFrom("1", "2", "3") });
const spread = fc.constantFrom("require", "prefer", "none");

function snapshots(placed: boolean): fc.Arbitrary<Snapshot> {
  const host = fc.record({
    ...sizes(6, 24),
    labels: fc.option(rack, { nil: undefined }),
    cordoned: rarely(fc.constant(true)),
  });
  return fc.array(host, { minLength: 1, maxLength: 6, size: "max" }).chain((bare) => {
    const hosts = bare.map((host, index) => ({ ...host, name: `h${index}` }));
    const name = fc.constantFrom(...hosts.map(({ name }) => name));
    const vm = fc.record({
      ...sizes(0, 5),
      host: placed ? name : rarely(name, 3),
      group: rarely(fc.constantFrom("web", "db", "mq"), 2),
      spread: rarely(spread, 10),
      spreadOver: rarely(fc.constant("rack"), 10),
      pin: rarely(name, 15),
      hostLabels: rarely(rack, 12),
      together: rarely(fc.constantFrom("x", "y"), 8),
      excluded: rarely(fc.dictionary(name, fc.constant("lacks the image"), { maxKeys: 2 })),
      movable: rarely(fc.constant(false), 10),
    });
    return fc
      .array(vm, { maxLength: 20, size: "max" })
      .map((vms) => ({ hosts, vms: vms.map((vm, index) => ({ ...vm, name: `v${index}` })) }));
  });
}

const common = {
  spread,
  effort: fc.constantFrom("quick", "thorough"),
  seed: fc.nat(),
  overcommit: rarely(fc.record({ cpus: fc.constantFrom(0.5, 2), memory: fc.constant(1.5) })),
  reserve: rarely(fc.record({ memoryMiB: fc.nat(8), diskGiB: fc.nat(2) })),
};

/** The hard rules that `vm` breaks by being on `host` beside the others, worked out apart from the product. */
function faults({ hosts, vms }: Snapshot, options: ConstraintOptions, vm: PlacementVm, host: PlacementHost): string[] {
  const others = vms.filter((other) => other.name !== vm.name && other.host);
  const found: string[] = [];
  for (const resource of ["cpus", "memoryMiB", "diskGiB"] as const) {
    const capacity =
      Math.max(0, host[resource] - (options.reserve?.[resource] ?? 0)) * (options.overcommit?.[RATIOS[resource]] ?? 1);
    const used = others.reduce((sum, other) => sum + (other.host === host.name ? other[resource] : 0), 0);
    if (vm[resource] > 0 && used + vm[resource] > capacity) found.push(`overfills ${resource}`);
  }
  if (host.cordoned) found.push("is on a cordoned host");
  if (vm.pin && vm.pin !== host.name) found.push("is off its pin");
  if (vm.hostLabels && vm.hostLabels.rack !== host.labels?.rack) found.push("lacks a label");
  if (vm.excluded?.[host.name]) found.push("is on an excluded host");
  const strict = vms.filter(
    (other) => vm.group && other.group === vm.group && (other.spread ?? options.spread) === "require",
  );
  const mates = others
    .filter((other) => other.group === vm.group)
    .map((other) => hosts.find(({ name }) => name === other.host)!);
  if (strict.length > 0 && mates.includes(host)) found.push("shares a host with its group");
  if (
    strict.some((other) => other.spreadOver) &&
    (!host.labels || mates.some((mate) => mate.labels?.rack === host.labels?.rack))
  ) {
    found.push("shares a rack with its group");
  }
  return found;
}

const named = <T extends { name: string }>(list: readonly T[], name: string): T =>
  list.find((item) => item.name === name)!;
const homesOf = ({ vms }: Snapshot, word: string): number =>
  new Set(vms.flatMap((vm) => (vm.together === word && vm.host) || [])).size;

function deepFreeze<T>(value: T): T {
  if (typeof value === "object" && value !== null) Object.values(Object.freeze(value)).forEach(deepFreeze);
  return value;
}

it("places by the rules, leaves out only what fits nowhere, and repeats itself", () => {
  const strategy = fc.constantFrom<Strategy>("least-loaded", "round-robin", "random", "pack", {
    score: (host: PlacementHost) => host.cpus,
  });
  const property = fc.property(snapshots(false), fc.record({ ...common, strategy }), (snapshot, options) => {
    const result = place(deepFreeze(snapshot), options);
    const end = afterPlacing(snapshot, result);
    const answered = [...result.assignments, ...result.unplaced].map(({ name }) => name);
    expect(answered.sort()).toEqual(snapshot.vms.flatMap((vm) => (vm.host ? [] : vm.name)).sort());
    expect(result.why).toHaveLength(result.assignments.length);
    for (const { name, host } of result.assignments) {
      expect(faults(end, options, named(end.vms, name), named(end.hosts, host)), name).toEqual([]);
    }
    for (const { name, reasons } of result.unplaced) {
      const vm = named(end.vms, name);
      expect(Object.keys(reasons)).toEqual(end.hosts.map((host) => host.name));
      expect(Object.values(reasons).join()).not.toMatch(/filter/);
      for (const host of vm.together ? [] : end.hosts)
        expect(faults(end, options, vm, host), `${name} fits ${host.name}`).not.toEqual([]);
    }
    for (const word of ["x", "y"]) expect(homesOf(end, word)).toBeLessThanOrEqual(Math.max(1, homesOf(snapshot, word)));
    expect(place(snapshot, options)).toEqual(result);
  });
  fc.assert(property, RUNS);
});

it("breaks no rule at any step of a rebalance or drain, keeps its limit, and then rests", () => {
  const more = {
    maxMoves: rarely(fc.nat(6), 3),
    balance: rarely(fc.constant(false)),
    drained: rarely(fc.integer({ min: 1, max: 2 }), 3),
  };
  const property = fc.property(snapshots(true), fc.record({ ...common, ...more }), (snapshot, { drained, ...rest }) => {
    const drain = drained === undefined ? undefined : snapshot.hosts.slice(0, drained).map(({ name }) => name);
    const options = { ...rest, drain };
    const result = planRebalance(deepFreeze(snapshot), options);
    let now = snapshot;
    for (const move of result.moves) {
      const vm = named(now.vms, move.name);
      expect([vm.host, vm.movable, move.to === move.from]).toEqual([move.from, undefined, false]);
      expect(faults(now, options, vm, named(now.hosts, move.to)), move.name).toEqual([]);
      if (drain) expect([drain.includes(move.from), drain.includes(move.to)]).toEqual([true, false]);
      now = afterMoves(now, [move]);
    }
    for (const word of ["x", "y"]) expect(homesOf(now, word)).toBeLessThanOrEqual(homesOf(snapshot, word));
    expect(result.stuck.map(({ name }) => name).sort()).toEqual(
      now.vms.flatMap((vm) => (drain?.includes(vm.host!) ? vm.name : [])).sort(),
    );
    expect(
      result.breaches.length > 0 && planRebalance(snapshot, { ...options, maxMoves: 0 }).breaches.length === 0,
    ).toBe(false);
    if (options.maxMoves === undefined) expect(planRebalance(now, options).moves).toEqual([]);
    else expect(result.moves.length).toBeLessThanOrEqual(options.maxMoves);
    expect(planRebalance(snapshot, options)).toEqual(result);
  });
  fc.assert(property, RUNS);
});

it("always takes a host on which the group is thinnest, and the least loaded of those", () => {
  const property = fc.property(snapshots(true), fc.record(sizes(0, 5)), ({ hosts, vms: placed }, size) => {
    const vms = placed.map(({ name, cpus, memoryMiB, diskGiB, host, group }) => ({
      name,
      cpus,
      memoryMiB,
      diskGiB,
      host,
      group,
    }));
    const vm = { ...size, name: "new", group: "web" };
    const snapshot = { hosts, vms: [...vms, vm] };
    const rank = (host: PlacementHost): number => {
      const guests = vms.filter((guest) => guest.host === host.name);
      const share = (resource: "cpus" | "memoryMiB"): number =>
        guests.reduce((sum, guest) => sum + guest[resource], 0) / host[resource];
      return (
        1000 * guests.filter((guest) => guest.group === "web").length + share("cpus") ** 2 + share("memoryMiB") ** 2
      );
    };
    const [chosen] = place(snapshot).assignments;
    const best = Math.min(...hosts.filter((host) => faults(snapshot, {}, vm, host).length === 0).map(rank));
    expect(chosen ? rank(named(hosts, chosen.host)) : Number.POSITIVE_INFINITY).toBeCloseTo(best, 6);
  });
  fc.assert(property, RUNS);
});
