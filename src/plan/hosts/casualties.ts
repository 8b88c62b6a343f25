import { listed } from "../../base/text.js";
import type { LostVm } from "../../drivers/observed.js";
import { lostHostOf, pendingMove } from "../../model/pending.js";
import type { Census } from "../state/census.js";
import { isKnownOff, silentHostsOf } from "../state/outage.js";
import { isCopy, isMarked, type MarkedGuest } from "../state/presence.js";
import { appendTo, claimsOf, type Platform, type VmRecord, type World } from "../state/world.js";
import type { Member } from "../task.js";

/** A VM with `failover: true` that has gone down with a host. */
export interface Casualty {
  member: Member & { record: VmRecord };
  lost: LostVm;
  /** The host where it is defined already, by an earlier run or by a migration that the outage cut off. */
  home: string | undefined;
  /** Hosts with an older copy of it, which is in the way. */
  staleOn: string[];
  /** The hosts that must be off before it starts. */
  needsOff: string[];
  /** Why it must not start. */
  obstacle: string | undefined;
  /** A further silent host, which is not known to be off, is an obstacle. */
  awaitsOthers: boolean;
}

/** What the store would have recorded of the VM. */
export function recordOfLost({ id, name, host, cpus, memoryMiB, mark }: LostVm, driver: string): VmRecord {
  return { keys: [mark.key], name, driver, id, host, created: true, cpus, memoryMiB, mark, claims: claimsOf(mark) };
}

/** The platform's own list, and any recorded VM that it lacks, so that the driver can say what became of that. */
export function preparedOn(driver: string, listing: readonly LostVm[], records: Iterable<VmRecord>): LostVm[] {
  const known = new Map(listing.map((lost) => [lost.mark.uid, lost]));
  for (const { id, name, host, cpus, memoryMiB, mark, ...record } of records) {
    const isPrepared = record.driver === driver && record.created && mark.rules.failover;
    if (isPrepared && id !== undefined && host !== null && !known.has(mark.uid))
      known.set(mark.uid, { id, name, host, cpus, memoryMiB, mark });
  }
  return [...known.values()];
}

export interface Outlook {
  platform: Platform;
  world: World;
  censuses: ReadonlyMap<string, Census>;
  /** The hosts to fail over. */
  dead: readonly string[];
}

function copiesByUid({ guests }: Platform): Map<string, MarkedGuest[]> {
  const copies = new Map<string, MarkedGuest[]>();
  for (const guest of guests.filter(isMarked)) {
    if (!isCopy(guest) && guest.phase !== "retained") appendTo(copies, guest.mark.uid, guest);
  }
  return copies;
}

/**
 * Finds the VMs that were on the dead hosts. It can be asked before their fleets have a census, to learn which those are.
 *
 * Independent hosts do not tell each other of a migration, so a VM that is seen nowhere may run on any silent host.
 */
export function findCasualties(prepared: readonly LostVm[], { platform, world, censuses, dead }: Outlook): Casualty[] {
  const isOff = (host: string): boolean => dead.includes(host) || isKnownOff(world, host);
  const silent = silentHostsOf(platform);
  const unfenced = silent.filter((host) => !isOff(host));
  const allCopies = copiesByUid(platform);

  return prepared.flatMap((listedVm): Casualty[] => {
    const { fleet, uid } = listedVm.mark;
    const stored = world.fleets.get(fleet)?.records.get(uid);
    const copies = allCopies.get(uid) ?? [];
    const marks = [listedVm.mark, ...(stored ? [stored.mark] : []), ...copies.map(({ mark }) => mark)];
    const mark = marks.reduce((newest, it) => (it.generation > newest.generation ? it : newest));
    const current = copies.filter(
      (copy) => !copy.migratedAway && (copy.state !== "stopped" || copy.mark.generation >= mark.generation),
    );
    const seen = current.find(({ host }) => host !== null && !isOff(host) && !silent.includes(host));
    const move = pendingMove(mark);
    const ends = move ? [move.from, move.to] : [];
    if (!mark.rules.failover || (seen && !ends.some(isOff))) return [];

    const located = platform.guests.find(({ id }) => platform.traits.uniqueIds && id === listedVm.id)?.host;
    const hints = located ? [located, ...ends] : [listedVm.host, stored?.takeover, stored?.host, ...ends];
    const known = hints.flatMap((host) => host ?? []);
    const isAstray = !platform.traits.uniqueIds && !known.some((host) => unfenced.includes(host));
    const host = known.find(isOff) ?? (isAstray ? dead.find((it) => silent.includes(it)) : undefined);
    if (host === undefined) return [];

    const record = {
      ...recordOfLost({ ...listedVm, mark }, platform.name),
      ...(stored?.created && { ...stored, mark }),
    };
    const presence = censuses.get(fleet)?.byKey.get(mark.key);
    const hasRival = presence?.status === "present" && presence.guest.mark.uid !== uid;
    const mayRunOn = platform.traits.uniqueIds || seen?.state === "running" ? [] : unfenced;
    const obstacle =
      (presence?.status === "conflict" && presence.reason) ||
      (hasRival && "Another VM has taken its key.") ||
      (mayRunOn.length > 0 &&
        `It may be running on another silent host: ${listed(mayRunOn)}. Fail that over too, or wait for it.`) ||
      undefined;
    return [
      {
        member: { fleet, key: mark.key, uid, driver: platform.name, guest: seen, record },
        lost: { ...listedVm, host, mark },
        home: seen?.host ?? undefined,
        staleOn: copies.flatMap((copy) => (current.includes(copy) ? [] : (copy.host ?? []))),
        needsOff: platform.traits.uniqueIds ? [host] : [...new Set([host, ...silent.filter(isOff)])],
        obstacle,
        awaitsOthers: mayRunOn.length > 0,
      },
    ];
  });
}

/** The VMs that a failover has defined on their new hosts, and did not see through. */
export const findUnfinished = (platform: Platform): MarkedGuest[] =>
  platform.guests.filter(isMarked).filter((guest) => !isCopy(guest) && lostHostOf(guest.mark) !== undefined);
