import { DroverError } from "../../base/errors.js";
import { formatDuration } from "../../base/units.js";
import type { Sighting } from "../../drivers/observed.js";
import { indexGuests, judge, type MarkedGuest, type Presence } from "../../plan/state/presence.js";
import { appendTo, guestOf } from "../../plan/state/world.js";
import type { Member } from "../../plan/task.js";
import type { Session } from "../session.js";
import { orSilent } from "./world.js";

const BUSY_INTERVAL_MS = 1000;

// One sighting answers many callers, and is indexed once.
const indexes = new WeakMap<Sighting, ReturnType<typeof indexGuests>>();

async function lookOn(session: Session, driver: string, members: Member[]): Promise<[Member, Presence][]> {
  const before = members.map(({ guest }) => guest);
  const refs = members.map(({ uid, guest, record }) => {
    const known = guest && guest.phase !== "remnant" ? guest : record;
    return { uid, id: known?.id, host: known?.host };
  });
  const sighting = await orSilent(session, session.lookup(driver, refs));
  const evidenceOf = indexes.get(sighting) ?? indexGuests(sighting.found.map((found) => guestOf(found, driver)));
  indexes.set(sighting, evidenceOf);
  const gone = new Set(session.runtime.settings.goneHosts);
  const silent = sighting.silent.filter(({ host }) => host === null || !gone.has(host));
  const { traits } = session.runtime.driver(driver);

  return members.map((member, index) => {
    const evidence = evidenceOf(member.uid, refs[index]?.id);
    const presence = judge({ ...evidence, record: member.record, silent, traits, gone });
    // A write that ended during the look knows better.
    if ("guest" in presence && member.guest === before[index]) member.guest = presence.guest;
    return [member, presence];
  });
}

/** Where each member stands now. Those that are found get their `guest` renewed. */
export async function lookAt(session: Session, members: readonly Member[]): Promise<Map<Member, Presence>> {
  const byDriver = new Map<string, Member[]>();
  for (const member of members) appendTo(byDriver, member.driver, member);
  const looks = await Promise.all([...byDriver].map(([driver, own]) => lookOn(session, driver, own)));
  return new Map(looks.flat());
}

/** Whether a VM that is still to be adopted runs. With no mark to find it by, it would pass for absent. */
export async function isAdopteeRunning(session: Session, { driver, uid, guest }: Member): Promise<boolean | undefined> {
  const { found, silent } = await orSilent(
    session,
    session.lookup(driver, [{ uid, id: guest?.id, host: guest?.host }]),
  );
  const copies = found.filter(({ id, mark }) => id === guest?.id && (mark?.uid ?? uid) === uid);
  if (copies.some(({ state }) => state === "running")) return true;
  return silent.length > 0 || copies.some(({ state }) => state !== "stopped") ? undefined : false;
}

type Decided = Extract<Presence, { status: "present" | "retained" | "absent" }>;

/** Hosts are not read at one instant, so an absence or a conflict gets a second look. */
async function lookWithCare(session: Session, member: Member): Promise<Presence> {
  const look = async (): Promise<Presence> => (await lookAt(session, [member])).get(member) as Presence;
  const presence = await look();
  return presence.status === "absent" || presence.status === "conflict" ? look() : presence;
}

/** A fresh presence that may be acted on. It waits for a VM that the platform is busy with. */
export async function decide(session: Session, member: Member, { evenIfBusy = false } = {}): Promise<Decided> {
  const { clock, settings } = session.runtime;
  for (const deadline = clock.now() + settings.busyMs; ; await clock.sleep(BUSY_INTERVAL_MS, session.signal)) {
    const presence = await lookWithCare(session, member);
    if (presence.status === "conflict") throw new DroverError("conflict", presence.reason);
    if (presence.status === "absent") return presence;
    if (presence.status !== "unknown" && (evenIfBusy || presence.guest.phase !== "busy")) return presence;
    if (presence.status === "unknown" && !presence.isSettling) {
      throw new DroverError("unreachable", `${presence.reason} Run again once it answers.`, { retryable: true });
    }
    if (clock.now() < deadline) continue;
    const reason = (presence.status === "unknown" ? presence.reason : presence.guest.reason) ?? "no reason given";
    const message = `The platform is still busy with ${member.key} after ${formatDuration(settings.busyMs)} (${reason}).`;
    throw new DroverError("timeout", `${message} Run again once it is done.`);
  }
}

export function vanished(member: Member): DroverError {
  return new DroverError("not-found", `${member.key} has disappeared since it was planned. Plan again.`);
}

/** The member's VM, read afresh and not busy. */
export async function fresh(
  session: Session,
  member: Member,
  options?: { evenIfBusy?: boolean },
): Promise<MarkedGuest> {
  const presence = await decide(session, member, options);
  if (presence.status !== "present") throw vanished(member);
  return presence.guest;
}
