import { canonicalJson } from "../../base/json.js";
import type { Description } from "../../drivers/capabilities.js";
import { expandFleet } from "../../model/expand.js";
import type { Fleet, VmSpec, VmTemplate } from "../../model/fleet.js";
import { byKeyOrder } from "../state/census.js";
import { describeUnreadable } from "../state/presence.js";
import { appendTo, type Guest } from "../state/world.js";

/** A guest that is not in the discovered fleet. */
export interface SkippedGuest {
  name: string;
  id: string;
  host: string | null;
  reason: string;
}

/** The result of `cluster.discover`. */
export interface Discovery {
  /** Its first plan only adopts. */
  fleet: Fleet;
  skipped: SkippedGuest[];
  /** By key, what a VM has that the fleet cannot say. Drover leaves it alone. */
  unsaid: Record<string, string[]>;
  warnings: string[];
}

export interface Described extends Description {
  guest: Guest;
}

export const skip = ({ name, id, host }: Guest, reason: string): SkippedGuest => ({ name, id, host, reason });

/** Why a guest cannot be adopted, as far as that shows without asking its driver. `copies` share its id. */
export function whyNotAdoptable({ mark, ...guest }: Guest, copies: number): string | undefined {
  if (mark) return `It belongs to the fleet "${mark.fleet}", as "${mark.key}".`;
  if (guest.unreadableMark) return describeUnreadable(guest);
  if (guest.opaque) return `It cannot be read now: ${guest.reason ?? "its host does not answer"}.`;
  if (guest.phase === "busy") return `The platform is busy with it: ${guest.reason ?? "no reason is given"}.`;
  return copies > 1 ? "It is defined on several hosts. Remove the stale copy." : undefined;
}

/** Objects and lists of disks merge with their defaults, so only a value that all VMs have can be shared. */
const merges = (field: string, value: unknown): boolean =>
  field === "disks" || (typeof value === "object" && !Array.isArray(value));

/** Moves each value that most VMs have into `defaults`. A field that some VM leaves undeclared must stay so. */
function shareDefaults(vms: VmSpec[], fields: readonly (keyof VmTemplate)[]): VmTemplate {
  const defaults: Record<string, unknown> = {};
  for (const field of vms.length > 1 ? fields : []) {
    if (vms.some((vm) => vm[field] === undefined)) continue;
    const alike = new Map<string, VmSpec[]>();
    for (const vm of vms) appendTo(alike, canonicalJson(vm[field]), vm);
    const [most = []] = [...alike.values()].sort((a, b) => b.length - a.length);
    const value = most[0]?.[field];
    if (2 * most.length <= vms.length || (merges(field, value) && alike.size > 1)) continue;
    defaults[field] = value;
    for (const vm of most) delete vm[field];
  }
  return defaults;
}

/** A fleet of the guests that were described, less those that a fleet cannot hold, such as the second of a name. */
export function draftFleet(
  name: string,
  described: readonly Described[],
  namesDrivers: boolean,
): Omit<Discovery, "warnings"> {
  const sorted = described.toSorted((a, b) => byKeyOrder(a.guest.name, b.guest.name));
  const specs = sorted.map(({ guest, spec }): VmSpec => {
    const whole = {
      name: guest.name,
      adopt: { id: guest.id },
      driver: namesDrivers ? guest.driver : undefined,
      ...spec,
    };
    return JSON.parse(JSON.stringify(whole));
  });
  const faults = new Map<number, string>();
  for (const { path, message } of expandFleet({ name, vms: specs }).problems) {
    const [, index, field] = /^vms\[(\d+)\]\.?(.*)/.exec(path) ?? [];
    const named = message.replace(/vms\[(\d+)\]/g, (_, other) => `VM ${sorted[Number(other)]?.guest.id}`);
    if (!faults.has(Number(index))) faults.set(Number(index), `A fleet cannot hold its ${field}: ${named}`);
  }
  const kept = sorted.filter((_, index) => !faults.has(index));
  const vms = specs.filter((_, index) => !faults.has(index));
  const fields = new Set(kept.flatMap(({ spec }) => Object.keys(spec) as (keyof VmTemplate)[]));
  const defaults = shareDefaults(vms, ["driver", ...fields]);
  return {
    fleet: Object.keys(defaults).length > 0 ? { name, defaults, vms } : { name, vms },
    skipped: sorted.flatMap(({ guest }, index) => (faults.has(index) ? skip(guest, faults.get(index) ?? "") : [])),
    unsaid: Object.fromEntries(kept.flatMap(({ guest, unsaid }) => (unsaid.length > 0 ? [[guest.name, unsaid]] : []))),
  };
}
