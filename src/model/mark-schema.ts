import * as z from "zod/mini";
import type { Mark } from "./mark.js";

const text = z.string();
const maybeText = z.optional(text);
const maybeFlag = z.optional(z.boolean());
const count = z.int().check(z.gte(0));

// Every object is loose, so that the fields of a later release survive a rewrite by this one.
const held = { address: maybeText, pool: maybeText, claim: maybeText };
const nic = z.looseObject({
  mac: text,
  ...held,
  ipv6: z.optional(z.looseObject(held)),
  applied: z.optional(z.array(text)),
});
const disk = z.looseObject({ name: text.check(z.regex(/^[\w-]{1,20}$/)), keep: z.boolean(), storage: maybeText });
const digests = z.record(text, text);

const rules = z.looseObject({
  pin: maybeText,
  labels: z.optional(z.record(text, text)),
  together: maybeText,
  spread: z.optional(z.enum(["require", "prefer", "none"])),
  spreadOver: maybeText,
  floor: z.optional(count),
  probed: maybeFlag,
  protect: maybeFlag,
  failover: maybeFlag,
  stopped: maybeFlag,
});

const before = z.looseObject({ image: maybeText, nics: z.array(nic), digests });
const pending = z.looseObject({
  action: z.enum(["create", "update", "restart", "migrate", "revert", "delete", "failover", "snapshot", "restore"]),
  from: maybeText,
  to: maybeText,
  resume: maybeFlag,
  frozen: maybeFlag,
  lostHost: maybeText,
  before: z.optional(before),
  size: z.optional(z.object({ cpus: z.number(), memoryMiB: z.number() })),
});

const mark = z.looseObject({
  fleet: text.check(z.minLength(1)),
  key: text.check(z.minLength(1)),
  // Drivers build volume names from the uid and from disk names.
  uid: text.check(z.regex(/^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/)),
  generation: count,
  id: maybeText,
  owner: maybeText,
  stack: maybeText,
  coOwners: z.optional(z.array(z.looseObject({ owner: text, stack: maybeText }))),
  store: text,
  group: maybeText,
  spare: maybeFlag,
  image: maybeText,
  nics: z.array(nic),
  disks: z.array(disk),
  digests,
  rules,
  pending: z.optional(pending),
  heldOn: maybeText,
  notes: z.optional(z.record(text, text)),
});

export const markSchema: z.ZodMiniType<Mark> = mark;

/** The fields that this release knows, by the part of a mark that has them. */
export const KNOWN_FIELDS = {
  mark: mark.shape,
  rules: rules.shape,
  nic: nic.shape,
  disk: disk.shape,
  pending: pending.shape,
  before: before.shape,
};
