import type { Problem } from "../base/errors.js";
import { type Claimant, describeStacks, isOwnedBy, letGo, ownersOf } from "../model/owners.js";
import type { Blocked } from "./plan.js";
import type { Standing } from "./standing.js";
import { type Member, memberOf, type Refresh, type RemoveTask, recordedMember, stepFor } from "./work.js";

export interface RemovalRules {
  /** Only VMs with this token are deleted. */
  owner: Claimant | undefined;
  deleteKeptDisks: boolean;
  /** Disks that are declared as kept, whether or not the mark says so yet. */
  declaredKeep?: ((key: string) => string[]) | undefined;
}

export interface Removals {
  tasks: RemoveTask[];
  /** With those that stay. */
  members: Member[];
  /** The marks of VMs that stay for another stack. */
  refreshes: Refresh[];
  blocked: Blocked[];
  problems: Problem[];
  warnings: string[];
}

function memberFor(key: string, standing: Standing): Member | undefined {
  if (standing.status === "present" || standing.status === "retained") return memberOf(standing.guest, standing.record);
  if (!standing.record) return undefined;
  return {
    ...recordedMember(standing.record, key),
    guest: standing.status === "absent" ? standing.remnant : undefined,
  };
}

/** Plans the deletion of VMs that a fleet owns and no longer wants. */
export function planRemovals(unwanted: Iterable<[string, Standing]>, rules: RemovalRules): Removals {
  const removals: Removals = { tasks: [], members: [], refreshes: [], blocked: [], problems: [], warnings: [] };
  for (const [key, standing] of unwanted) {
    const member = memberFor(key, standing);
    const mark = member?.guest?.mark ?? member?.record?.mark;
    if (member) removals.members.push(member);
    if (mark && rules.owner !== undefined && !isOwnedBy(mark, rules.owner.owner)) {
      if (standing.status === "present") removals.warnings.push(`${key} has another owner, so it is left alone.`);
      continue;
    }
    if (standing.status === "unknown" || standing.status === "conflict") {
      removals.blocked.push({ key, reason: standing.reason });
      continue;
    }
    if (!member || !mark) continue;
    if (rules.owner && !rules.owner.takeOver && mark.coOwners && standing.status === "present") {
      const rest = letGo(mark, rules.owner.owner);
      removals.refreshes.push({ member, mark: { ...mark, ...rest } });
      removals.warnings.push(`${key} is not deleted, because ${describeStacks(ownersOf(rest))} still has it.`);
      continue;
    }

    const kept = new Set([
      ...mark.disks.filter((d) => d.keep).map((d) => d.name),
      ...(rules.declaredKeep?.(key) ?? []),
    ]);
    const keep = rules.deleteKeptDisks ? [] : [...kept];
    const doomed = (member.guest?.disks ?? [])
      .filter(({ name }) => !keep.includes(name))
      .map(({ name }) => `disk ${name}`);
    const add = (loses: string[], reason: string | null): void => {
      if (mark.rules.protect && loses.length > 0) {
        const message = "It is protected, so it is not deleted. Apply it with protect: false first, or disown it.";
        removals.problems.push({ path: key, message });
      }
      const { guest, record } = member;
      const isVm = standing.status === "present";
      const downtime = isVm && guest?.state !== "stopped" ? "stop" : "none";
      const step = stepFor(member, { action: "delete", downtime, loses: mark.spare ? [] : loses, reason });
      const hooks = isVm || (standing.status === "absent" && record?.created === true);
      removals.tasks.push({ kind: "remove", step, member, keep, disruptive: isVm, hooks });
    };

    if (standing.status === "present") add(["root disk", ...doomed], mark.spare ? "a spare" : null);
    else if (standing.status === "retained") {
      if (rules.deleteKeptDisks) add(doomed, "the kept disks of a deleted VM");
      else if (standing.record) add([], "its deletion is unfinished");
    } else if (standing.lostHost !== undefined) add([`its disks on ${standing.lostHost}`], "its host is gone");
    else if (!standing.remnant) add([], "it is already gone, and its values are freed");
    else if (keep.length === 0)
      add(standing.record?.created ? ["the volumes it left"] : [], "only its leftovers remain");
    else
      removals.warnings.push(
        `${key} is gone, but its leftovers may hold kept disks, so they stay until deleteKeptDisks.`,
      );
  }
  // A retained find has no other disks, whatever its mark says.
  for (const task of removals.tasks) {
    const { guest } = task.member;
    if (guest?.phase === "retained" && !rules.deleteKeptDisks) task.keep = guest.disks.map(({ name }) => name);
  }
  return removals;
}
