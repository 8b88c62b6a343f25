import { DroverError, isDroverError } from "../../../base/errors.js";
import { pendingMove } from "../../../model/pending.js";
import { claimsOf, guestOf, recordOf, uniqueClaims } from "../../../plan/state/world.js";
import type { RemoveTask } from "../../../plan/task.js";
import type { ChangeContext } from "../../../rollout/job.js";
import { decide } from "../../observe/members.js";
import { assertRemovable } from "../../observe/removals.js";
import { isVm } from "../../observe/views.js";
import { type Executing, type Handler, markPending, persist, release, saveRecord } from "../writes.js";
import { migrateHandler } from "./migrate.js";

/** Deletes one VM. Its values are freed, and its record dropped, only once it is confirmed gone. */
export function removeHandler(executing: Executing, task: RemoveTask): Handler {
  const { member, keep, disruptive } = task;
  const { session } = executing;
  let claims = member.record?.claims ?? [];

  async function removeOnce(room: ChangeContext): Promise<void> {
    const presence = await decide(session, member);
    if (presence.status === "present" && !disruptive) {
      throw new DroverError("plan-changed", `${member.key} was gone when it was planned, and is back. Plan again.`);
    }
    const have = presence.status === "absent" ? presence.remnant : presence.guest;
    if (have) await assertRemovable(session, task, have);
    if (have?.state === "running") await room.assertRoom();
    if (have?.mark) claims = uniqueClaims([...claims, ...claimsOf(have.mark)]);
    for (const copy of presence.status === "present" ? presence.stale : []) {
      await session.write(member, "the removal of a stale copy", async (driver, context) =>
        driver.discard?.(copy, context),
      );
    }
    // A remnant has no mark to keep disks under, so all of it stays.
    if (have && !(have.phase === "remnant" && keep.length > 0)) {
      const kept = keep.filter((name) => have.disks.some((disk) => disk.name === name));
      await session.write(member, "the deletion", (driver, context) => driver.remove(have, kept, context));
    }
    const { found } =
      have && keep.length > 0
        ? await session.lookup(member.driver, [{ uid: member.uid, id: have.id, host: have.host }])
        : { found: [] };
    const retained = found.find(({ phase, mark }) => phase === "retained" && mark?.uid === member.uid);
    member.guest = retained && guestOf(retained, member.driver);
  }

  /** Until a move has ended, no copy counts as stale, and one would outlive the VM. A silent host is no reason to wait. */
  async function endEarlierMove(room: ChangeContext): Promise<void> {
    const move = migrateHandler(executing, {
      ...task,
      kind: "migrate",
      to: undefined,
      disruptive: false,
      hooks: false,
    });
    try {
      await move.change(room);
      await move.commit();
    } catch (error) {
      if (!isDroverError(error, "unreachable")) throw error;
    }
  }

  return {
    async prepare() {
      claims = member.record?.claims ?? [];
      if (!isVm(member)) return;
      const guest = await markPending(executing, member, "delete");
      if (guest.mark) await saveRecord(session, member, recordOf(guest, guest.mark, claims));
    },
    async change(room) {
      if (isVm(member) && pendingMove(member.guest?.mark)) await endEarlierMove(room);
      await persist(session, member, () => removeOnce(room));
    },
    async commit() {
      await release(session, claims);
      await saveRecord(session, member, undefined);
    },
  };
}
