import * as z from "zod/mini";
import { fields } from "../base/schema.js";
import type { Loss } from "../model/loss.js";
import type { Step } from "./plan.js";

/** What one VM, or each member of one group, may lose. With none of `rootDisk`, `disks` and `snapshots`, everything. */
export interface LossPermission {
  /** Give this or `group`. */
  key?: string;
  group?: string;
  rootDisk?: boolean;
  /** Data disks, by name. */
  disks?: readonly string[];
  /** Snapshots by name, or `true` for all. */
  snapshots?: boolean | readonly string[];
}

/** The data that a call may destroy. A bare key allows everything for that VM, and `true` for all. */
export type AllowDataLoss = boolean | readonly (string | LossPermission)[];

const names = z.array(z.string());
const permissionSchema = fields({
  key: z.optional(z.string()),
  group: z.optional(z.string()),
  rootDisk: z.optional(z.boolean()),
  disks: z.optional(names),
  snapshots: z.optional(z.union([z.boolean(), names], { error: "Expected true, or a list of names." })),
}).check(
  z.refine(({ key, group }) => (key === undefined) !== (group === undefined), {
    error: 'Give one of "key" and "group".',
  }),
);

export const allowDataLossSchema: z.ZodMiniType<AllowDataLoss> = z.union(
  [
    z.boolean(),
    z.array(z.union([z.string(), permissionSchema], { error: "Expected a key, or an object with key or group." })),
  ],
  { error: "Expected a list of keys, or true." },
);

function covers({ rootDisk, disks, snapshots }: LossPermission, loss: Loss): boolean {
  if (rootDisk === undefined && disks === undefined && snapshots === undefined) return true;
  if (loss.kind === "root-disk") return rootDisk === true;
  if (loss.kind === "disk") return disks?.includes(loss.name) ?? false;
  return (
    loss.kind === "snapshot" && (typeof snapshots === "object" ? snapshots.includes(loss.name) : snapshots === true)
  );
}

/** Gives the test of whether a VM may lose something. */
export function readPermissions(
  allowed: AllowDataLoss = false,
): (vm: Pick<Step, "key" | "group">, loss: Loss) => boolean {
  if (typeof allowed === "boolean") return () => allowed;
  const keys = new Set(allowed.filter((entry) => typeof entry === "string"));
  const narrow = allowed.filter((entry) => typeof entry === "object");
  return ({ key, group }, loss) =>
    keys.has(key) || narrow.some((it) => (it.key === key || it.group === group) && covers(it, loss));
}

/** The narrowest entry of `allowDataLoss` that covers these losses. */
export function permissionFor(key: string, losses: readonly Loss[]): string | LossPermission {
  if (losses.some(({ kind }) => kind === "other")) return key;
  const named = (kind: "disk" | "snapshot"): string[] | undefined => {
    const found = losses.flatMap((loss) => (loss.kind === kind ? [loss.name] : []));
    return found.length > 0 ? found : undefined;
  };
  const rootDisk = losses.some(({ kind }) => kind === "root-disk") || undefined;
  return { key, rootDisk, disks: named("disk"), snapshots: named("snapshot") };
}
