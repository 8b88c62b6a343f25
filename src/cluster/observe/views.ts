import type { MarkNic } from "../../model/mark.js";
import type { Host, Vm } from "../../model/vm.js";
import type { World } from "../../plan/state/world.js";
import type { Member } from "../../plan/task.js";
import type { KeptDisk } from "../result.js";

/** A static IPv6 address comes after one from DHCP, so that declaring it does not change the VM's `address`. */
function addressesOf(nic: MarkNic | undefined, seen: readonly string[]): string[] {
  const beforeIpv6 = nic?.ipv6 ? seen.filter((it) => !it.includes(":")) : [];
  return [nic?.address ?? [], beforeIpv6, nic?.ipv6?.address ?? [], seen].flat();
}

export const isVm = ({ guest }: Member): boolean =>
  guest !== undefined && guest.phase !== "retained" && guest.phase !== "remnant";

/** A member as users see it. Without a guest, it is what the store last knew, in the state `unknown`. */
export function toVm(member: Member, fallback?: Partial<Vm>): Vm {
  const { fleet, key, driver, record } = member;
  const guest = isVm(member) ? member.guest : undefined;
  const mark = guest?.mark ?? record?.mark;
  const nics = Array.from({ length: guest?.nics.length ?? mark?.nics.length ?? 0 }, (_, index) => ({
    mac: guest?.nics[index]?.mac ?? mark?.nics[index]?.mac ?? "",
    addresses: addressesOf(mark?.nics[index], guest?.nics[index]?.addresses ?? []),
  }));
  const addresses = [...new Set(nics.flatMap((nic) => nic.addresses))];
  const known = guest ?? record;
  return {
    key,
    name: known?.name ?? key,
    id: known?.id ?? "",
    fleet,
    group: mark?.group ?? null,
    driver,
    host: known?.host ?? null,
    state: guest?.state ?? "unknown",
    cpus: known?.cpus ?? 0,
    memoryMiB: known?.memoryMiB ?? 0,
    image: mark?.image ?? null,
    flavor: guest?.flavor ?? null,
    address: addresses[0] ?? null,
    addresses,
    macs: nics.map(({ mac }) => mac),
    disks: (guest?.disks ?? []).map(({ name, id, sizeMiB }) => ({
      name,
      id,
      sizeMiB,
      keep: mark?.disks.some((disk) => disk.name === name && disk.keep) ?? false,
    })),
    tags: [...(guest?.tags ?? [])].sort(),
    ...(known ? undefined : fallback),
  };
}

export function keptDisksOf({ key, guest }: Member): KeptDisk[] {
  if (guest?.phase !== "retained") return [];
  return guest.disks.map(({ name, id, sizeMiB }) => ({ key, name, id, host: guest.host, sizeMiB }));
}

export function hostsOf({ platforms, cordons }: World): Host[] {
  return [...platforms.values()].flatMap(({ name: driver, hosts, guests, silent }) => {
    const list = new Map<string | null, Host>();
    const add = (name: string, facts: Partial<Host>): void => {
      const assigned = { cpus: 0, memoryMiB: 0, diskMiB: 0, vms: 0 };
      const blank = { labels: {}, cpus: 0, memoryMiB: 0, diskMiB: null, assigned };
      list.set(name, { name, driver, state: "up", reason: null, cordoned: cordons.has(name), ...blank, ...facts });
    };
    for (const { name, labels, cpus, memoryMiB, diskMiB } of hosts)
      add(name, { labels: { ...labels }, cpus, memoryMiB, diskMiB });
    for (const { host, reason } of silent) if (host !== null) add(host, { state: "unreachable", reason });
    for (const { host, phase, cpus, memoryMiB, hostDiskMiB } of guests) {
      const assigned = list.get(host)?.assigned;
      if (!assigned) continue;
      assigned.diskMiB += hostDiskMiB;
      if (phase === "retained" || phase === "remnant") continue;
      assigned.cpus += cpus;
      assigned.memoryMiB += memoryMiB;
      assigned.vms++;
    }
    return [...list.values()];
  });
}
