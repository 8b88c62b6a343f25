import * as z from "zod/mini";
import type { CallOptions, WriteOptions } from "../../base/call.js";
import { DroverError, ValidationError } from "../../base/errors.js";
import { fields, parse } from "../../base/schema.js";
import { suggest } from "../../base/text.js";
import type { Mark } from "../../model/mark.js";
import type { Vm } from "../../model/vm.js";
import type { Census } from "../../plan/state/census.js";
import { describeCopies, isCopy, isMarked, type Presence } from "../../plan/state/presence.js";
import { type Guest, recordOf } from "../../plan/state/world.js";
import { type Member, memberOf, recordedMember } from "../../plan/task.js";
import { noteKeys, releaseUnused, syncStore } from "../execute/sync.js";
import { release, saveRecord, writeVm } from "../execute/writes.js";
import { toVm } from "../observe/views.js";
import { survey } from "../observe/world.js";
import type { Runtime } from "../runtime.js";
import { type Session, withSession } from "../session.js";
import { checkOptions, word } from "./call-options.js";

/** The options of `cluster.resolve`. */
export interface ResolveOptions extends WriteOptions {
  /** The copy that is the real VM, by its id, its host or both. */
  keep: { id?: string | number; host?: string };
}

/** The record of an earlier VM of the key, which a restored store may have, would take the key back once it is free. */
async function dropIfGone(session: Session, presence: Presence): Promise<void> {
  const { record } = presence;
  if (!record || presence.status !== "absent" || presence.remnant || presence.lostHost !== undefined) return;
  await release(session, record.claims);
  await saveRecord(session, recordedMember(record), undefined);
}

function withKey<T>(
  runtime: Runtime,
  target: { fleet: string; key: string },
  signal: AbortSignal | undefined,
  work: (session: Session, presence: Presence, storeId: string) => Promise<T>,
): Promise<T> {
  const { fleet, key } = parse(fields({ fleet: word, key: word }), target, "The VM's fleet and key");
  return withSession(runtime, { fleets: [fleet], signal }, async (session) => {
    const seen = await survey(session);
    const { byKey, doubt, superseded } = seen.censuses.get(fleet) as Census;
    const presence = byKey.get(key);
    const reason = presence?.status === "unknown" ? presence.reason : presence ? undefined : doubt;
    if (reason) throw new DroverError("blocked", `${key} cannot be decided now. ${reason}`, { vm: key });
    if (!presence)
      throw new DroverError(
        "not-found",
        `The fleet "${fleet}" has no VM "${key}". ${suggest(key, [...byKey.keys()])}`,
        { vm: key },
      );
    for (const [it, earlier] of superseded) if (it === key) await dropIfGone(session, earlier);
    return work(session, presence, (await syncStore(session, seen)).storeId);
  });
}

const unmark = (session: Session, member: Member, guest: Guest): Promise<unknown> =>
  session.write(member, "the removal of a mark", (driver, context) => driver.writeMark(guest, undefined, context));

/** The VM goes on using its addresses, so they stay taken, and pass to whoever adopts it. */
async function forget(
  session: Session,
  member: Member,
  id: string | undefined,
  mark: Mark,
  marked?: Guest,
): Promise<void> {
  const last: Mark = { ...mark, pending: undefined, owner: undefined };
  if (id !== undefined)
    await session.runtime.books.disowned.update(`${member.driver}/${id}`, () => last, { signal: session.signal });
  if (marked) await unmark(session, member, marked);
  await saveRecord(session, member, undefined);
  await noteKeys(session, [{ member }], []);
}

