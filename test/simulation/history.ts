import fc from "fast-check";

export interface GroupTraits {
  count: number;
  budget: "half" | "one down" | "none" | "surge";
  serial: "no" | "one" | "canary";
  probed: boolean;
  hooks: "none" | "quick" | "slow";
  minReady: boolean;
  revert: boolean;
  tolerant: boolean;
  keptDisk: boolean;
  /** Where the first interface gets its address and MAC. By default from a pool. */
  addressing?: "pool" | "static" | "declared MAC" | "dual stack";
  /** Its members must be on different hosts. */
  apart?: boolean;
  /** It has a data disk that is not kept. */
  logs?: boolean;
  protect?: boolean;
  /** It waits for the fleet's first group. */
  after?: boolean;
  /** It has a `count` and `overrides` in place of `members`, and is renamed as a whole. */
  counted?: boolean;
  /** Its disks are on shared storage, and it has `failover: true`. */
  failover?: boolean;
  /** Its images are among the fleet's `images`. */
  byUrl?: boolean;
}

const RUNNER_FAULTS = ["crash", "crash", "crash", "abort", "pause", "rival", "failed hook"] as const;
const CALL_FAULTS = ["lost reply", "no reply", "refusal", "slow call", "lost store reply", "hung store"] as const;
const MISHAPS = ["silence", "move", "death", "sickness"] as const;
const STORE_MISHAPS = ["lost store", "restored store", "lost record", "damaged record"] as const;
export const FAULTS = [
  ...RUNNER_FAULTS,
  ...CALL_FAULTS,
  ...MISHAPS,
  "deletion",
  "neighbour",
  "pruner",
  "power cut",
] as const;
export const FENCE_FAULTS = ["failed fence", "healer"] as const;
export const PRELUDES = [
  ...MISHAPS,
  ...STORE_MISHAPS,
  "squatter",
  "gone host",
  "power cut",
  "cold moves",
  "hand snapshot",
] as const;

const SIZE_EDITS = ["grow", "shrink", "grow and resize", "shrink and resize"] as const;
const ROLLOUT_EDITS = [
  "nothing",
  "resize",
  "resize",
  "resize",
  "image",
  "image",
  "broken image",
  ...SIZE_EDITS,
] as const;
const ADDRESS_EDITS = ["add interface", "drop interface", "other pool", "shift addresses", "borrow addresses"] as const;
const POOL_EDITS = ["rename pool", "move pool"] as const;
const DISK_EDITS = [
  "add disk",
  "drop disk",
  "mistype disk and image",
  "drop kept disk",
  "protect",
  "unprotect",
] as const;
const ROOM_EDITS = ["more memory", "less memory", "less memory and broken image", "pin", "pin and grow"] as const;
const GROUP_EDITS = ["add group", "drop group", "replace group", "stop", "start"] as const;
const MEMBER_EDITS = ["hands off", "hands off and resize", "hands on", "resize one"] as const;
const OTHER_EDITS = ["rename", "retag", "user data", "withdraw"] as const;
export const EDITS = [
  ...[...ROLLOUT_EDITS, ...ADDRESS_EDITS, ...POOL_EDITS, ...DISK_EDITS],
  ...[...ROOM_EDITS, ...GROUP_EDITS, ...MEMBER_EDITS, ...OTHER_EDITS],
] as const;

const HOST_OPERATIONS = ["drain", "maintain", "migrate", "rebalance"] as const;
const SNAPSHOT_OPERATIONS = ["snapshot", "restore", "drop snapshot"] as const;
export const OPERATIONS = [
  ...(["apply", "reviewed apply", "partial apply", "restart", "destroy", "disown", "failover", "heal"] as const),
  ...(["delete kept disk", "prune"] as const),
  ...HOST_OPERATIONS,
  ...SNAPSHOT_OPERATIONS,
] as const;

export type Edit = (typeof EDITS)[number];
export type Operation = (typeof OPERATIONS)[number];
export type Prelude = (typeof PRELUDES)[number];

/** It strikes once the runner has sent `writes` writes to the platform and passed `points` more crash points. */
export interface Fault {
  kind: (typeof FAULTS)[number] | (typeof FENCE_FAULTS)[number];
  writes: number;
  points: number;
  /** Picks the VM, host or variant. */
  pick: number;
  seconds: number;
}

export interface Round {
  /** What happens to the world before the runner starts, and after a plan was reviewed. */
  prelude: Prelude[];
  edit: Edit;
  operation: Operation;
  /** What may be lost. By default everything. */
  allow?: "all" | "nothing" | "root disks" | "logs" | "last members";
  /** It concerns the second fleet, if there is one. */
  second?: boolean;
  pick: number;
  faults: Fault[];
}

/** A cluster, its fleets, and what befalls them. It is plain data, and shrinks towards the first of each choice. */
export interface History {
  uniqueIds: boolean;
  hosts: number;
  /** A host has room for a few VMs only. */
  tight?: boolean;
  /** The cluster keeps room for the loss of one host. */
  tolerate?: boolean;
  /** How many VMs the driver may write to at once. */
  concurrency?: number;
  latencyMs: number;
  bootSeconds: number;
  groups: GroupTraits[];
  /** The one group of a second fleet. */
  neighbour?: GroupTraits | undefined;
  /** They strike while the first fleet is created. */
  firstFaults: Fault[];
  rounds: Round[];
}

