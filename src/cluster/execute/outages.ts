import { messageOf } from "../../base/errors.js";
import { sameJson } from "../../base/json.js";
import { lostHostOf } from "../../model/pending.js";
import { findHandsOff } from "../../plan/state/hands-off.js";
import { answers, isLeftBehind } from "../../plan/state/outage.js";
import { isMarked, type MarkedGuest } from "../../plan/state/presence.js";
import { type Guest, guestsOf, type Outage } from "../../plan/state/world.js";
import { memberOf } from "../../plan/task.js";
import type { Survey } from "../observe/world.js";
import type { Session } from "../session.js";

/** Changes what the store knows of a host's outage, which `undefined` ends. */
export function updateOutage(
  session: Session,
  host: string,
  change: (outage: Outage) => Outage | undefined,
): Promise<Outage | undefined> {
  const update = (outage: Outage = { outdated: {} }): Outage | undefined => {
    session.assertActive();
    return change(outage);
  };
  return session.runtime.books.outages.update(host, update, { signal: session.signal });
}

/**
 * For each guest that is in the midst of a failover, notes that its copy on the lost host is stale. That still tells
 * the two apart once the VM has been deleted or disowned.
 */
export async function noteOutdated(session: Session, guests: readonly Guest[]): Promise<void> {
  for (const { mark, driver } of guests.filter(isMarked)) {
    const host = lostHostOf(mark);
    if (host === undefined || session.runtime.driver(driver).traits.uniqueIds) continue;
    await updateOutage(session, host, (outage) => ({
      ...outage,
      outdated: { [mark.uid]: mark.generation, ...outage.outdated },
    }));
  }
}

/** The stopped copies of the session's failover VMs that a newer copy has replaced. */
function staleCopies({ world, censuses }: Survey): MarkedGuest[] {
  const noted = world.outages.size === 0 ? [] : guestsOf(world).filter((guest) => isLeftBehind(guest, world));
  // These need no note, which a store that was lost would lack.
  const outranked = [...censuses.values()].flatMap(({ byUid }) =>
    [...byUid.values()].flatMap((presence) =>
      presence.status === "present"
        ? presence.stale.filter(
            ({ state, mark }) =>
              mark.rules.failover && state === "stopped" && mark.generation < presence.guest.mark.generation,
          )
        : [],
    ),
  );
  const isHandsOff = findHandsOff(world);
  return [...noted, ...outranked].filter(({ mark }) => censuses.has(mark.fleet) && !isHandsOff(mark));
}

/** Clears the stale copies off hosts that have returned, touching no disk, and ends their outages. It gives warnings. */
export async function welcomeBack(session: Session, seen: Survey): Promise<string[]> {
  const { world, censuses } = seen;
  const warnings: string[] = [];
  const cleared = new Set<Guest>();
  for (const copy of staleCopies(seen)) {
    const what = `The stale copy of ${copy.mark.key} on ${copy.host}`;
    try {
      await session.write(memberOf(copy, undefined), "the removal of a stale copy", async (driver, context) =>
        driver.discard?.(copy, context),
      );
      cleared.add(copy);
      warnings.push(`${what} was cleared. No disk was touched.`);
    } catch (error) {
      warnings.push(`${what} could not be cleared, and must not be started: ${messageOf(error)}`);
    }
  }
  for (const [host, known] of world.outages) {
    if (!answers(world, host)) continue;
    const left = guestsOf(world).filter((guest) => guest.host === host && !cleared.has(guest));
    const uids = new Set(left.map(({ mark }) => mark?.uid));
    const outdated = Object.fromEntries(Object.entries(known.outdated).filter(([uid]) => uids.has(uid)));
    const rest = Object.keys(outdated).length > 0 ? { outdated } : undefined;
    // If it has changed since the look, the host has gone down again.
    await updateOutage(session, host, (outage) => (sameJson(outage, known) ? rest : outage));
  }
  const away = guestsOf(world).filter(({ mark }) => {
    const host = lostHostOf(mark);
    return host !== undefined && mark && censuses.has(mark.fleet) && !answers(world, host);
  });
  await noteOutdated(session, away);
  return warnings;
}
