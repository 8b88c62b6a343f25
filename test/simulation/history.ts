import fc from "fast-check";

type Value<Arbitrary> = Arbitrary extends fc.Arbitrary<infer T> ? T : never;

const upTo = (max: number) => fc.noBias(fc.nat(max));
const rarely = fc.constantFrom(false, false, false, true);

const group = fc.record({
  count: fc.constantFrom(2, 1, 2, 3, 3, 4),
  budget: fc.constantFrom("half", "one down", "none", "half", "surge"),
  serial: fc.constantFrom("no", "no", "one", "canary"),
  probed: fc.constantFrom(true, true, true, false),
  hooks: fc.constantFrom("none", "quick", "slow"),
  minReady: rarely,
  revert: rarely,
  tolerant: rarely,
  keptDisk: rarely,
});

const FAULTS = [
  ...(["crash", "crash", "crash", "abort", "pause", "rival"] as const),
  ...(["lost reply", "refusal", "slow call", "lost store reply", "failed hook"] as const),
  ...(["silence", "move", "death", "sickness", "deletion"] as const),
];

/** It strikes once the runner has sent `writes` writes to the platform and passed `points` more crash points. */
const fault = fc.record({
  kind: fc.constantFrom(...FAULTS),
  writes: upTo(7),
  points: upTo(24),
  /** Picks the VM, host or variant. */
  pick: upTo(11),
  seconds: fc.constantFrom(3, 12, 45, 600),
});

const round = fc.record({
  /** What happens to the world before the runner starts. */
  prelude: fc.array(fc.constantFrom("silence", "move", "death", "sickness", "lost store"), { maxLength: 2 }),
  edit: fc.constantFrom(
    ...(["nothing", "nothing", "resize", "resize", "resize", "image", "image", "broken image"] as const),
    ...(["grow", "shrink", "rename", "retag", "grow and resize", "shrink and resize"] as const),
  ),
  operation: fc.constantFrom(
    ...(["apply", "apply", "apply", "apply", "apply", "apply"] as const),
    ...(["careful apply", "restart", "drain", "drain", "destroy"] as const),
  ),
  pick: upTo(11),
  faults: fc.array(fault, { maxLength: 3 }),
});

/** A cluster, a fleet, and what befalls them. It is plain data, and shrinks towards the first of each choice. */
export const histories = fc.record({
  uniqueIds: fc.boolean(),
  hosts: fc.constantFrom(2, 3),
  latencyMs: fc.constantFrom(0, 0, 40),
  bootSeconds: fc.constantFrom(3, 0, 7),
  groups: fc.oneof({ weight: 9, arbitrary: fc.tuple(group) }, { weight: 1, arbitrary: fc.tuple(group, group) }),
  /** They strike while the fleet is first created. */
  firstFaults: fc.array(fault, { maxLength: 1 }),
  rounds: fc.oneof(
    { weight: 3, arbitrary: fc.array(round, { minLength: 1, maxLength: 1 }) },
    { weight: 1, arbitrary: fc.array(round, { minLength: 1, maxLength: 4, size: "max" }) },
  ),
});

export type History = Value<typeof histories>;
export type GroupTraits = Value<typeof group>;
export type Round = Value<typeof round>;
export type Fault = Value<typeof fault>;