export async function disown(runtime: Runtime, fleet: string, key: string, options: CallOptions = {}): Promise<Vm> {
  checkOptions("disown", options);
  return withKey(runtime, { fleet, key }, options.signal, async (session, presence) => {
    const { record } = presence;
    const clones = presence.status === "conflict" ? presence.copies.filter(isMarked).filter(isCopy) : [];
    for (const clone of clones) await unmark(session, memberOf(clone, undefined), clone);
    if (clones[0]) return toVm(memberOf(clones[0], undefined));

    if (presence.status === "absent" && presence.lostHost !== undefined && record) {
      const lost = recordedMember(record, key);
      const vm = toVm(lost);
      await forget(session, lost, record.id, record.mark);
      return vm;
    }

    const guest =
      presence.status === "present" ? presence.guest : presence.status === "conflict" ? presence.unmarked : undefined;
    const mark = guest?.mark ?? record?.mark;
    if (!guest || !mark) {
      const why =
        presence.status === "conflict" ? presence.reason : "It does not exist; an apply without it frees its values.";
      throw new DroverError(
        presence.status === "conflict" ? "conflict" : "not-found",
        `${key} cannot be disowned. ${why}`,
        { vm: key },
      );
    }
    const hasStaleCopy = presence.status === "present" && presence.stale.length > 0;
    if (guest.phase === "busy" || guest.phase === "unconfirmed" || hasStaleCopy) {
      const why = hasStaleCopy
        ? "It has a stale copy. Remove that with cluster.resolve()"
        : "A change of it is under way. Finish that";
      throw new DroverError("busy", `${key} cannot be disowned. ${why} first.`, { vm: key });
    }
    // No apply will finish its change now, and only the record knows what that took or meant to free.
    if (presence.status === "present") await releaseUnused(session, presence);
    const member = { ...memberOf({ ...guest, mark }, record), key };
    const vm = toVm(member);
    await forget(session, member, guest.id, mark, guest.mark && guest);
    return vm;
  });
}

export async function resolve(runtime: Runtime, fleet: string, key: string, options: ResolveOptions): Promise<Vm> {
  checkOptions("resolve", options, {
    keep: fields({ id: z.optional(z.union([word, z.int()])), host: z.optional(word) }),
  });
  const { id, host } = options.keep;
  return withKey(runtime, { fleet, key }, options.signal, async (session, presence, storeId) => {
    const copies: Guest[] =
      presence.status === "conflict"
        ? presence.copies
        : presence.status === "present"
          ? [presence.guest, ...presence.stale]
          : [];
    const [kept, second] = copies.filter(
      (copy) => (id === undefined || copy.id === String(id)) && (host === undefined || copy.host === host),
    );
    if (!kept || second) {
      const message = `This must match exactly one of: ${describeCopies(copies) || "(none exists)"}.`;
      throw new ValidationError("The call to resolve", [{ path: "keep", message }]);
    }
    const unreadable = copies.find(({ unreadableMark }) => unreadableMark)?.unreadableMark;
    if (unreadable) throw unreadable.error;
    const previous = kept.mark ?? presence.record?.mark;
    if (!previous)
      throw new DroverError("not-owned", `VM ${kept.id} has no mark and no record. Adopt it instead.`, { vm: key });
    const member =
      presence.record?.mark.uid === previous.uid
        ? recordedMember(presence.record)
        : memberOf({ ...kept, mark: previous }, undefined);

    // The others go first: if this is cut off, what is left is still a conflict or is the chosen copy.
    for (const copy of copies.filter((other) => other !== kept)) {
      const owner = { ...member, driver: copy.driver };
      if (copy.id === kept.id)
        await session.write(owner, "the removal of a copy", async (driver, context) => driver.discard?.(copy, context));
      else await unmark(session, owner, copy);
      if (copy.mark && copy.mark.uid !== previous.uid)
        await saveRecord(session, { ...owner, uid: copy.mark.uid }, undefined);
    }
    if (
      presence.record &&
      presence.record.mark.uid !== previous.uid &&
      presence.status === "conflict" &&
      presence.unmarked
    )
      await forget(session, recordedMember(presence.record), presence.unmarked.id, presence.record.mark);
    const generation = 1 + Math.max(...[presence.record, ...copies].map((it) => it?.mark?.generation ?? 0));
    const heldOn = kept.state === "running" ? undefined : (kept.host ?? undefined);
    const mark = { ...previous, id: kept.id, generation, store: storeId, heldOn };
    const guest = await writeVm(session, member, "the mark", (driver, context) =>
      driver.writeMark(kept, mark, context),
    );
    await saveRecord(session, member, recordOf(guest, mark, member.record?.claims));
    return toVm(member);
  });
}
