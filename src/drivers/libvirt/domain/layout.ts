import { originOf, readName } from "../storage/names.js";
import { attributeOf, childOf, childrenOf, descendantsOf, textOf, type XmlElement } from "../xml.js";
import { type Firmware, firmwareOf, nvramOf } from "./firmware.js";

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
  /** The files beneath it that the definition names, top first. */
  backing: string[];
  /** The volume of Drover's that it is, or that a snapshot has put it on top of. */
  origin: string | undefined;
  isShareable: boolean;
  isReadOnly: boolean;
  isEncrypted: boolean;
}

export interface NicLayout {
  network: string;
  mac: string;
  /** `network` for a libvirt network, which may hand out leases. Otherwise `bridge`, `direct` for macvtap, or a rarer one. */
  type: string;
  isOnOpenVswitch: boolean;
  vlan: number | undefined;
  mtu: number | undefined;
}

/** What a definition says, in plain values. */
export interface Layout {
  type: string;
  machine: string | undefined;
  title: string | undefined;
  description: string | undefined;
  cpus: number;
  memoryMiB: number;
  firmware: Firmware;
  nvram: string | undefined;
  hasAcpi: boolean;
  /** It has an emulated TPM, whose state is a file of the host. */
  hasTpm: boolean;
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

const numberOr = (text: string | undefined): number | undefined => (text === undefined ? undefined : Number(text));

export const devicesOf = (definition: XmlElement, kind?: string): XmlElement[] =>
  childrenOf(childOf(definition, "devices"), kind);

export const targetOf = (disk: XmlElement): string => attributeOf(disk, "target", "dev") ?? "";
export const macOf = (nic: XmlElement): string => attributeOf(nic, "mac", "address")?.toLowerCase() ?? "";

function readDisk(disk: XmlElement): DiskLayout {
  const { file, dev, pool, volume } = childOf(disk, "source")?.attributes ?? {};
  const target = targetOf(disk);
  const isReadOnly = childOf(disk, "readonly") !== undefined;
  const isMedia = (disk.attributes.device ?? "disk") !== "disk" || isReadOnly;
  const backing = descendantsOf(disk, "backingStore").flatMap((layer) => attributeOf(layer, "source", "file") ?? []);
  const origin = originOf([file ?? volume ?? "", ...backing]);
  return {
    role: readName(origin)?.role === "seed" ? "seed" : isMedia ? "media" : "data",
    name: textOf(childOf(disk, "serial")) ?? target,
    target,
    type: disk.attributes.type ?? "file",
    format: attributeOf(disk, "driver", "type") ?? "raw",
    path: file ?? dev,
    volume: pool && volume ? { pool, name: volume } : undefined,
    backing,
    origin,
    isShareable: childOf(disk, "shareable") !== undefined,
    isReadOnly,
    isEncrypted: descendantsOf(disk, "encryption").length > 0,
  };
}

/** The root disk is the one that Drover made as such, else the first in the boot order, else the first. */
export function readDisks(definition: XmlElement): DiskLayout[] {
  const elements = devicesOf(definition, "disk");
  const disks = elements.map(readDisk);
  const bootOrder = (disk: DiskLayout): number =>
    Number(attributeOf(elements[disks.indexOf(disk)], "boot", "order") ?? 1e6);
  const candidates = disks.filter(({ role, origin }) => role === "data" && readName(origin)?.role !== "data");
  const root =
    candidates.find(({ origin }) => readName(origin)?.role === "root") ??
    candidates.sort((a, b) => bootOrder(a) - bootOrder(b))[0];
  if (root) root.role = "root";
  return disks;
}

export function readNic(nic: XmlElement): NicLayout {
  const { network, bridge, dev } = childOf(nic, "source")?.attributes ?? {};
  return {
    network: network ?? bridge ?? dev ?? nic.attributes.type ?? "",
    mac: macOf(nic),
    type: network === undefined ? (nic.attributes.type ?? "") : "network",
    isOnOpenVswitch: attributeOf(nic, "virtualport", "type") === "openvswitch",
    vlan: numberOr(attributeOf(childOf(nic, "vlan"), "tag", "id")),
    mtu: numberOr(attributeOf(nic, "mtu", "size")),
  };
}

const isEmulatedTpm = (device: XmlElement): boolean =>
  device.name === "tpm" && attributeOf(device, "backend", "type") === "emulator";

/** Reads a definition as the daemon gives it, with sizes in KiB. */
export function readLayout(definition: XmlElement): Layout {
  const vcpu = childOf(definition, "vcpu");
  const devices = devicesOf(definition);
  const agent = devices.find((it) => it.name === "channel" && attributeOf(it, "target", "name") === AGENT_CHANNEL);
  const isHostDevice = (device: XmlElement): boolean =>
    HOST_DEVICES.includes(device.name) ||
    (device.name === "interface" && device.attributes.type === "hostdev") ||
    (device.name === "tpm" && !isEmulatedTpm(device));
  return {
    type: definition.attributes.type ?? "",
    machine: attributeOf(childOf(definition, "os"), "type", "machine"),
    title: textOf(childOf(definition, "title")),
    description: textOf(childOf(definition, "description")),
    cpus: Number(vcpu?.attributes.current ?? textOf(vcpu) ?? 1),
    memoryMiB: Math.ceil(Number(textOf(childOf(definition, "memory")) ?? 0) / 1024),
    firmware: firmwareOf(definition),
    nvram: nvramOf(definition),
    hasAcpi: childOf(childOf(definition, "features"), "acpi") !== undefined,
    hasTpm: devices.some(isEmulatedTpm),
    agent: !agent ? "absent" : attributeOf(agent, "target", "state") === "connected" ? "connected" : "silent",
    disks: readDisks(definition),
    nics: devices.filter(({ name }) => name === "interface").map(readNic),
    isMirroring: devices.some((device) => childOf(device, "mirror")),
    hostDevices: devices.filter(isHostDevice).map(({ name }) => name),
  };
}
