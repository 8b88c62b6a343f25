import { readName } from "../storage/names.js";
import { attributeOf, childOf, childrenOf, textOf, type XmlElement } from "../xml.js";

/** A disk or a drive of a domain. */
export interface DiskLayout {
  role: "root" | "seed" | "data" | "media";
  /** Its serial number, else its target. */
  name: string;
  target: string;
  /** `file`, `volume`, `block` or `network`. */
  type: string;
  format: string;
  /** Absent for an empty drive, and for a disk that is not a local file or device. */
  path: string | undefined;
  /** Where a disk of type `volume` is. */
  volume: { pool: string; name: string } | undefined;
  isShareable: boolean;
}

export interface NicLayout {
  network: string;
  mac: string;
  /** It is on a libvirt network, which may hand out leases. */
  isManaged: boolean;
  vlan: number | undefined;
  mtu: number | undefined;
}

/** What a definition says, in plain values. */
export interface Layout {
  type: string;
  title: string | undefined;
  description: string | undefined;
  cpus: number;
  memoryMiB: number;
  firmware: "bios" | "uefi";
  nvram: string | undefined;
  hasAcpi: boolean;
  agent: "absent" | "silent" | "connected";
  disks: DiskLayout[];
  nics: NicLayout[];
  /** A block job is copying or merging a disk. */
  isMirroring: boolean;
  /** Kinds of device that belong to the host. */
  hostDevices: string[];
}

export const AGENT_CHANNEL = "org.qemu.guest_agent.0";
const HOST_DEVICES = ["hostdev", "filesystem", "shmem"];

// The daemon puts each element on a line of its own, and no text of a device holds a line break.
const FITTINGS =
  /\n {4}<(controller|serial|console|input|audio|memballoon|video|graphics)\b(?:[^>]*\/>|[\s\S]*?\n {4}<\/\1>)|\n *(?:<(?:address|alias) [^>]*\/>)?/g;

/** Cuts from the daemon's XML the half of it that no layout reads, since a plan parses that of every guest. */
export function withoutFittings(xml: string): string {
  const start = xml.lastIndexOf("\n  <devices>");
  return start < 0 ? xml : xml.slice(0, start) + xml.slice(start).replace(FITTINGS, "");
}

const numberOr = (text: string | undefined): number | undefined => (text === undefined ? undefined : Number(text));

export const devicesOf = (definition: XmlElement, kind?: string): XmlElement[] =>
  childrenOf(childOf(definition, "devices"), kind);

export const targetOf = (disk: XmlElement): string => attributeOf(disk, "target", "dev") ?? "";
export const macOf = (nic: XmlElement): string => attributeOf(nic, "mac", "address")?.toLowerCase() ?? "";

function readDisk(disk: XmlElement): DiskLayout {
  const { file, dev, pool, volume } = childOf(disk, "source")?.attributes ?? {};
  const target = targetOf(disk);
  const isMedia = (disk.attributes.device ?? "disk") !== "disk" || childOf(disk, "readonly") !== undefined;
  return {
    role: readName(file)?.role === "seed" ? "seed" : isMedia ? "media" : "data",
    name: textOf(childOf(disk, "serial")) ?? target,
    target,
    type: disk.attributes.type ?? "file",
    format: attributeOf(disk, "driver", "type") ?? "raw",
    path: file ?? dev,
    volume: pool && volume ? { pool, name: volume } : undefined,
    isShareable: childOf(disk, "shareable") !== undefined,
  };
}

/** The root disk is the one that Drover made as such, else the first in the boot order, else the first. */
export function readDisks(definition: XmlElement): DiskLayout[] {
  const elements = devicesOf(definition, "disk");
  const disks = elements.map(readDisk);
  const bootOrder = (disk: DiskLayout): number =>
    Number(attributeOf(elements[disks.indexOf(disk)], "boot", "order") ?? 1e6);
  const candidates = disks.filter(({ role, path }) => role === "data" && readName(path)?.role !== "data");
  const root =
    candidates.find(({ path }) => readName(path)?.role === "root") ??
    candidates.sort((a, b) => bootOrder(a) - bootOrder(b))[0];
  if (root) root.role = "root";
  return disks;
}

export function readNic(nic: XmlElement): NicLayout {
  const { network, bridge, dev } = childOf(nic, "source")?.attributes ?? {};
  return {
    network: network ?? bridge ?? dev ?? nic.attributes.type ?? "",
    mac: macOf(nic),
    isManaged: network !== undefined,
    vlan: numberOr(attributeOf(childOf(nic, "vlan"), "tag", "id")),
    mtu: numberOr(attributeOf(nic, "mtu", "size")),
  };
}

export function firmwareOf(definition: XmlElement): Layout["firmware"] {
  const os = childOf(definition, "os");
  return os?.attributes.firmware === "efi" || attributeOf(os, "loader", "type") === "pflash" ? "uefi" : "bios";
}

/** Reads a definition as the daemon gives it, with sizes in KiB. */
export function readLayout(definition: XmlElement): Layout {
  const vcpu = childOf(definition, "vcpu");
  const devices = devicesOf(definition);
  const agent = devices.find((it) => it.name === "channel" && attributeOf(it, "target", "name") === AGENT_CHANNEL);
  const isHostDevice = ({ name, attributes }: XmlElement): boolean =>
    HOST_DEVICES.includes(name) || (name === "interface" && attributes.type === "hostdev");
  return {
    type: definition.attributes.type ?? "",
    title: textOf(childOf(definition, "title")),
    description: textOf(childOf(definition, "description")),
    cpus: Number(vcpu?.attributes.current ?? textOf(vcpu) ?? 1),
    memoryMiB: Math.ceil(Number(textOf(childOf(definition, "memory")) ?? 0) / 1024),
    firmware: firmwareOf(definition),
    nvram: textOf(childOf(childOf(definition, "os"), "nvram")),
    hasAcpi: childOf(childOf(definition, "features"), "acpi") !== undefined,
    agent: !agent ? "absent" : attributeOf(agent, "target", "state") === "connected" ? "connected" : "silent",
    disks: readDisks(definition),
    nics: devices.filter(({ name }) => name === "interface").map(readNic),
    isMirroring: devices.some((device) => childOf(device, "mirror")),
    hostDevices: devices.filter(isHostDevice).map(({ name }) => name),
  };
}
