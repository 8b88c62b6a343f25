import { DroverError } from "../../../base/errors.js";
import { sameJson } from "../../../base/json.js";
import type { Verdict } from "../../../drivers/driver.js";
import { atRest, baselineOf, pendingChange, reverted } from "../../../model/pending.js";
import type { MarkedGuest } from "../../../plan/state/presence.js";
import type { ConvergeTask, Member } from "../../../plan/task.js";
import { fresh } from "../../observe/members.js";
import type { Session } from "../../session.js";
import { type Executing, persist, recordSettled, updateMark, writeVm } from "../writes.js";

async function settle(session: Session, member: Member, have: MarkedGuest, verdict: Verdict): Promise<void> {
  const what = verdict.action === "confirm" ? "the confirmation" : "the revert";
  await writeVm(
    session,
    member,
    what,
    async (driver, context) => (await driver.settle?.(have, verdict, context)) ?? have,
  );
}

/** Lets go of what a change kept for a revert. */
export async function confirmChange(session: Session, member: Member): Promise<void> {
  // The change or its gate has only just looked.
  if (!member.guest || member.guest.phase === "settled") return;
  await persist(session, member, async () => {
    const have = await fresh(session, member);
    if (have.phase === "unconfirmed") await settle(session, member, have, { action: "confirm" });
  });
}

/** Whether a change failed without leaving a trace, so that there is nothing to undo. */
function isUnchanged({ phase, cpus, memoryMiB, mark }: MarkedGuest, { step, recipe }: ConvergeTask): boolean {
  const before = baselineOf(mark);
  return (
    phase === "settled" &&
    step.changes.some(({ field }) => field !== "unfinished") &&
    sameJson(
      [cpus, memoryMiB, mark.image, mark.digests],
      [recipe.have?.cpus, recipe.have?.memoryMiB, before?.image, before?.digests],
    )
  );
}

/** Returns a VM to what it was before the task, and starts it. It stays pending until it has passed its gate again. */
export function revertChange(session: Session, task: ConvergeTask): Promise<void> {
  const { member } = task;
  return persist(session, member, async (attempt) => {
    const have = await fresh(session, member);
    const mark = have.phase === "unconfirmed" ? reverted(have.mark) : undefined;
    if (mark) return settle(session, member, have, { action: "revert", mark });
    const wasJustReverted = attempt > 1 && pendingChange(have.mark) === "revert";
    if (!wasJustReverted && !isUnchanged(have, task)) {
      throw new DroverError("unsupported", `The platform holds no earlier state of ${member.key} to return to.`);
    }
    if (have.state === "running") return;
    await writeVm(session, member, "the start", (driver, context) => driver.power(have, "running", context));
  });
}

/** Ends a change that was reverted and has passed its gate again. */
export async function closeReverted(executing: Executing, member: Member): Promise<void> {
  const guest = await updateMark(executing, member, (have) => atRest(have.mark, have));
  await recordSettled(executing.session, member, guest);
}
