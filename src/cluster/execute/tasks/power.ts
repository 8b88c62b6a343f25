import { atRest, pendingChange } from "../../../model/pending.js";
import type { Member, PowerTask } from "../../../plan/task.js";
import type { ChangeContext } from "../../../rollout/job.js";
import { fresh } from "../../observe/members.js";
import type { Session } from "../../session.js";
import { noteRestarted } from "../restart-progress.js";
import { type Executing, type Handler, markPending, persist, recordSettled, updateMark, writeVm } from "../writes.js";

export function setPower(
  session: Session,
  member: Member,
  state: "running" | "stopped",
  room?: ChangeContext,
): Promise<void> {
  return persist(session, member, async () => {
    const have = await fresh(session, member);
    if (have.state === state) return;
    await room?.assertRoom();
    await writeVm(session, member, state === "running" ? "the start" : "the shutdown", (driver, context) =>
      driver.power(have, state, context),
    );
  });
}

/** Restarts, stops or starts one VM as it is. */
export function powerHandler(executing: Executing, { member, change, restartId }: PowerTask): Handler {
  const { session } = executing;

  return {
    async prepare() {
      await markPending(executing, member, "restart");
    },
    // One permit for both writes, or the VM would wait for the second while it is down.
    change: (room) =>
      session.withPermit(member, async () => {
        if (change !== "start") await setPower(session, member, "stopped", room);
        if (change !== "stop") await setPower(session, member, "running");
      }),
    async commit() {
      if (restartId !== undefined) await noteRestarted(session, member, restartId);
      const guest = await updateMark(executing, member, (have) =>
        pendingChange(have.mark) === "restart" ? atRest(have.mark, have) : undefined,
      );
      await recordSettled(session, member, guest);
    },
  };
}
