import * as z from "zod/mini";
import { DroverError } from "../base/errors.js";
import { isPlainObject } from "../base/json.js";
import { check } from "../base/schema.js";
import type { Spread } from "../base/spread.js";

/** What Drover writes on each VM: the truth about its identity. */
export interface Mark {
  fleet: string;
  key: string;
  /** A UUID minted once. Volumes, ports and allocations hang on it. */
  uid: string;
  /** Rises with every change, so that an older copy of the VM shows as such. */
  generation: number;
  /** The platform id that this mark was written for. On another id, the mark is a copy. */
  id?: string;
  /** The Pulumi or Terraform resource that may delete the VM. */
  owner?: string;
  /** The store that the last writer used. */
  store: string;
  group?: string;
  spare?: boolean;
  /** The image as it was declared. */
  image?: string;
  /** The interfaces that Drover manages, in order. Any further ones were added by hand. */
  nics: MarkNic[];
  /** The data disks that Drover manages. */
  disks: { name: string; keep: boolean; storage?: string }[];
  /** Salted digests of what was declared and cannot be read back, by field. */
  digests: Record<string, string>;
  rules: MarkRules;
  /** A change that has begun and has not yet passed its gate and hooks. */
  pending?: PendingChange;
  /** The host on which Drover itself stopped the VM, or may do so for a pending change. */
  heldOn?: string;
  /** The driver's own notes. The core carries them over from the mark that it last read. */
  notes?: Record<string, string>;
}

/** An interface's lasting values. An address from a pool is held there under the key `claim`. */
export interface MarkNic {
  mac: string;
  address?: string;
  pool?: string;
  claim?: string;
  ipv6?: MarkAddress;
  /** The settings that Drover applied, and so removes when they leave the spec. The first release did not note them. */
  applied?: string[];
}

/** An address, and where it is held. */
export type MarkAddress = Pick<MarkNic, "address" | "pool" | "claim">;

/** A setting of an interface that is left alone unless it is, or was, declared. */
export type NicSetting = "vlan" | "mtu" | "ipv6";

/** What an operation must honour when it does not have the fleet's declaration. */
export interface MarkRules {
  pin?: string;
  labels?: Record<string, string>;
  together?: string;
  spread?: Spread;
  spreadOver?: string;
  /** The fewest members of the group that must stay available. */
  floor?: number;
  /** The group has a health probe, so "running" alone does not show that a member is available. */
  probed?: boolean;
  protect?: boolean;
  failover?: boolean;
}

/** A change under way. `from` and `to` are the hosts of a migration. */
export interface PendingChange {
  action: "create" | "update" | "restart" | "migrate" | "revert" | "delete";
  from?: string;
  to?: string;
  /** The VM ran before a migration that stops it, so whoever finishes that starts it. */
  resume?: boolean;
  /** What the mark said before the change, for a revert to return to. */
  before?: Pick<Mark, "image" | "nics" | "digests">;
}

/** A mark that cannot be used, with whatever could still be read of whose it is. */
export interface UnreadableMark {
  error: DroverError;
  fleet?: string;
  key?: string;
}

const MARK_FORMAT = 1;
const LONGEST_MARK = 64 * 1024;

const text = z.string();
const maybeText = z.optional(text);
const maybeFlag = z.optional(z.boolean());
const count = z.int().check(z.gte(0));

const held = { address: maybeText, pool: maybeText, claim: maybeText };
const nics = z.array(
  z.object({ mac: text, ...held, ipv6: z.optional(z.object(held)), applied: z.optional(z.array(text)) }),
);
const digests = z.record(text, text);

export const markSchema: z.ZodMiniType<Mark> = z.object({
  fleet: text.check(z.minLength(1)),
  key: text.check(z.minLength(1)),
  // Drivers build volume names from the uid and from disk names.
  uid: text.check(z.regex(/^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/)),
  generation: count,
  id: maybeText,
  owner: maybeText,
  store: text,
  group: maybeText,
  spare: maybeFlag,
  image: maybeText,
  nics,
  disks: z.array(z.object({ name: text.check(z.regex(/^[\w-]{1,20}$/)), keep: z.boolean(), storage: maybeText })),
  digests,
  rules: z.object({
    pin: maybeText,
    labels: z.optional(z.record(text, text)),
    together: maybeText,
    spread: z.optional(z.enum(["require", "prefer", "none"])),
    spreadOver: maybeText,
    floor: z.optional(count),
    probed: maybeFlag,
    protect: maybeFlag,
    failover: maybeFlag,
  }),
  pending: z.optional(
    z.object({
      action: z.enum(["create", "update", "restart", "migrate", "revert", "delete"]),
      from: maybeText,
      to: maybeText,
      resume: maybeFlag,
      before: z.optional(z.object({ image: maybeText, nics, digests })),
    }),
  ),
  heldOn: maybeText,
  notes: z.optional(z.record(text, text)),
});

/** One line of printable ASCII JSON without `<`, `>` or `&`, which any platform's text field can hold. */
export function encodeMark(mark: Mark): string {
  return JSON.stringify({ drover: MARK_FORMAT, ...mark }).replace(
    /[^ -~]|[<>&]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** Reads what {@link encodeMark} wrote, as the fields of a `Found`. It never throws. */
export function decodeMark(encoded: string): { mark: Mark } | { unreadableMark: UnreadableMark } {
  const data = encoded.length <= LONGEST_MARK ? parseJson(encoded) : undefined;
  const unreadable = (code: "damaged-data" | "newer-format", message: string): { unreadableMark: UnreadableMark } => ({
    unreadableMark: {
      error: new DroverError(code, message),
      ...(typeof data?.fleet === "string" && { fleet: data.fleet }),
      ...(typeof data?.key === "string" && { key: data.key }),
    },
  });
  const damaged = (what: string): { unreadableMark: UnreadableMark } =>
    unreadable("damaged-data", `Its mark is damaged (${what}). Repair the mark, or remove it and adopt the VM.`);

  if (!data) return damaged("it is not a JSON object");
  if (typeof data.drover === "number" && data.drover > MARK_FORMAT) {
    return unreadable("newer-format", `Its mark has format ${data.drover}, from a newer Drover. Upgrade Drover.`);
  }
  if (data.drover !== MARK_FORMAT) return damaged("it has no format version");
  const { value, problems } = check(markSchema, data);
  return value ? { mark: value } : damaged(`see ${problems[0]?.path}`);
}

function parseJson(encoded: string): Record<string, unknown> | undefined {
  try {
    const data: unknown = JSON.parse(encoded);
    return isPlainObject(data) ? data : undefined;
  } catch {
    return undefined;
  }
}
