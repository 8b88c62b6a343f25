import fc from "fast-check";
import { afterEach, describe, expect, it, vi } from "vitest";
import * as writes from "../../src/cluster/execute/writes.js";
import * as ownership from "../../src/drivers/ownership.js";
import { Lease } from "../../src/identity/locks/lease.js";
import * as removals from "../../src/plan/fleet/removals.js";
import * as want from "../../src/plan/fleet/want.js";
import * as permission from "../../src/plan/permission.js";
import * as standing from "../../src/plan/state/presence.js";
import * as gate from "../../src/rollout/gate.js";
import { Scheduler } from "../../src/rollout/scheduler.js";
import * as turn from "../../src/rollout/turn.js";
import type { Fault, GroupTraits, History, Round } from "./history.js";
import { search } from "./search.js";
import { simulate } from "./simulate.js";

type Method = (...args: unknown[]) => unknown;
const stub = (target: object, name: string, fake: Method) =>
  vi.spyOn(target as Record<string, Method>, name).mockImplementation(fake);

const real = {
  judge: standing.judge,
  takeTurn: turn.takeTurn,
  wantVm: want.wantVm,
  planRemovals: removals.planRemovals,
};

const plain: GroupTraits = {
  count: 3,
  budget: "one down",
  serial: "no",
  probed: true,
  hooks: "none",
  minReady: false,
  revert: false,
  tolerant: false,
  keptDisk: false,
};

/** The histories of one round, with one kind of fault at any moment, so that a breach takes few tries to find. */
function aimed(group: Partial<GroupTraits>, round: Partial<Round>, kind?: Fault["kind"]): History[] {
  const moments = fc.record({ writes: fc.integer({ min: 1, max: 2 }), points: fc.nat(12), pick: fc.nat(5) });
  return fc.sample(moments, { seed: 1, numRuns: 100, unbiased: true }).map((moment) => ({
    uniqueIds: kind === "deletion",
    hosts: 3,
    latencyMs: 40,
    bootSeconds: 7,
    groups: [{ ...plain, ...group }],
    firstFaults: [],
    rounds: [
      {
        prelude: [],
        edit: "resize",
        operation: "apply",
        pick: moment.pick,
        faults: kind ? [{ kind, seconds: 600, ...moment }] : [],
        ...round,
      },
    ],
  }));
}

const forgetFloor = () => stub(Scheduler.prototype, "keepsFloor", () => true);

const rules: [rule: string, promise: string, switchOff: () => unknown, histories: History[]][] = [
  ["the floor", "The floor holds", forgetFloor, aimed({}, {}, "sickness")],
  [
    "the second look at the floor",
    "The floor holds",
    () =>
      vi
        .spyOn(turn, "takeTurn")
        .mockImplementation((run, member, tools) =>
          real.takeTurn(run, member, { ...tools, recheck: async () => true }),
        ),
    aimed({ hooks: "slow" }, {}, "death"),
  ],
  [
    "the health gate",
    "The gate holds",
    () => stub(gate, "createGate", () => async () => {}),
    aimed({ hooks: "quick" }, {}),
  ],
  [
    "unknown is not absent",
    "One key, one VM",
    () => vi.spyOn(standing, "judge").mockImplementation((evidence) => real.judge({ ...evidence, silent: [] })),
    aimed({}, { prelude: ["silence"] }),
  ],
  [
    "the lock",
    "One writer",
    () => ["acquire", "keep", "assertHeld"].map((name) => stub(Lease.prototype, name, async () => {})),
    aimed({}, {}, "rival"),
  ],
  [
    "the lease",
    "One writer",
    () => ["assertHeld", "lose"].map((name) => stub(Lease.prototype, name, () => {})),
    aimed({}, {}, "pause"),
  ],
  [
    "the look at the mark before a write",
    "Strangers are never touched",
    () => stub(ownership, "assertOwned", () => {}),
    aimed({ count: 1, budget: "none" }, {}, "deletion"),
  ],
  [
    "allowDataLoss",
    "Nothing is lost by surprise",
    () => stub(permission, "readPermissions", () => () => true),
    aimed({}, { edit: "image", operation: "careful apply" }),
  ],
  [
    "keeping disks",
    "Nothing is lost by surprise",
    () =>
      vi
        .spyOn(removals, "planRemovals")
        .mockImplementation((unwanted, given) => real.planRemovals(unwanted, { ...given, deleteKeptDisks: true })),
    aimed({ keptDisk: true }, { edit: "shrink" }),
  ],
  [
    "keeping MACs",
    "Identity lasts",
    () =>
      vi.spyOn(want, "wantVm").mockImplementation((recipe, allocated) => {
        const wanted = real.wantVm(recipe, allocated);
        return { ...wanted, nics: wanted.nics?.map((nic) => ({ ...nic, mac: `0${wanted.cpus}${nic.mac.slice(2)}` })) };
      }),
    aimed({}, {}),
  ],
  [
    "the pending mark",
    "A rerun converges",
    () => stub(writes, "markPending", async () => {}),
    aimed({ hooks: "quick", budget: "none" }, {}, "crash"),
  ],
  [
    "freeing addresses",
    "A rerun converges",
    () => stub(writes, "release", async () => {}),
    aimed({}, { edit: "shrink" }),
  ],
];

afterEach(() => vi.restoreAllMocks());

describe("the checker", () => {
  it.each(rules)("notices when %s is switched off", { timeout: 300_000 }, async (_, promise, switchOff, histories) => {
    switchOff();
    let caught: History | undefined;
    for (const history of histories) {
      if (!(await simulate(history))?.startsWith(promise)) continue;
      caught = history;
      break;
    }
    expect(caught).toBeDefined();
    vi.restoreAllMocks();
    expect(await simulate(caught!)).toBeUndefined();
  });

  it("reports a breach shrunk, with its story and its seed", { timeout: 300_000 }, async () => {
    stub(gate, "createGate", () => async () => {});
    const report = await search(1, 50);
    expect(report).toMatch(/hook the creator after web-1[\s\S]*The gate holds[\s\S]*npm run simulate -- \d+ 1$/);
    expect(report).toContain('"firstFaults":[],"rounds":[{"prelude":[],"edit":"nothing"');
  });
});
