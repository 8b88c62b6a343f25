import fc from "fast-check";
import { describe, expect, it } from "vitest";
import * as z from "zod/mini";
import { check, fields } from "../../src/base/schema.js";
import { type BudgetPolicy, resolveBudget } from "../../src/rollout/budget.js";
import { rolloutJsonShape, rolloutPolicyShape } from "../../src/rollout/policy-schema.js";

const budget = (size: number, policy: BudgetPolicy, surge?: number | string) =>
  resolveBudget(policy, { size, changing: size, surge });

describe("batches", () => {
  it.each<[number, BudgetPolicy["serial"], number[]]>([
    [10, 3, [3, 3, 3, 1]],
    [10, "30%", [3, 3, 3, 1]],
    [10, "25%", [2, 2, 2, 2, 2]],
    [7, "50%", [3, 3, 1]],
    [3, "10%", [1, 1, 1]],
    [3, "25%", [1, 1, 1]],
    [5, 10, [5]],
    [5, "150%", [5]],
    [10, [1, "25%", "100%"], [1, 2, 7]],
    [20, [1, "25%", "100%"], [1, 5, 14]],
    [20, [1, 5, "20%"], [1, 5, 4, 4, 4, 2]],
    [20, ["10%", "20%", "100%"], [2, 4, 14]],
    [10, [1, 2], [1, 2, 2, 2, 2, 1]],
    [100, "29%", [29, 29, 29, 13]],
    [100, "57%", [57, 43]],
    [50, "58%", [29, 21]],
    [16, ["12.5%", "100%"], [2, 14]],
  ])("splits %i by %j", (size, serial, batches) => {
    expect(budget(size, { serial })).toMatchObject({ batches, floor: 0 });
  });

  it("takes a percentage of the whole group, not of what is left to change", () => {
    expect(resolveBudget({ serial: "50%" }, { size: 10, changing: 6 })).toMatchObject({ batches: [5, 1] });
  });

  it("goes one at a time without a budget", () => {
    expect(budget(3, {})).toEqual({ floor: 0, batches: [1, 1, 1], window: 1, surge: 0 });
  });
});

describe("the floor", () => {
  it.each<[number, BudgetPolicy, number, number]>([
    [3, { maxUnavailable: "40%" }, 2, 1],
    [5, { minAvailable: "50%" }, 3, 2],
    [7, { minAvailable: "50%" }, 4, 3],
    [7, { maxUnavailable: "50%" }, 4, 3],
    [5, { minAvailable: 3 }, 3, 2],
    [5, { maxUnavailable: 1 }, 4, 1],
    [3, { maxUnavailable: 5 }, 0, 3],
    [100, { minAvailable: "7%" }, 7, 93],
    [10, { minAvailable: 5, maxUnavailable: 2 }, 8, 2],
    [10, { minAvailable: 5, serial: 2 }, 5, 2],
  ])("of %i with %j is %i, with %i down at once", (size, policy, floor, window) => {
    expect(budget(size, policy)).toMatchObject({ floor, window });
  });

  it.each([
    [10, 3, 8],
    [4, 1, 3],
    [3, 1, 3],
  ])("of %i at 25%% each way has %i spares and keeps %i", (size, surge, floor) => {
    expect(budget(size, { maxUnavailable: "25%" }, "25%")).toMatchObject({ surge, floor });
  });

  it("is the least whole number that meets the percentage", () => {
    fc.assert(
      fc.property(fc.integer({ min: 1, max: 20_000 }), fc.integer({ min: 0, max: 1000 }), (size, tenths) => {
        const answer = resolveBudget({ minAvailable: `${tenths / 10}%` }, { size, changing: 0 });
        if ("refusal" in answer) return false;
        return answer.floor * 1000 >= tenths * size && (answer.floor - 1) * 1000 < tenths * size;
      }),
    );
  });
});

describe("a budget that permits no progress", () => {
  it.each<[number, BudgetPolicy, RegExp]>([
    [1, { minAvailable: "50%" }, /1 of 1 member .*lower minAvailable to 0, or set surge to 1, or add members/],
    [10, { minAvailable: "95%" }, /10 of 10 members .*lower minAvailable to 9/],
    [5, { maxUnavailable: "10%" }, /raise maxUnavailable to 1, or set surge to 1, or add members/],
    [5, { maxUnavailable: 0 }, /raise maxUnavailable to 1, or set surge to 1\.$/],
    [2, { minAvailable: 3 }, /set surge to 2/],
  ])("is refused for %i with %j, with the ways out", (size, policy, ways) => {
    expect(budget(size, policy)).toEqual({ refusal: expect.stringMatching(ways) });
  });

  it("is saved by the surge that the refusal offers", () => {
    expect(budget(1, { minAvailable: "50%" }, 1)).toEqual({ floor: 1, batches: [1], window: 1, surge: 1 });
    expect(budget(2, { minAvailable: 3 }, 2)).toMatchObject({ floor: 3, window: 1, surge: 2 });
  });

  it("does not stand in the way of changes without downtime, which need no spares", () => {
    const answer = resolveBudget({ minAvailable: "100%" }, { size: 2, changing: 2, disruptive: 0, surge: 1 });
    expect(answer).toMatchObject({ floor: 2, surge: 0 });
  });
});

describe("the policy's schema", () => {
  const problems = (policy: unknown) => check(fields(rolloutPolicyShape), policy).problems;

  it.each([0, -1, "0%", 1.5, [], "3", null])("refuses serial %j", (serial) => {
    expect(problems({ serial })).toEqual([{ path: "serial", message: expect.stringMatching(/percentage|empty/) }]);
  });

  it("gives every fault its path", () => {
    const health = { http: { prot: 80, path: "up" } };
    const found = problems({ serial: [2, 0], minAvailable: "101%", healthInterval: "0s", health, before: "x" });
    expect(found.map(({ path }) => path).sort()).toEqual([
      "before",
      "health.http.path",
      "health.http.prot",
      "healthInterval",
      "minAvailable",
      "serial[1]",
    ]);
  });

  it("wants one kind of probe", () => {
    expect(problems({ health: {} })).toEqual([{ path: "health", message: 'Give one of "http" and "tcp".' }]);
    expect(problems({ health: true })[0]?.message).toMatch(/a function, or an http or tcp probe/);
  });

  it("converts to JSON Schema", () => {
    expect(z.toJSONSchema(fields(rolloutJsonShape)).properties).toHaveProperty("health.properties.http");
  });
});
