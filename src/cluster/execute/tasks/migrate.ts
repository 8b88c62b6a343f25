import { DroverError, isDroverError, throwIfAborted } from "../../../base/errors.js";
import type { Mark } from "../../../model/mark.js";
import {
  atRest,
  beginChange,
  beginMove,
  endMove,
  isPending,
  type PendingMove,
  pendingMove,
} from "../../../model/pending.js";
import type { MarkedGuest } from "../../../plan/state/presence.js";
import type { MigrateTask } from "../../../plan/task.js";
import type { ChangeContext } from "../../../rollout/job.js";
import { fresh } from "../../observe/members.js";
import type { Session } from "../../session.js";
import { type Executing, type Handler, persist, recordSettled, updateMark, writeVm } from "../writes.js";
import { setPower } from "./power.js";

/** The other host of a move that was cut off, if that is gone for good and the VM is at rest without it. */
async function findGoneEnd(
  session: Session,
  have: MarkedGuest,
  { from, to }: Omit<PendingMove, "resume">,
): Promise<string | undefined> {
  const { driver, mark, id, host, phase, state } = have;
  if (phase === "busy" || (state !== "running" && state !== "stopped")) return undefined;
  const { goneHosts } = session.runtime.settings;
  const gone = [from, to].find((end) => end !== host && goneHosts.includes(end));
  if (gone === undefined) return undefined;
  const { silent } = await session.lookup(driver, [{ uid: mark.uid, id, host: gone }]);
  return silent.some((it) => it.host === gone) ? gone : undefined;
}

/** Moves one VM. The mark names both hosts first, so that a rerun can finish or undo a move that was cut off. */
export function migrateHandler(executing: Executing, { member, to, stops, disruptive, hooks }: MigrateTask): Handler {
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
      ).catch(async (error: unknown) => {
        const gone = isDroverError(error, "unreachable") ? await findGoneEnd(session, have, hosts) : undefined;
        if (gone === undefined) throw error;
        session.warnings.add(
          `${member.key} stays on ${have.host}. Its migration could not be cleaned up, as ${gone} is gone. Check its autostart.`,
        );
        return have;
      });
      const mayRun = !stops && (hooks || to !== undefined);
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
    if (stops) await setPower(session, member, "stopped", room);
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
      const guest = await updateMark(executing, member, ({ mark, host, state, phase }) => {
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
      // If the VM arrives without this runner and that host is then lost, only the store can say where its disks are.
      if (pendingMove(guest.mark)) await recordSettled(session, member, guest);
    },
    async change(room) {
      if (to !== undefined) await session.withPermit(member, () => move(to, room));
      else await finishEarlier();
    },
    commit: close,
  };
}
