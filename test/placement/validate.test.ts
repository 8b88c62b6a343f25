import { place, planRebalance } from "drover/placement";
import { expect, it } from "vitest";
import { ValidationError } from "../../src/base/errors.js";
import { host, vm } from "./fixtures.js";

function problemsOf(call: () => unknown): Record<string, string> {
  try {
    call();
  } catch (error) {
    if (error instanceof ValidationError)
      return Object.fromEntries(error.problems.map(({ path, message }) => [path, message]));
    throw error;
  }
  return {};
}

it.each([place, planRebalance])("reports every fault of a snapshot at once, with its path", (plan) => {
  const hosts = [host("hv1", { cpus: -1 }), host("hv1", { memoryMiB: Number.POSITIVE_INFINITY }), null];
  const vms = [
    vm("a", { cpus: Number.NaN, host: "hv11" }),
    { name: "a", cpus: "2", memoryMiB: 1, pin: "elsewhere", spread: "hard" },
  ];
  expect(problemsOf(() => plan({ hosts, vms } as never))).toEqual({
    "hosts[0].cpus": "Expected at least 0, not -1.",
    "hosts[1].name": 'Duplicate name "hv1". Give each its own.',
    "hosts[1].memoryMiB": "Expected a finite number.",
    "hosts[2]": "Expected an object.",
    "vms[0].cpus": "Expected a finite number.",
    "vms[0].host": 'Unknown host "hv11". Did you mean "hv1"?',
    "vms[1].name": 'Duplicate name "a". Give each its own.',
    "vms[1].cpus": "Expected a finite number.",
    "vms[1].diskGiB": "This is required. Give a number.",
    "vms[1].pin": 'Unknown host "elsewhere". Choose from: hv1.',
    "vms[1].spread": 'Expected "require" or "prefer" or "none".',
  });
});

it("refuses what is not a snapshot", () => {
  expect(problemsOf(() => place(undefined as never))).toHaveProperty("snapshot");
  expect(Object.keys(problemsOf(() => place({} as never, null as never)))).toEqual(["hosts", "vms", "options"]);
});

it("refuses options that are misspelt or out of range", () => {
  const snapshot = { hosts: [host("a")], vms: [] };
  expect(problemsOf(() => place(snapshot, { strategy: "packed", sead: 1, overcommit: { cpus: 0 } } as never))).toEqual({
    "options.strategy": 'Expected "least-loaded" or "round-robin" or "random" or "pack".',
    "options.sead": 'Unknown field. Did you mean "seed"?',
    "options.overcommit.cpus": "Expected more than 0.",
  });
  expect(Object.keys(problemsOf(() => planRebalance(snapshot, { maxMoves: -1, drain: ["b"] })))).toEqual([
    "options.drain[0]",
    "options.maxMoves",
  ]);
});

it("accepts a cluster with nothing in it", () => {
  expect(place({ hosts: [], vms: [vm("a")] }, { strategy: "pack" }).unplaced).toEqual([{ name: "a", reasons: {} }]);
  expect(planRebalance({ hosts: [], vms: [] }, { effort: "thorough" }).moves).toEqual([]);
});
