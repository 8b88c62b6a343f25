import fc from "fast-check";
import { afterEach, describe, expect, it, vi } from "vitest";
import * as clusters from "../../src/cluster/cluster.js";
import { Permits } from "../../src/cluster/execute/permits.js";
import * as writes from "../../src/cluster/execute/writes.js";
import * as ownership from "../../src/drivers/ownership.js";
import { Lease } from "../../src/identity/locks/lease.js";
import * as removals from "../../src/plan/fleet/removals.js";
import * as want from "../../src/plan/fleet/want.js";
import * as permission from "../../src/plan/permission.js";
import { Holdings } from "../../src/plan/state/holdings.js";
import * as standing from "../../src/plan/state/presence.js";
import * as gate from "../../src/rollout/gate.js";
import { Scheduler } from "../../src/rollout/scheduler.js";
import * as turn from "../../src/rollout/turn.js";
import { type Fault, type GroupTraits, type History, historyOf, type Round } from "./history.js";
import { explain } from "./search.js";
import { simulate } from "./simulate.js";

type Method = (...args: unknown[]) => unknown;
const stub = (target: object, name: string, fake: Method) =>
  vi.spyOn(target as Record<string, Method>, name).mockImplementation(fake);

const real = {
  createCluster: clusters.createCluster,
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
function aimed(
  group: Partial<GroupTraits>,
  round: Partial<Round>,
  kind?: Fault["kind"],
  more: Partial<History> = {},
): History[] {
  const moments = fc.record({ writes: fc.integer({ min: 1, max: 2 }), points: fc.nat(12), pick: fc.nat(5) });
  return fc.sample(moments, { seed: 1, numRuns: kind ? 100 : 1, unbiased: true }).map((moment) => ({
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
    ...more,
  }));
}

/** One history without faults, whose rounds are applies unless they say otherwise. */
function told(group: Partial<GroupTraits>, rounds: Partial<Round>[], more: Partial<History> = {}): History[] {
  const usual: Round = { prelude: [], edit: "nothing", operation: "apply", pick: 1, faults: [] };
  return aimed(group, {}, undefined, { rounds: rounds.map((round) => ({ ...usual, ...round })), ...more });
}

/** Drover never hears of a field, whether of a fleet, of a call's options or of its own. */
const ignore = (field: string) => () => {
  const without = (value: unknown): unknown => {
    if (Array.isArray(value)) return value.map(without);
    if (value?.constructor !== Object) return value;
    return Object.fromEntries(
      Object.entries(value).flatMap(([name, it]) => (name === field ? [] : [[name, without(it)]])),
    );
  };
  return withCluster((options) => {
    const cluster = real.createCluster({ ...options, placement: without(options.placement) });
    const calls = ["plan", "apply", "drain", "destroy"].map((name) => [
      name,
      (...args) => cluster[name](...args.map(without)),
    ]);
    return { ...cluster, ...Object.fromEntries(calls) };
  });
};

const withCluster = (create: typeof clusters.createCluster) =>
  vi.spyOn(clusters, "createCluster").mockImplementation(create);
const withOptions = (more: object) => () => withCluster((options) => real.createCluster({ ...options, ...more }));
const withCalls = (replace: (cluster: clusters.Cluster) => object) => () =>
  withCluster((options) => {
    const cluster = real.createCluster(options);
    return { ...cluster, ...replace(cluster) };
  });
const withDriver = (replace: (driver) => object) => () =>
  withCluster(({ drivers: [driver], ...options }) =>
    real.createCluster({
      ...options,
      drivers: [Object.create(driver, Object.getOwnPropertyDescriptors(replace(driver)))],
    }),
  );

const LOSS = "Nothing is lost by surprise";
const REVIEW = "What was reviewed is what is done";
const SUCCESS = "Success means that the goal was reached";
const NOTHING_DONE = async () => ({ steps: [], warnings: [] });
const second = { ...plain, count: 1, after: true };
const shared = { failover: true };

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
    () => ["acquire", "keep", "assertHeld", "regained"].map((name) => stub(Lease.prototype, name, async () => {})),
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
    aimed({}, { edit: "image", allow: "nothing" }),
  ],
  [
    "the narrowness of a permission",
    `${LOSS}: web-1 lost its disk logs without permission`,
    () => stub(permission, "readPermissions", () => () => true),
    told({ logs: true }, [{ edit: "mistype disk and image", allow: "root disks" }]),
  ],
  [
    "naming what a deletion loses",
    `${LOSS}: web-3 lost its disk logs, which the plan did not name`,
    withDriver(({ capabilities }) => ({
      capabilities: { ...capabilities, removal: { assess: async () => ({ losses: [{ kind: "root-disk" }] }) } },
    })),
    told({ logs: true }, [{ edit: "shrink" }]),
  ],
  [
    "protect",
    `${LOSS}: web-1 lost its root disk although`,
    ignore("protect"),
    told({ protect: true }, [{ edit: "image" }]),
  ],
  [
    "the permission for a gone host's disks",
    LOSS,
    () => stub(permission, "readPermissions", () => () => true),
    told({}, [{ prelude: ["gone host"], allow: "nothing" }]),
  ],
  [
    "the permission for a restore",
    LOSS,
    () => stub(permission, "readPermissions", () => () => true),
    told({}, [{ operation: "snapshot" }, { operation: "restore", allow: "nothing" }]),
  ],
  ["the review of steps", REVIEW, ignore("plan"), told({}, [{ operation: "reviewed apply", pick: 8 }])],
  [
    "the review of secrets",
    REVIEW,
    ignore("plan"),
    told({}, [{ edit: "resize", operation: "reviewed apply", pick: 4 }]),
  ],
  [
    "the hosts' capacity",
    "No host is overfilled",
    withOptions({ placement: { overcommit: { memory: 9 } } }),
    told({}, [{ edit: "grow" }, { edit: "more memory" }], { tight: true }),
  ],
  [
    "the driver's concurrency",
    "The driver's limit holds",
    () => stub(Permits.prototype, "during", (_signal, _isReturning, work) => (work as Method)()),
    told({}, [{}], { concurrency: 1 }),
  ],
  [
    "the index of addresses",
    "One key, one VM",
    () => stub(Holdings.prototype, "addressHolder", () => undefined),
    told({ addressing: "static" }, [{ prelude: ["squatter"] }]),
  ],
  [
    "the index of MACs",
    "One key, one VM",
    () => stub(Holdings.prototype, "macHolder", () => undefined),
    told({ addressing: "declared MAC" }, [{ edit: "borrow addresses", second: true }], {
      neighbour: { ...second, addressing: "declared MAC" },
    }),
  ],
  ["a required spread", "Hard rules hold", ignore("spread"), told({ apart: true }, [{ operation: "drain" }])],
  ["a pin", "Hard rules hold", ignore("placement"), told({}, [{ edit: "pin", pick: 1 }, { operation: "drain" }])],
  [
    "after",
    "Work waits for what it needs",
    ignore("after"),
    told({}, [{ edit: "resize" }], { groups: [plain, second] }),
  ],
  ["only", "Only what was asked for", ignore("only"), told({}, [{ edit: "resize", operation: "partial apply" }])],
  ["handsOff", "Hands off", ignore("handsOff"), told({ budget: "half" }, [{ edit: "hands off and resize" }])],
  ["a VM's state", SUCCESS, ignore("state"), told({}, [{ edit: "stop" }])],
  [
    "a VM's state, for one that is down",
    "Stopped stays stopped",
    ignore("state"),
    told({}, [{ edit: "stop", prelude: ["death"], pick: 0 }]),
  ],
  [
    "the fence",
    "One writer for each disk",
    withOptions({ fence: async () => {} }),
    told(shared, [{ operation: "failover" }]),
  ],
  [
    "the wait for a fence that fails",
    "One writer for each disk",
    () =>
      withCluster((options) =>
        real.createCluster({ ...options, fence: (...args) => options.fence(...args).catch(() => {}) }),
      ),
    aimed(shared, {
      operation: "heal",
      pick: 1,
      faults: [{ kind: "failed fence", writes: 0, points: 0, pick: 0, seconds: 3 }],
    }),
  ],
  [
    "tolerate",
    "Room is kept",
    ignore("tolerate"),
    told({ ...shared, count: 2 }, [{ edit: "grow" }, { edit: "grow" }, { edit: "grow" }], {
      tight: true,
      tolerate: true,
    }),
  ],
  ["a drain", SUCCESS, withCalls(() => ({ drain: NOTHING_DONE })), told({}, [{ operation: "drain" }])],
  ["a restart", SUCCESS, withCalls(() => ({ restart: NOTHING_DONE })), told({}, [{ operation: "restart" }])],
  ["a failover", SUCCESS, withCalls(() => ({ failover: NOTHING_DONE })), told(shared, [{ operation: "failover" }])],
  [
    "the restore of a disk",
    SUCCESS,
    withDriver(({ capabilities: all, writeMark }) => ({
      capabilities: {
        ...all,
        snapshots: { ...all.snapshots, restore: (have, _name, mark, context) => writeMark(have, mark, context) },
      },
    })),
    told({}, [{ operation: "snapshot" }, { operation: "restore" }]),
  ],
  [
    "the thaw after a kill",
    "A rerun converges",
    withDriver(({ capabilities: all }) => ({
      capabilities: { ...all, snapshots: { ...all.snapshots, thaw: async () => {} } },
    })),
    aimed({ count: 1, budget: "none" }, { operation: "snapshot" }, "crash"),
  ],
  [
    "the drain before maintenance",
    "A host is emptied first",
    withCalls(() => ({ maintain: (hosts, work) => work(hosts[0]).then(NOTHING_DONE) })),
    told({}, [{ operation: "maintain" }]),
  ],
  [
    "the check of every host before the first",
    "What can be known is refused first",
    withCalls(({ maintain }) => ({
      maintain: async (hosts, ...rest) => (await maintain(hosts.slice(1), ...rest)) && maintain(hosts, ...rest),
    })),
    told({}, [{ edit: "pin" }, { operation: "maintain", pick: 0 }]),
  ],
  [
    "the unknown outcome of a write that was cut off",
    "Outcomes are true",
    withCalls(({ apply }) => ({
      apply: (...args) =>
        apply(...args).catch((error) => {
          for (const step of error.result?.steps ?? []) step.outcome = "failed";
          throw error;
        }),
    })),
    aimed({}, {}, "no reply"),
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
    "the choice of the kept disk to delete",
    `${LOSS}: the kept`,
    withCalls(({ destroy }) => ({ deleteKeptDisk: (fleet) => destroy(fleet, { deleteKeptDisks: true }) })),
    told({ keptDisk: true }, [{ operation: "destroy" }, { operation: "delete kept disk" }]),
  ],
  [
    "the storing of an image",
    "An image that is needed stays",
    withDriver(({ capabilities: all }) => ({
      capabilities: { ...all, images: { ...all.images, ensure: async () => {} } },
    })),
    told({ byUrl: true }, []),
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
    const breaches = new Set<string | undefined>();
    let caught: History | undefined;
    for (const history of histories) {
      const breach = await simulate(history);
      breaches.add(breach);
      if (!breach?.startsWith(promise)) continue;
      caught = history;
      break;
    }
    expect(caught, [...breaches].join("\n")).toBeDefined();
    vi.restoreAllMocks();
    expect(await simulate(caught!)).toBeUndefined();
  });

  it("tells the story of a breach, shrunk", { timeout: 300_000 }, async () => {
    stub(gate, "createGate", () => async () => {});
    let seed = 1;
    while (!(await simulate(historyOf(seed)))?.startsWith("The gate holds")) seed++;
    const story = await explain(seed);
    expect(story).toMatch(/hook the \w+ after \w+-1[\s\S]*The gate holds/);
    expect(story).toMatch(/"firstFaults":\[\],.*"prelude":\[\].*"faults":\[\]/);
  });
});
