import { DroverError } from "../../../base/errors.js";
import { sameJson } from "../../../base/json.js";
import type { Found } from "../../../drivers/observed.js";
import type { Mark } from "../../../model/mark.js";
import type { Member } from "../../../plan/task.js";
import { vanished } from "../../observe/members.js";
import type { Session } from "../../session.js";
import { persist, writeVm } from "../writes.js";

const looksOf = ({ name, nics }: Found): unknown => [name, nics.map(({ mac }) => mac)];

/** Gives an unmanaged VM its first mark. An id can be reused, so it must still look like the one that was planned. */
export async function adopt(session: Session, member: Member, planned: Found, mark: Mark): Promise<void> {
  const { id, host, name } = planned;
  await persist(session, member, async () => {
    const { found } = await session.lookup(member.driver, [{ uid: member.uid, id, host }]);
    const copies = found.filter((guest) => guest.id === id && guest.phase !== "remnant");
    if (copies.some((copy) => copy.mark?.uid === member.uid)) return;
    const [now, twin] = copies;
    if (!now || twin || now.mark || now.unreadableMark || now.opaque) throw vanished(member);
    if (!sameJson(looksOf(now), looksOf(planned))) throw vanished(member);
    if (now.phase === "busy" || now.phase === "unconfirmed") {
      throw new DroverError("busy", `${name} is busy (${now.reason ?? now.phase}). Adopt it later.`, {
        retryable: true,
      });
    }
    await writeVm(session, member, "the adoption", (driver, context) => driver.writeMark(now, mark, context));
  });
  await session.runtime.books.disowned.update(`${member.driver}/${id}`, () => undefined, { signal: session.signal });
}
