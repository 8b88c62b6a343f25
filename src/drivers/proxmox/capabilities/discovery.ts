import { isIP } from "node:net";
import { formatSize } from "../../../base/units.js";
import type { NetworkSpec, VmTemplate } from "../../../model/fleet.js";
import { describeLoss } from "../../../model/loss.js";
import type { Description } from "../../capabilities.js";
import type { Refusal } from "../../driver.js";
import { holdsData, lossOf } from "../decide/holdings.js";
import {
  type Config,
  drivesOf,
  hasCloudInitDrive,
  ipConfigKey,
  type Nic,
  nicsOf,
  parseProperties,
} from "../read/config.js";
import { roomForMark } from "../read/description.js";
import { type FoundGuest, type Guest, isHibernated, namedDisksOf, rootOf } from "../read/guest.js";

/** Keys that the spec says, that the list of drives covers, or that every VM has. */
const UNREMARKABLE =
  /^(name|tags|onboot|protection|bios|cores|sockets|vcpus|memory|boot|bootdisk|smbios1|vmgenid|meta|parent|lock|ostype|scsihw|agent|numa|(net|ipconfig|scsi|virtio|sata|ide|efidisk|tpmstate|unused)\d+)$/;
const USUAL_MARK_LENGTH = 1000;

function obstacleTo({ detail: guest, reason }: FoundGuest): string | undefined {
  if (!guest) return reason ? `It cannot be read: ${reason}.` : "It is a container.";
  if (guest.config.template === "1") return "It is a template.";
  if (isHibernated(guest)) return "It is hibernated, and Proxmox allows no change to it. Resume it first.";
  if (guest.state !== "running" && guest.state !== "stopped")
    return `Its state is "${guest.state}". Start or stop it first.`;
  if (guest.config.name === undefined) return "It has no name. Give it one first.";
  return roomForMark(guest.text) < USUAL_MARK_LENGTH
    ? "Its notes leave too little room for Drover's mark. Shorten them."
    : undefined;
}

function describeNic(config: Config, { slot, bridge, vlan, mtu }: Nic): NetworkSpec {
  const {
    ip = "",
    gw,
    ip6 = "",
    gw6,
  } = parseProperties(hasCloudInitDrive(config) ? config[ipConfigKey(slot)] : undefined);
  const fixed = (cidr: string, gateway: string | undefined) =>
    isIP(cidr.replace(/\/\d+$/, "")) ? { address: cidr, ...(gateway && { gateway }) } : undefined;
  const [four, six] = [fixed(ip, gw), fixed(ip6, gw6)];
  return {
    network: bridge,
    ...(ip ? { ...four, ...(six && { ipv6: six }) } : six),
    ...(vlan && { vlan }),
    // An MTU of 1 stands for the bridge's.
    ...(mtu && mtu >= 68 && { mtu }),
  };
}

function unsaidOf(guest: Guest, spec: VmTemplate, snapshots: readonly string[]): string[] {
  const { config, pending, haState } = guest;
  const root = rootOf(guest)?.slot;
  const drives = drivesOf(config).filter(
    ({ slot, serial }) => slot !== root && !spec.disks?.some(({ name }) => name === serial),
  );
  // Only the names of keys, since a value may be a secret.
  const settings = Object.keys(config).filter((key) => !UNREMARKABLE.test(key));
  const unnamed = Object.keys(pending);
  return [
    ...drives.filter(holdsData).map((drive) => describeLoss(lossOf({ ...guest, mark: undefined }, drive))),
    ...drives.filter(({ kind, storage }) => kind === "cdrom" && storage).map(({ volid }) => `CD image ${volid}`),
    ...snapshots.map((name) => `snapshot ${name}`),
    ...nicsOf(config).flatMap(({ slot, bridge, rest }) => [
      ...(bridge ? [] : [`${slot} has no bridge`]),
      ...Object.keys(rest).map((key) => `${key} on ${slot}`),
    ]),
    ...(haState ? ["HA resource"] : []),
    ...(guest.text ? ["notes"] : []),
    ...(settings.length > 0 ? [`settings: ${settings.sort().join(", ")}`] : []),
    ...(unnamed.length > 0 ? [`changes that await a restart: ${unnamed.sort().join(", ")}`] : []),
  ];
}

export function describeGuest(have: FoundGuest, snapshots: readonly string[]): Description | Refusal {
  const obstacle = obstacleTo(have);
  const guest = have.detail;
  if (obstacle || !guest) return { refused: [{ path: "", message: obstacle ?? "" }] };
  const { config, pending } = guest;
  const nics = nicsOf(config);
  const named = namedDisksOf(guest);
  const disks = named
    .filter(
      ({ serial, sizeMiB }) =>
        sizeMiB > 0 && /^[\w-]{1,20}$/.test(serial) && named.filter((each) => each.serial === serial).length === 1,
    )
    .map(({ serial, sizeMiB }) => ({ name: serial, size: formatSize(sizeMiB), keep: true }));
  // Declaring the running size would call off one that was saved by hand.
  const isSettled = (...keys: string[]): boolean => !keys.some((key) => key in pending);
  const spec: VmTemplate = {
    ...(isSettled("sockets", "cores", "vcpus") && { cpus: have.cpus }),
    ...(isSettled("memory") && { memory: formatSize(have.memoryMiB) }),
    ...(have.rootDiskMiB && { rootDisk: formatSize(have.rootDiskMiB) }),
    ...(config.bios === "ovmf" && { firmware: "uefi" }),
    ...(guest.state === "stopped" && { state: "stopped" }),
    ...(have.autostart && { autostart: true }),
    ...(config.protection === "1" && { protect: true }),
    ...(have.tags.length > 0 && { tags: have.tags }),
    ...(disks.length > 0 && { disks }),
    ...(nics.length > 0 &&
      nics.every(({ bridge }) => bridge) && { networks: nics.map((nic) => describeNic(config, nic)) }),
  };
  return { spec, unsaid: unsaidOf(guest, spec, snapshots) };
}