/**
 * A fault needs several things to meet, which they seldom do if each is drawn from everything. So a history draws from
 * one theme. The numbers are chances in ten.
 */
interface Theme {
  weight: number;
  edits: readonly Edit[];
  operations: readonly Operation[];
  preludes: readonly Prelude[];
  /** More likely than the usual ones. */
  faults?: readonly Fault["kind"][];
  /** The most rounds, and the largest group. */
  rounds: number;
  members: number;
  chances: Partial<
    Record<"tight" | "neighbour" | "twoGroups" | "ownAddresses" | "disks" | "narrow" | "failover", number>
  >;
  /** The operation of the first round, if the others need it. */
  opening?: Operation;
}

const applies = (times: number): Operation[] => Array(times).fill("apply");

const THEMES: Record<string, Theme> = {
  rollouts: {
    weight: 5,
    edits: [...ROLLOUT_EDITS, "rename", "retag", "user data"],
    operations: [...applies(7), "restart", "drain", "drain", "destroy"],
    preludes: [...MISHAPS, "lost store", "cold moves"],
    rounds: 2,
    members: 4,
    chances: { twoGroups: 1, disks: 2, narrow: 1 },
  },
  addresses: {
    weight: 3,
    edits: ["nothing", "grow", "shrink", "withdraw", "withdraw", ...ADDRESS_EDITS, ...POOL_EDITS],
    operations: [...applies(6), "destroy", "disown"],
    preludes: ["silence", "squatter", "squatter", "lost store", "restored store"],
    faults: ["neighbour", "neighbour", "neighbour", "refusal"],
    rounds: 3,
    members: 2,
    chances: { neighbour: 6, ownAddresses: 6, disks: 3 },
  },
  disks: {
    weight: 2,
    edits: ["nothing", "image", "shrink", "grow", "withdraw", "user data", "drop kept disk", ...DISK_EDITS],
    operations: [
      ...applies(5),
      "reviewed apply",
      "destroy",
      "destroy",
      "delete kept disk",
      "delete kept disk",
      "prune",
    ],
    preludes: ["silence", "gone host", "lost store"],
    faults: ["pruner"],
    rounds: 4,
    members: 2,
    chances: { disks: 7, narrow: 6 },
  },
  room: {
    weight: 2,
    edits: ["nothing", "grow", "shrink", "withdraw", ...ROOM_EDITS],
    operations: [...applies(6), "reviewed apply", ...HOST_OPERATIONS],
    preludes: ["move", "silence", "cold moves", "cold moves"],
    faults: ["neighbour", "neighbour", "neighbour", "neighbour", "neighbour"],
    rounds: 2,
    members: 3,
    chances: { tight: 9, neighbour: 6 },
  },
  groups: {
    weight: 2,
    edits: ["resize", "resize", "image", "broken image", "grow", "withdraw", "replace group", "rename", ...GROUP_EDITS],
    operations: [...applies(3), "reviewed apply", "reviewed apply", "destroy"],
    preludes: ["silence", "silence", "death", "lost store"],
    rounds: 2,
    members: 2,
    chances: { tight: 4, twoGroups: 7, narrow: 1 },
  },
  stores: {
    weight: 2,
    edits: ["nothing", "nothing", "grow", "grow", "shrink", "rename", "withdraw", "add group"],
    operations: [...applies(6), "destroy", "disown"],
    preludes: ["silence", "silence", "silence", "gone host", "move", ...STORE_MISHAPS, "restored store"],
    rounds: 3,
    members: 2,
    chances: { neighbour: 3, disks: 2 },
  },
  hosts: {
    weight: 2,
    edits: ["nothing", "pin", "pin", "stop", "resize"],
    operations: [...applies(2), "restart", "restart", "maintain", ...HOST_OPERATIONS],
    preludes: ["move", "death", "silence", "power cut", "cold moves", "cold moves"],
    rounds: 3,
    members: 3,
    chances: { tight: 2, neighbour: 2 },
  },
  steering: {
    weight: 2,
    edits: ["resize", "image", "rename", ...SIZE_EDITS, ...MEMBER_EDITS, ...MEMBER_EDITS],
    operations: [...applies(4), ...Array(3).fill("partial apply"), "restart", "drain", "destroy"],
    preludes: [...MISHAPS, "lost store"],
    rounds: 3,
    members: 3,
    chances: { twoGroups: 3 },
  },
  snapshots: {
    weight: 2,
    edits: ["nothing", "resize", "image", "shrink", "user data", "less memory", "add disk", "drop disk", "stop"],
    operations: [...applies(3), "reviewed apply", "restore", "restore", "restore", ...SNAPSHOT_OPERATIONS],
    preludes: [...MISHAPS, "hand snapshot", "lost store"],
    rounds: 2,
    members: 2,
    chances: { disks: 4, narrow: 3, tight: 2 },
    opening: "snapshot",
  },
  failover: {
    weight: 3,
    edits: ["nothing", "nothing", "resize", "grow", "shrink", "stop", "more memory", "image"],
    operations: [...applies(4), "failover", "failover", "failover", "heal", "heal", "heal", "rebalance", "drain"],
    preludes: ["silence", "power cut", "move", "move", "lost store", "restored store"],
    faults: [...FENCE_FAULTS, "healer", "crash"],
    rounds: 3,
    members: 3,
    chances: { failover: 9, tight: 3, neighbour: 1, disks: 2 },
  },
  anything: {
    weight: 1,
    edits: EDITS,
    operations: [...applies(6), ...OPERATIONS],
    preludes: PRELUDES,
    rounds: 4,
    members: 3,
    chances: { tight: 3, neighbour: 3, twoGroups: 3, ownAddresses: 3, disks: 3, narrow: 3, failover: 3 },
  },
};

