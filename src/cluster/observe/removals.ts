import { mapLimited } from "../../base/concurrency.js";
import { DroverError, isDroverError } from "../../base/errors.js";
import type { Removal } from "../../drivers/capabilities.js";
import type { Refusal } from "../../drivers/driver.js";
import type { Found } from "../../drivers/observed.js";
import { describeLosses, type Loss, lossesBeyond } from "../../model/loss.js";
import {
  type Assessment,
  planRemovals,
  presumedLosses,
  type RemovalRules,
  type Removals,
} from "../../plan/fleet/removals.js";
import type { Presence } from "../../plan/state/presence.js";
import type { RemoveTask } from "../../plan/task.js";
import type { Session } from "../session.js";

const READS_AT_ONCE = 16;

async function assess(session: Session, { member, keep }: RemoveTask, have: Found): Promise<Removal | Refusal> {
  const kept = keep.filter((name) => have.disks.some((disk) => disk.name === name));
  const { removal, snapshots } = session.runtime.driver(member.driver).capabilities ?? {};
  return session.read(member.driver, `the check for the deletion of ${member.key}`, async (_, context) => {
    if (removal) return removal.assess(have, kept, context);
    const found = have.phase === "remnant" || have.phase === "retained" ? [] : await snapshots?.list(have, context);
    return {
      losses: [...presumedLosses(have, kept), ...(found ?? []).map(({ name }): Loss => ({ kind: "snapshot", name }))],
    };
  });
}

/** Plans deletions with what each driver says that they would destroy. */
export async function planAssessedRemovals(
  session: Session,
  unwanted: readonly [string, Presence][],
  rules: RemovalRules,
): Promise<Removals> {
  const assessments = new Map<string, Assessment>();
  await mapLimited(planRemovals(unwanted, rules).tasks, READS_AT_ONCE, async (task) => {
    const { uid, guest } = task.member;
    if (!guest || task.step.loses.length === 0) return;
    try {
      assessments.set(uid, await assess(session, task, guest));
    } catch (error) {
      if (!isDroverError(error, "unreachable")) throw error;
      assessments.set(uid, { unreachable: error.message });
    }
  });
  return planRemovals(unwanted, { ...rules, assessments });
}

/** Throws if deleting `have` would now destroy more than the task's step names. */
export async function assertRemovable(session: Session, task: RemoveTask, have: Found): Promise<void> {
  const { step, member, disruptive } = task;
  // What an earlier attempt left of a VM was judged with the VM.
  const isLeftover = have.phase === "remnant" || (have.phase === "retained" && (disruptive || step.loses.length === 0));
  if (isLeftover || have.mark?.spare) return;
  const removal = await assess(session, task, have);
  if ("refused" in removal) {
    throw new DroverError("unsupported", removal.refused.map(({ message }) => message).join(" "));
  }
  const more = lossesBeyond(removal.losses, step);
  if (more.length === 0) return;
  throw new DroverError(
    "plan-changed",
    `Deleting ${member.key} would now also lose ${describeLosses(more)}. Plan again.`,
  );
}
