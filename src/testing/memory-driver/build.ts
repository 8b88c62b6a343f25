import type { Wanted, WantedNic } from "../../drivers/driver.js";
import type { FoundDisk, FoundNic } from "../../drivers/observed.js";
import type { Build, Hardware, Machine } from "./hardware.js";

export const IMAGE_SIZE_MIB = 1024;

/** From the range set aside for benchmarks. Nothing ever dials it. */
function leaseAddress(hardware: Hardware): string {
  const serial = hardware.nextSerial();
  return `198.${18 + ((serial >> 16) & 1)}.${(serial >> 8) & 255}.${serial & 255}`;
}

export function newMac(hardware: Hardware): string {
  return `52:54:00${hardware.nextSerial().toString(16).padStart(6, "0").replace(/../g, ":$&")}`;
}

export const isLease = (address: string): boolean => /^198\.1[89]\./.test(address);

/** An interface has one address, and perhaps a static IPv6 one after it. */
export function nicOf(hardware: Hardware, { network, mac, vlan, ...nic }: WantedNic, had?: FoundNic): FoundNic {
  const address = nic.address ?? had?.addresses.find(isLease) ?? leaseAddress(hardware);
  const ipv6 = nic.ipv6?.address ?? (nic.unset?.includes("ipv6") ? undefined : had?.addresses[1]);
  const mtu = nic.mtu ?? (nic.unset?.includes("mtu") ? undefined : had?.mtu);
  return { network, mac, vlan, mtu, addresses: ipv6 ? [address, ipv6] : [address] };
}

/** The build that `want` asks for. A machine keeps its root disk unless `isReimaged`. */
export function buildOf(
  hardware: Hardware,
  want: Wanted,
  had: Build | undefined,
  isReimaged: boolean,
  managedNics = 0,
): Build {
  const { vm, cpus, memoryMiB, nics } = want;
  const kept = isReimaged ? undefined : had?.root;
  const handAdded = had?.nics.slice(Math.max(managedNics, nics?.length ?? 0)) ?? [];
  return {
    cpus,
    memoryMiB,
    flavor: vm.flavor,
    image: had && !isReimaged ? had.image : (vm.image ?? null),
    root: {
      id: kept?.id ?? `root-${hardware.nextSerial()}`,
      sizeMiB: vm.rootDiskMiB ?? kept?.sizeMiB ?? IMAGE_SIZE_MIB,
    },
    nics: nics
      ? [...nics.map((nic, index) => nicOf(hardware, nic, had?.nics[index])), ...handAdded]
      : (had?.nics ?? []),
    snapshots: isReimaged ? undefined : had?.snapshots,
  };
}

/** The declared data disks, made or grown, and the others unless they are among `removed`. */
export function disksOf(
  hardware: Hardware,
  { vm }: Wanted,
  had: readonly FoundDisk[],
  removed: readonly unknown[] = [],
): FoundDisk[] {
  const declared = (vm.disks ?? []).map(({ name, sizeMiB }) => {
    const existing = had.find((disk) => disk.name === name);
    return {
      name,
      id: existing?.id ?? `disk-${hardware.nextSerial()}`,
      sizeMiB: Math.max(sizeMiB, existing?.sizeMiB ?? 0),
    };
  });
  return [
    ...declared,
    ...had.filter(({ name }) => !removed.includes(name) && !declared.some((disk) => disk.name === name)),
  ];
}

export function blankMachine(facts: Pick<Machine, "id" | "name" | "host" | "build">): Machine {
  return {
    state: "stopped",
    disks: [],
    tags: [],
    description: "",
    autostart: false,
    mark: undefined,
    uid: undefined,
    boots: 0,
    isBooted: false,
    ...facts,
  };
}