const oneOf = <const T>(...choices: readonly T[]) => fc.constantFrom(...choices);
const chance = (inTen = 0) => fc.nat(9).map((draw) => draw >= 10 - inTen);
const upTo = <T>(most: number, item: fc.Arbitrary<T>, least = 0) =>
  fc.array(item, { minLength: least, maxLength: most, size: "max" });

function sometimes<T>(inTen = 0, usual: T, ...others: fc.Arbitrary<T>[]): fc.Arbitrary<T> {
  const unusual = others.map((arbitrary) => ({ weight: inTen, arbitrary }));
  return fc.oneof({ weight: (10 - inTen) * others.length, arbitrary: fc.constant(usual) }, ...unusual);
}

function historiesOf({ chances, ...theme }: Theme): fc.Arbitrary<History> {
  const groupOf = (members: number): fc.Arbitrary<GroupTraits> =>
    fc.record({
      count: oneOf(...[2, 1, 2, 3, 3, 4].filter((count) => count <= members)),
      budget: oneOf("half", "one down", "none", "half", "surge"),
      serial: oneOf("no", "no", "one", "canary"),
      probed: chance(3).map((isUnprobed) => !isUnprobed),
      hooks: oneOf("none", "quick", "slow"),
      minReady: chance(2),
      revert: chance(3),
      tolerant: chance(2),
      keptDisk: chance(chances.disks),
      addressing: sometimes(chances.ownAddresses, "pool", oneOf("static", "static", "declared MAC", "dual stack")),
      apart: chance(chances.tight && 3),
      logs: chance(chances.disks),
      protect: chance(chances.disks && 2),
      after: chance(7),
      counted: chance(4),
      failover: chance(chances.failover),
      byUrl: chance(2),
    });
  const fault = fc.record({
    kind: oneOf(...FAULTS, ...(theme.faults ?? []), ...(theme.faults ?? [])),
    writes: oneOf(0, 0, 1, 1, 2, 2, 3, 4, 5, 6, 7),
    points: fc.nat(24),
    pick: fc.nat(11),
    seconds: oneOf(3, 12, 45, 600),
  });
  const roundOf = (operations: readonly Operation[]): fc.Arbitrary<Round> =>
    fc.record({
      prelude: upTo(2, oneOf(...theme.preludes)),
      edit: oneOf(...theme.edits),
      operation: oneOf(...operations),
      allow: sometimes(chances.narrow, "all", oneOf("nothing", "root disks", "root disks", "logs", "last members")),
      second: chance(chances.neighbour && 3),
      pick: fc.nat(11),
      faults: upTo(theme.rounds > 2 ? 2 : 3, fault),
    });
  const opening = theme.opening ? fc.tuple(roundOf([theme.opening])) : fc.constant([]);
  const secondGroup = sometimes<GroupTraits[]>(chances.twoGroups, [], fc.tuple(groupOf(2)));
  return fc.record({
    uniqueIds: fc.boolean(),
    hosts: chances.failover ? oneOf(3, 3, 3, 2) : oneOf(2, 3),
    tolerate: chance(chances.failover && 3),
    tight: chance(chances.tight),
    concurrency: oneOf(256, 256, 256, 1, 2),
    latencyMs: oneOf(0, 0, 40),
    bootSeconds: oneOf(3, 0, 7),
    groups: fc.tuple(groupOf(theme.members), secondGroup).map(([first, more]) => [first, ...more]),
    neighbour: sometimes(chances.neighbour, undefined, groupOf(1)),
    firstFaults: upTo(1, fault),
    rounds: fc.tuple(opening, upTo(theme.rounds, roundOf(theme.operations), 1)).map((parts) => parts.flat()),
  });
}

export const histories: fc.Arbitrary<History> = fc.noBias(
  fc.oneof(...Object.values(THEMES).map((theme) => ({ weight: theme.weight, arbitrary: historiesOf(theme) }))),
);

export const historyOf = (seed: number): History => fc.sample(histories, { seed, numRuns: 1 })[0]!;
