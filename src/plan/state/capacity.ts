import type { MarkRules } from "../../model/mark.js";
import { pendingMove } from "../../model/pending.js";
import type { PlacementHost, PlacementVm, Resources, Snapshot } from "../../placement/types.js";
import { roomOf, type Size } from "./holdings.js";
import { isCopy, isMarked } from "./presence.js";
import type { Guest, Platform, World } from "./world.js";

// Placement takes only finite sizes.
const NO_LIMIT_GIB = 1e9;

export const resourcesOf = (size: Size): Resources => ({
  cpus: size.cpus,
  memoryMiB: size.memoryMiB,
  diskGiB: size.hostDiskMiB / 1024,
});

export const largerOf = (a: Resources, b: Resources): Resources => ({
  cpus: Math.max(a.cpus, b.cpus),
  memoryMiB: Math.max(a.memoryMiB, b.memoryMiB),
  diskGiB: Math.max(a.diskGiB, b.diskGiB),
});

/** VMs outside groups are a group only if they share a floor. */
export const groupNameOf = (fleet: string, group: string | undefined, { floor }: MarkRules): string | undefined =>
  group === undefined && !floor ? undefined : `${fleet}/${group ?? ""}`;

/** A VM's rules in placement's terms. Groups and `together` words belong to a fleet. */
export function constraintsOf(fleet: string, group: string | undefined, rules: MarkRules): Partial<PlacementVm> {
  return {
    group: groupNameOf(fleet, group, rules),
    spread: group === undefined && rules.floor ? "none" : rules.spread,
    failover: rules.failover === true,
    spreadOver: rules.spreadOver,
    pin: rules.pin,
    hostLabels: rules.labels,
    together: rules.together && `${fleet}/${rules.together}`,
  };
}

export interface PlatformSnapshot extends Snapshot {
  hosts: PlacementHost[];
  vms: PlacementVm[];
  /** Each guest's entry in `vms`. */
  entries: Map<Guest, PlacementVm>;
  /** The room that each guest is about to take, whose migration goes on without its runner. */
  arrivals: Map<Guest, PlacementVm>;
  /** A name for a further entry that no other has. */
  nameFor(name: string): string;
}

/** The hosts that answered, with all that takes room on them: every guest, and other runners' work in flight. */
export function snapshotOf(platform: Platform, world: World): PlatformSnapshot {
  const hosts = platform.hosts.map(({ name, labels, cpus, memoryMiB, diskMiB, closed }) => ({
    name,
    labels,
    cpus,
    memoryMiB,
    diskGiB: diskMiB === null ? NO_LIMIT_GIB : diskMiB / 1024,
    cordoned: world.cordons.has(name) || closed !== undefined,
  }));
  const answering = new Set<string | null | undefined>(hosts.map(({ name }) => name));
  const taken = new Set<string>();
  const nameFor = (name: string): string => {
    let unique = name || "unnamed";
    while (taken.has(unique)) unique = `${unique} (${taken.size})`;
    taken.add(unique);
    return unique;
  };

  const entries = new Map<Guest, PlacementVm>();
  const byUid = new Map<string, PlacementVm>();
  for (const guest of platform.guests) {
    if (!answering.has(guest.host) || guest.phase === "remnant") continue;
    const isVm = guest.phase !== "retained";
    const mark = isVm && isMarked(guest) && !isCopy(guest) && !guest.migratedAway ? guest.mark : undefined;
    const entry: PlacementVm = {
      name: nameFor(guest.name),
      host: guest.host,
      failover: false,
      stopped: guest.state === "stopped",
      ...resourcesOf(roomOf(guest)),
      ...(mark && constraintsOf(mark.fleet, mark.group, mark.rules)),
    };
    // A pin to a host that does not answer holds the VM where it is.
    if (entry.pin !== undefined && !answering.has(entry.pin)) Object.assign(entry, { pin: undefined, movable: false });
    entries.set(guest, entry);
    if (mark) byUid.set(`${mark.uid}\0${guest.host}`, entry);
  }
  const arrivals = new Map<Guest, PlacementVm>();
  for (const guest of entries.keys()) {
    const host = guest.phase === "busy" ? pendingMove(guest.mark)?.to : undefined;
    const place = `${guest.mark?.uid}\0${host}`;
    if (!answering.has(host) || byUid.has(place)) continue;
    const entry = {
      name: nameFor(`${guest.name} on its way`),
      host,
      ...resourcesOf(roomOf(guest)),
      movable: false,
      failover: false,
    };
    arrivals.set(guest, entry);
    byUid.set(place, entry);
  }
  const vms = [...entries.values(), ...arrivals.values()];
  for (const reservation of world.reservations) {
    const { uid, driver, host } = reservation;
    if (driver !== platform.name || !answering.has(host)) continue;
    const arrived = byUid.get(`${uid}\0${host}`);
    if (arrived) Object.assign(arrived, largerOf(arrived, resourcesOf(reservation)));
    else vms.push({ name: nameFor("another runner's VM"), host, ...resourcesOf(reservation), movable: false });
  }
  return { hosts, vms, entries, arrivals, nameFor };
}
