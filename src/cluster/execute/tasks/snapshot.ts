import { DroverError } from "../../../base/errors.js";
import type { SnapshotCapability } from "../../../drivers/capabilities.js";
import { describeLosses, lossesBeyond } from "../../../model/loss.js";
import { beginFreeze, beginRestore, endFreeze, endSnapshot, mayBeFrozen, owingStart } from "../../../model/pending.js";
import { restoredMark } from "../../../plan/snapshots/restore.js";
import type { Member, SnapshotTask } from "../../../plan/task.js";
import type { ChangeContext } from "../../../rollout/job.js";
import { fresh } from "../../observe/members.js";
import type { Session } from "../../session.js";
import { noteRestarted } from "../restart-progress.js";
import { type Executing, type Handler, persist, recordSettled, updateMark, writeVm } from "../writes.js";
import { setPower } from "./power.js";
import { confirmChange } from "./settle.js";

export function snapshotsOf({ runtime }: Session, { driver, key }: Member): SnapshotCapability {
  const capability = runtime.driver(driver).capabilities?.snapshots;
  if (capability) return capability;
  throw new DroverError(
    "unsupported",
    `The driver "${driver}" of ${key} has no snapshots. Leave its VMs out with keys or group.`,
    { vm: key },
  );
}

/** Undoes the freeze that a snapshot may have left when it was cut off. */
export async function thaw(session: Session, member: Member): Promise<void> {
  if (!mayBeFrozen(member.guest?.mark)) return;
  await persist(session, member, async () => {
    const have = await fresh(session, member);
    if (have.state === "stopped") return;
    await session.write(member, "the thaw", (_, context) => snapshotsOf(session, member).thaw(have, context));
  });
}

/** Takes, restores or deletes one snapshot. The mark says first what a kill would leave: a freeze, a stop or half a restore. */
export function snapshotHandler(executing: Executing, task: SnapshotTask): Handler {
  const { session } = executing;
  const { member, step, isOutstanding, stops, runs } = task;
  const { action, name } = step.snapshot;
  const snapshots = snapshotsOf(session, member);

  async function assertAsPlanned(): Promise<void> {
    const have = await fresh(session, member);
    const cost = await session.read(member.driver, `the check of the snapshot "${name}"`, (_, context) =>
      snapshots.assess(have, { action, name }, context),
    );
    if ("refused" in cost) throw new DroverError("unsupported", cost.refused.map(({ message }) => message).join(" "));
    const more = lossesBeyond(cost.losses, step);
    if (more.length > 0)
      throw new DroverError("plan-changed", `This would now also lose ${describeLosses(more)}. Run it again.`);
    const isStopping = action === "restore" || cost.downtime === "restart";
    if (isStopping && have.state !== "stopped" && !task.disruptive) {
      throw new DroverError("plan-changed", `${member.key} would now have to stop. Run it again.`);
    }
  }

  async function take(): Promise<void> {
    const { createdAt, consistency } = await persist(session, member, async () => {
      await updateMark(executing, member, ({ mark, state }) => (state === "stopped" ? undefined : beginFreeze(mark)));
      const have = await fresh(session, member);
      return session.write(member, "the snapshot", (_, context) => snapshots.take(have, name, context));
    });
    step.snapshot = { action, name, createdAt, consistency };
  }

  async function restore(): Promise<void> {
    await updateMark(executing, member, ({ mark, host }) => beginRestore(mark, host, runs));
    await persist(session, member, async () => {
      const have = await fresh(session, member);
      if (have.state !== "stopped")
        throw new DroverError("plan-changed", `${member.key} was started meanwhile. Run it again.`);
      const mark = { ...restoredMark(have.mark, task.restoresTo), generation: have.mark.generation + 1 };
      await writeVm(session, member, "the restore", (_, context) => snapshots.restore(have, name, mark, context));
    });
    // From here on a rerun must not take the disks back again, since the guest may have written to them.
    await noteRestarted(session, member, task.runId);
    if (runs) await updateMark(executing, member, ({ mark, host }) => owingStart(mark, host));
  }

  const remove = (): Promise<void> =>
    persist(session, member, async () => {
      const have = await fresh(session, member);
      await session.write(member, "the deletion of a snapshot", (_, context) => snapshots.remove(have, name, context));
    });

  async function change(room: ChangeContext): Promise<void> {
    if (isOutstanding) await assertAsPlanned();
    if (stops) await setPower(session, member, "stopped", room);
    try {
      // A deletion also clears away a snapshot that was half made.
      if (action === "delete") await remove();
      else if (isOutstanding) await (action === "take" ? take() : restore());
    } catch (error) {
      // The disks are as they were, so the guest can go on. What fails here stays noted in the mark for a rerun.
      if (action !== "restore" && !session.signal.aborted) await resume().catch(() => {});
      throw error;
    }
    if (task.hooks) await setPower(session, member, "running");
  }

  async function resume(): Promise<void> {
    await thaw(session, member);
    await updateMark(executing, member, ({ mark }) => (mayBeFrozen(mark) ? endFreeze(mark) : undefined));
    if (task.hooks) await setPower(session, member, "running");
  }

  return {
    async prepare() {
      await thaw(session, member);
      if (!stops) return;
      if (action === "restore") await confirmChange(session, member);
      if (runs)
        await updateMark(executing, member, ({ mark, host, state }) =>
          state === "stopped" ? undefined : owingStart(mark, host),
        );
    },
    // One permit for all the writes, or the VM would wait for the next while it is down.
    change: (room) => session.withPermit(member, () => change(room)),
    async commit() {
      const isOwn = task.hooks || action === "restore";
      const guest = await updateMark(executing, member, (have) =>
        isOwn ? endSnapshot(have.mark, have) : mayBeFrozen(have.mark) ? endFreeze(have.mark) : undefined,
      );
      await recordSettled(session, member, guest);
    },
  };
}
