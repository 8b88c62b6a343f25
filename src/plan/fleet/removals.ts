import type { Problem } from "../../base/errors.js";
import type { Removal } from "../../drivers/capabilities.js";
import type { Refusal } from "../../drivers/driver.js";
import type { Found } from "../../drivers/observed.js";
import { disksOnGoneHost, type Loss } from "../../model/loss.js";
import type { Mark } from "../../model/mark.js";
import { type Claimant, describeStacks, isOwnedBy, letGo, ownersOf } from "../../model/owners.js";
import type { Refresh } from "../graph.js";
import type { Blocked } from "../plan.js";
import type { Presence } from "../state/presence.js";
import { type Member, memberOf, type RemoveTask, recordedMember, stepFor } from "../task.js";

/** What a driver said of one deletion, or why it could not be asked. */
export type Assessment = Removal | Refusal | { unreachable: string };

export interface RemovalRules {
  /** Only VMs with this token are deleted. */
  owner: Claimant | undefined;
  /** All of them, or those with these names. */
  deleteKeptDisks: boolean | readonly string[];
  /** Disks that are declared as kept, whether or not the mark says so yet. */
  declaredKeep?: ((key: string) => string[]) | undefined;
  /** By uid. */
  assessments?: ReadonlyMap<string, Assessment> | undefined;
}

export interface Removals {
  tasks: RemoveTask[];
  /** With those that stay. */
  members: Member[];
  /** The marks of VMs that stay for another stack. */
  refreshes: Refresh[];
  blocked: Blocked[];
  /** What the drivers refuse to delete. */
  problems: Problem[];
  warnings: string[];
}

type Decided = Exclude<Presence, { status: "unknown" | "conflict" }>;

function memberFor(key: string, presence: Presence): Member | undefined {
  if (presence.status === "present" || presence.status === "retained") return memberOf(presence.guest, presence.record);
  if (!presence.record) return undefined;
  return {
    ...recordedMember(presence.record, key),
    guest: presence.status === "absent" ? presence.remnant : undefined,
  };
}

/** What a deletion loses where the driver cannot be asked. */
export function presumedLosses({ phase, disks }: Found, keep: readonly string[]): Loss[] {
  if (phase === "remnant") return [{ kind: "other", what: "the volumes it left" }];
  const doomed = disks.filter(({ name }) => !keep.includes(name)).map(({ name }): Loss => ({ kind: "disk", name }));
  return phase === "retained" ? doomed : [{ kind: "root-disk" }, ...doomed];
}

function disksToKeep(key: string, presence: Decided, mark: Mark, rules: RemovalRules): string[] {
  const { deleteKeptDisks } = rules;
  if (deleteKeptDisks === true) return [];
  // A retained find has no other disks, whatever its mark says.
  if (presence.status === "retained")
    return presence.guest.disks.map(({ name }) => name).filter((name) => !(deleteKeptDisks || []).includes(name));
  const marked = mark.disks.filter(({ keep }) => keep).map(({ name }) => name);
  return [...new Set([...marked, ...(rules.declaredKeep?.(key) ?? [])])];
}

/** What deleting it costs and why it is done, or nothing if it stays. */
function priceRemoval(
  presence: Decided,
  keep: string[],
  { deleteKeptDisks }: RemovalRules,
): { losses: Loss[]; reason: string | null } | undefined {
  if (presence.status === "present") {
    return { losses: presumedLosses(presence.guest, keep), reason: presence.guest.mark.spare ? "a spare" : null };
  }
  if (presence.status === "retained") {
    if (deleteKeptDisks)
      return { losses: presumedLosses(presence.guest, keep), reason: "the kept disks of a deleted VM" };
    return presence.record && { losses: [], reason: "its deletion is unfinished" };
  }
  const { lostHost, remnant, record } = presence;
  if (lostHost !== undefined) return { losses: [disksOnGoneHost(lostHost)], reason: "its host is gone" };
  if (!remnant) return { losses: [], reason: "it is already gone, and its values are freed" };
  if (keep.length > 0) return undefined;
  return { losses: record?.created ? presumedLosses(remnant, []) : [], reason: "only its leftovers remain" };
}

function addRemoval(removals: Removals, member: Member, mark: Mark, presence: Decided, rules: RemovalRules): void {
  const { key } = member;
  const keep = disksToKeep(key, presence, mark, rules);
  const price = priceRemoval(presence, keep, rules);
  if (!price) {
    if (presence.status === "absent")
      removals.warnings.push(
        `${key} is gone, but its leftovers may hold kept disks, so they stay until deleteKeptDisks.`,
      );
    return;
  }
  const assessment = rules.assessments?.get(member.uid) ?? { losses: price.losses };
  if ("unreachable" in assessment) {
    removals.blocked.push({ key, reason: assessment.unreachable });
  } else if ("refused" in assessment) {
    removals.problems.push(...assessment.refused.map(({ message }) => ({ path: key, message })));
  } else {
    removals.warnings.push(...(assessment.warnings ?? []));
    const isVm = presence.status === "present";
    const downtime = isVm && presence.guest.state !== "stopped" ? "stop" : "none";
    const isOnGoneHost = presence.status === "absent" && presence.lostHost !== undefined;
    const losses = mark.spare ? [] : isOnGoneHost ? price.losses : assessment.losses;
    const step = stepFor(member, { action: "delete", downtime, losses, reason: price.reason });
    const hooks = isVm || (presence.status === "absent" && member.record?.created === true);
    removals.tasks.push({ kind: "remove", step, member, keep, disruptive: isVm, hooks });
  }
}

/** Plans the deletion of VMs that a fleet owns and no longer wants. */
export function planRemovals(unwanted: Iterable<[string, Presence]>, rules: RemovalRules): Removals {
  const removals: Removals = { tasks: [], members: [], refreshes: [], blocked: [], problems: [], warnings: [] };
  for (const [key, presence] of unwanted) {
    const member = memberFor(key, presence);
    const mark = member?.guest?.mark ?? member?.record?.mark;
    if (member) removals.members.push(member);
    if (mark && rules.owner !== undefined && !isOwnedBy(mark, rules.owner.owner)) {
      if (presence.status === "present") removals.warnings.push(`${key} has another owner, so it is left alone.`);
    } else if (presence.status === "unknown" || presence.status === "conflict") {
      removals.blocked.push({ key, reason: presence.reason });
    } else if (member && mark?.coOwners && rules.owner && !rules.owner.takeOver && presence.status === "present") {
      const rest = letGo(mark, rules.owner.owner);
      removals.refreshes.push({ member, mark: { ...mark, ...rest }, isHandover: true });
      removals.warnings.push(`${key} is not deleted, because ${describeStacks(ownersOf(rest))} still has it.`);
    } else if (member && mark) addRemoval(removals, member, mark, presence, rules);
  }
  return removals;
}
