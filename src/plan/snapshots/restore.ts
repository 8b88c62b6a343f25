import { listed } from "../../base/text.js";
import type { FoundSnapshot } from "../../drivers/capabilities.js";
import type { Mark } from "../../model/mark.js";
import type { Present } from "../hosts/roster.js";
import type { Holdings } from "../state/holdings.js";
import { addressesIn } from "../state/world.js";

/** The VM's mark when the snapshot was taken, if it was this VM's. Digests are salted with the uid. */
export const markAt = ({ mark }: FoundSnapshot, uid: string): Mark | undefined =>
  mark?.uid === uid ? mark : undefined;

/**
 * Today's identity and rules, with what the disks were built from then. So the next plan shows what a restore took
 * back, whichever mark the platform itself would have left.
 */
export function restoredMark(today: Mark, then: Mark | undefined): Mark {
  if (!then) return today;
  const returning = then.disks.filter(({ name }) => !today.disks.some((disk) => disk.name === name));
  const disks = [...today.disks, ...returning.map((disk) => ({ ...disk, keep: false }))];
  return { ...today, image: then.image, digests: then.digests, disks };
}

/** The kept disks that were added since, which a restore has no earlier state of and so must not touch. */
export function disksToSpare(today: Mark, then: Mark | undefined): string[] {
  const isNewer = (name: string): boolean => then !== undefined && !then.disks.some((disk) => disk.name === name);
  return today.disks.filter(({ name, keep }) => keep && isNewer(name)).map(({ name }) => name);
}

/** What speaks against a restore. A restored guest comes up with the addresses that it had then. */
export function judgeRestore(
  member: Present,
  snapshot: FoundSnapshot,
  holdings: Holdings,
): { refusal?: string; warning?: string } {
  const { key, uid, guest } = member;
  const then = markAt(snapshot, uid);
  if (!then) {
    const doubt = "so the next plan cannot tell whether its image, cloud-init or addresses went back";
    return { warning: `The snapshot "${snapshot.name}" of ${key} has no mark of this VM, ${doubt}.` };
  }
  const held = new Set(addressesIn(guest.mark).map(({ address }) => address));
  const former = addressesIn(then).flatMap(({ address }) =>
    address === undefined || held.has(address) ? [] : [address],
  );
  for (const address of former) {
    const holder = holdings.addressHolder(address, member);
    if (holder) return { refusal: `The snapshot would bring back the address ${address}. ${holder.who} has that now.` };
  }
  if (former.length === 0) return {};
  return { warning: `${key} may come up with its earlier address ${listed(former)}. Apply the fleet to correct that.` };
}
