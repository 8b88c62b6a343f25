import { DroverError } from "../../../base/errors.js";
import { beginFailover, endFailover, lostHostOf } from "../../../model/pending.js";
import type { FailoverTask } from "../../../plan/task.js";
import { lookAt } from "../../observe/members.js";
import { noteOutdated } from "../outages.js";
import { type Executing, type Handler, persist, recordSettled, saveRecord, updateMark, writeVm } from "../writes.js";
import { setPower } from "./power.js";

/** Starts one VM away from a host that is known to be off. The record names the new host before the VM is there. */
export function failoverHandler(executing: Executing, { member, takeover, runs }: FailoverTask): Handler {
  const { session, storeId } = executing;
  const driver = session.runtime.driver(member.driver);

  async function takeOver({ lost, to }: NonNullable<FailoverTask["takeover"]>): Promise<void> {
    const presence = (await lookAt(session, [member])).get(member);
    if (presence?.status === "conflict") throw new DroverError("conflict", presence.reason);
    const seenOn = presence?.status === "present" ? presence.guest.host : null;
    // A platform that knows where its VMs are goes on listing them on the dead host.
    if (seenOn === lost.host && !driver.traits.uniqueIds) {
      throw new DroverError("plan-changed", `${lost.host} is back, and ${member.key} is on it. Apply its fleet.`);
    }
    const host = seenOn === null || seenOn === lost.host ? to : seenOn;
    const mark = { ...beginFailover(lost.mark, lost.host, host), store: storeId };
    const target = { to: host, mark, state: runs ? "running" : "stopped" } as const;
    await writeVm(session, member, "the failover", async ({ capabilities }, context) => {
      if (capabilities?.failover) return capabilities.failover.takeOver(lost, target, context);
      throw new DroverError("unsupported", `The driver "${driver.name}" cannot start a VM on another host.`);
    });
  }

  return {
    async prepare() {
      if (takeover && member.record) await saveRecord(session, member, { ...member.record, takeover: takeover.to });
    },
    async change() {
      if (takeover) await persist(session, member, () => takeOver(takeover));
      else if (runs) await setPower(session, member, "running");
      if (member.guest) await noteOutdated(session, [member.guest]);
    },
    async commit() {
      const guest = await updateMark(executing, member, (have) =>
        lostHostOf(have.mark) === undefined || have.phase === "unconfirmed" ? undefined : endFailover(have.mark, have),
      );
      await recordSettled(session, member, guest);
    },
  };
}
