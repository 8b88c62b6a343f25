import type { Problem } from "../base/errors.js";
import { parseDuration, parseSize } from "../base/units.js";
import { normalizeAddress, readAddress } from "./address.js";
import type { DesiredCloudInit, DesiredDisk, DesiredIpv6, DesiredNic, DesiredVm } from "./desired.js";
import type { DiskSpec, Ipv6Spec, NetworkSpec, VmSpec } from "./fleet.js";

/** Merging has removed every `null`. */
export type MergedSpec = { [Field in keyof VmSpec]: NonNullable<VmSpec[Field]> };

const mib = (size: string | undefined): number | undefined => (size === undefined ? undefined : parseSize(size));

function normalizeDisks(disks: DiskSpec[], problems: Problem[]): DesiredDisk[] {
  return disks.flatMap(({ name, size, keep, storage }, index) => {
    const path = `disks[${index}]`;
    if (disks.findIndex((disk) => disk.name.toLowerCase() === name.toLowerCase()) < index) {
      problems.push({ path: `${path}.name`, message: `Two disks are named "${name}". Rename one.` });
    }
    if (size) return [{ name, sizeMiB: parseSize(size), keep: keep ?? false, storage: storage ?? undefined }];
    problems.push({ path: `${path}.size`, message: 'This is required. Give a size, such as "20GiB".' });
    return [];
  });
}

function normalizeIpv6(
  { pool, address, gateway }: Ipv6Spec,
  refuse: (field: string, message: string) => void,
): DesiredIpv6 {
  const fixed = address === undefined ? undefined : readAddress(address);
  if (!pool && !fixed) refuse("ipv6", "Give a pool or an address.");
  if (!pool && fixed && fixed.prefixLength === undefined) {
    refuse("ipv6.address", `Add the prefix, such as "${fixed.address}/64", or name its pool.`);
  }
  return { pool, ...fixed, gateway: gateway && normalizeAddress(gateway) };
}

function normalizeNic(spec: NetworkSpec, index: number, problems: Problem[]): DesiredNic {
  const { address, gateway, mac, ipv6, ...rest } = spec;
  const fixed = address === undefined ? undefined : readAddress(address);
  const refuse = (field: string, message: string): void => {
    problems.push({ path: `networks[${index}].${field}`, message });
  };
  if (address === "dhcp" && spec.pool) refuse("address", 'Give "dhcp" or a pool, not both.');
  if (fixed && fixed.prefixLength === undefined && !spec.pool) {
    refuse(
      "address",
      `Add the prefix, such as "${fixed.address}/${address?.includes(":") ? 64 : 24}", or name its pool.`,
    );
  }
  if (gateway && !fixed && !spec.pool) refuse("gateway", "DHCP sets the gateway. Remove this, or give an address.");
  if (ipv6 && fixed?.address.includes(":"))
    refuse("ipv6", "This interface's address is IPv6 already. Keep one of them.");
  const nic = { gateway: gateway && normalizeAddress(gateway), mac: mac?.toLowerCase(), ...rest, ...fixed };
  return ipv6 ? { ipv6: normalizeIpv6(ipv6, refuse), ...nic } : nic;
}

/** A merged spec in plain units. The paths of its problems are relative to the VM. */
export function normalizeVm(
  spec: MergedSpec,
  home: Pick<DesiredVm, "fleet" | "group" | "spare">,
  problems: Problem[],
): DesiredVm {
  const { memory, rootDisk, waitForAddress, adopt, id, ...rest } = spec;
  // V8 makes a hidden class of some kilobytes for each object that begins with a spread and then gains fields.
  return {
    memoryMiB: mib(memory),
    ...rest,
    ...home,
    key: spec.key ?? spec.name,
    formerly: spec.formerly ?? [],
    id: id?.toString(),
    adopt: adopt
      ? { id: (typeof adopt === "object" ? adopt.id : id)?.toString(), isRequired: adopt === "required" }
      : undefined,
    rootDiskMiB: mib(rootDisk),
    state: spec.state ?? "running",
    protect: spec.protect ?? false,
    tags: spec.tags && [...new Set(spec.tags)].sort(),
    disks: spec.disks && normalizeDisks(spec.disks, problems),
    networks: spec.networks?.map((nic, index) => normalizeNic(nic, index, problems)),
    waitForAddressMs: waitForAddress === undefined ? undefined : parseDuration(waitForAddress),
    cloudInit: spec.cloudInit as DesiredCloudInit | undefined,
    placement: (spec.placement ?? {}) as DesiredVm["placement"],
    driverOptions: spec.driverOptions ?? {},
  };
}
