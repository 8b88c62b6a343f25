import { DroverError } from "../../base/errors.js";
import { formatDuration } from "../../base/units.js";
import type { Sighting } from "../../drivers/observed.js";
import { indexGuests, judge, type MarkedGuest, type Standing } from "../../plan/state/presence.js";
import { appendTo, guestOf } from "../../plan/state/world.js";
import type { Member } from "../../plan/task.js";
import type { Session } from "../session.js";
import { orSilent } from "./world.js";

const BUSY_INTERVAL_MS = 1000;

// One sighting answers many callers, and is indexed once.
const indexes = new WeakMap<Sighting, ReturnType<typeof indexGuests>>();

async function lookOn(session: Session, driver: string, members: Member[]): Promise<[Member, Standing][]> {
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
    const sameId = evidence.sameId.filter(({ opaque, host }) => !(opaque && host !== null && gone.has(host)));
    const standing = judge({ ...evidence, sameId, record: member.record, silent, traits, gone });
    // A write that ended during the look knows better.
    if ("guest" in standing && member.guest === before[index]) member.guest = standing.guest;
    return [member, standing];
  });
}

/** Where each member stands now. Those that are found get their `guest` renewed. */
export async function lookAt(session: Session, members: readonly Member[]): Promise<Map<Member, Standing>> {
  const byDriver = new Map<string, Member[]>();
  for (const member of members) appendTo(byDriver, member.driver, member);
  const looks = await Promise.all([...byDriver].map(([driver, own]) => lookOn(session, driver, own)));
  return new Map(looks.flat());
}

type Decided = Extract<Standing, { status: "present" | "retained" | "absent" }>;

/** Hosts are not read at one instant, so an absence or a conflict gets a second look. */
async function lookWithCare(session: Session, member: Member): Promise<Standing> {
  const look = async (): Promise<Standing> => (await lookAt(session, [member])).get(member) as Standing;
  const standing = await look();
  return standing.status === "absent" || standing.status === "conflict" ? look() : standing;
}

/** A fresh standing that may be acted on. It waits for a VM that the platform is busy with. */
export async function decide(session: Session, member: Member, { evenIfBusy = false } = {}): Promise<Decided> {
  const { clock, settings } = session.runtime;
  for (const deadline = clock.now() + settings.busyMs; ; await clock.sleep(BUSY_INTERVAL_MS, session.signal)) {
    const standing = await lookWithCare(session, member);
    if (standing.status === "conflict") throw new DroverError("conflict", standing.reason);
    if (standing.status === "absent") return standing;
    if (standing.status !== "unknown" && (evenIfBusy || standing.guest.phase !== "busy")) return standing;
    if (standing.status === "unknown" && !standing.isSettling) {
      throw new DroverError("unreachable", `${standing.reason} Run again once it answers.`, { retryable: true });
    }
    if (clock.now() < deadline) continue;
    const reason = (standing.status === "unknown" ? standing.reason : standing.guest.reason) ?? "no reason given";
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
  const standing = await decide(session, member, options);
  if (standing.status !== "present") throw vanished(member);
  return standing.guest;
}
