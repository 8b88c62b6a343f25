import { DroverError, isDroverError, throwIfAborted } from "../../../base/errors.js";
import type { Mark } from "../../../model/mark.js";
import { atRest, beginChange, beginMove, endMove, isPending, pendingMove } from "../../../model/pending.js";
import type { MigrateTask } from "../../../plan/task.js";
import type { ChangeContext } from "../../../rollout/job.js";
import { fresh } from "../../observe/members.js";
import { type Executing, type Handler, persist, recordSettled, updateMark, writeVm } from "../writes.js";

/** Moves one VM. The mark names both hosts first, so that a rerun can finish or undo a move that was cut off. */
export function migrateHandler(executing: Executing, { member, to, disruptive, hooks }: MigrateTask): Handler {
  const { session } = executing;
  // Someone else has made the move. Its hooks still run, so the mark must say that they are owed.
  let owesOnlyHooks = false;

  function finishEarlier(): Promise<void> {
    return persist(session, member, async () => {
      const have = await fresh(session, member, { evenIfBusy: true });
      const move = pendingMove(have.mark);
      if (!move) return;
      const { resume, ...hosts } = move;
      const settled = await writeVm(
        session,
        member,
        "an earlier migration",
        async (driver, context) => (await driver.finishMigration?.(have, hosts, context)) ?? have,
      );
      const mayRun = hooks || to !== undefined;
      if (!resume || !mayRun || settled.state !== "stopped") return;
      await writeVm(session, member, "the start", (driver, context) => driver.power(settled, "running", context));
    });
  }

  async function close(): Promise<void> {
    const guest = await updateMark(executing, member, (have): Mark | undefined => {
      const { mark } = have;
      if (pendingMove(mark)) return endMove(mark, have);
      return owesOnlyHooks && isPending(mark) ? atRest(mark, have) : undefined;
    });
    await recordSettled(session, member, guest);
  }

  async function move(target: string, room: ChangeContext): Promise<void> {
    const have = await fresh(session, member);
    if (have.host === target) return;
    if (have.state === "running") await room.assertRoom();
    try {
      await writeVm(
        session,
        member,
        "the migration",
        async (driver, context) => (await driver.migrate?.(have, target, context)) ?? have,
      );
    } catch (error) {
      throwIfAborted(session.signal);
      const isRepaired = await finishEarlier().then(
        () => true,
        () => false,
      );
      if (isRepaired && member.guest?.host === target) return;
      // A drained member stays pending, so that a rerun puts it back in service.
      if (isRepaired && !disruptive) await close();
      throw isDroverError(error) ? error : new DroverError("platform", "The migration failed.", { cause: error });
    }
    if (member.guest?.host !== target) {
      throw new DroverError(
        "platform",
        `${member.key} is on ${member.guest?.host}, not on ${target}. See the platform's log.`,
      );
    }
  }

  return {
    async prepare() {
      if (to === undefined) return;
      await finishEarlier();
      await updateMark(executing, member, ({ mark, host, state, phase }) => {
        if (phase === "unconfirmed") {
          throw new DroverError(
            "busy",
            `${member.key} has a change that awaits its health gate. Apply its fleet first.`,
          );
        }
        if (host === to && disruptive && state === "running" && !isPending(mark)) {
          owesOnlyHooks = true;
          return beginChange(mark, "restart", { host, isSettled: true });
        }
        if (host === to || host === null) return undefined;
        return beginMove(mark, { from: host, to, cold: disruptive }, state);
      });
    },
    async change(room) {
      if (to !== undefined) await session.withPermit(member, () => move(to, room));
      else await finishEarlier();
    },
    commit: close,
  };
}
