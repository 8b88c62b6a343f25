import { isIP } from "node:net";

/** A VM's configuration keys, each as text. */
export type Config = Record<string, string>;

/** Reads `first,key=value,…`, where a part without a key belongs to `defaultKey`. */
export function parseProperties(text: string | undefined, defaultKey = ""): Config {
  const properties: Config = {};
  for (const part of text?.split(",") ?? []) {
    const at = part.indexOf("=");
    if (at >= 0) properties[part.slice(0, at)] = part.slice(at + 1);
    else if (part) properties[defaultKey] = part;
  }
  return properties;
}

export function printProperties(properties: Record<string, string | number | undefined>, defaultKey = ""): string {
  const { [defaultKey]: first, ...rest } = properties;
  const parts = Object.entries(rest).flatMap(([key, value]) => (value === undefined ? [] : [`${key}=${value}`]));
  return [...(first === undefined ? [] : [first]), ...parts].join(",");
}

export const splitList = (text: string | undefined): string[] => text?.split(/[;,\s]+/).filter(Boolean) ?? [];

/** A disk, CD drive, EFI or TPM volume, or detached volume. */
export interface Drive {
  slot: string;
  volid: string;
  /** Empty for a host device or an empty CD drive. */
  storage: string;
  kind: "disk" | "cdrom" | "cloudinit" | "firmware" | "unused";
  sizeMiB: number;
  serial: string | undefined;
}

const DRIVE_SLOT = /^(scsi|virtio|sata|ide|efidisk|tpmstate|unused)\d+$/;
const MIB_PER_UNIT: Record<string, number> = { K: 2 ** -10, M: 1, G: 2 ** 10, T: 2 ** 20 };

export const isDriveSlot = (key: string): boolean => DRIVE_SLOT.test(key);
export const isCloudInitVolume = (volid: string): boolean => /[:/](vm-\d+-)?cloudinit(\.\w+)?$/.test(volid);
export const storageOf = (volid: string): string => /^([a-z][\w.-]*):/i.exec(volid)?.[1] ?? "";

export const isBaseVolume = (volid: string): boolean => /[:/]base-[^/]*$/.test(volid);

/** The VMID that a volume is named for. A host's device has none. */
export const ownerOf = (volid: string): number | undefined =>
  storageOf(volid)
    ? Number((/[:/](\d+)\/[^/]*$/.exec(volid) ?? /[:/](?:vm|base)-(\d+)-[^/]*$/.exec(volid))?.[1])
    : undefined;

export function readDrive(slot: string, text: string): Drive {
  const { file, volume, size = "0", media, serial } = parseProperties(text, "file");
  const volid = file ?? volume ?? "";
  const sizeMiB = Math.ceil(Number.parseFloat(size) * (MIB_PER_UNIT[size.slice(-1)] ?? 2 ** -20));
  let kind: Drive["kind"] = media === "cdrom" ? "cdrom" : "disk";
  if (isCloudInitVolume(volid)) kind = "cloudinit";
  else if (slot.startsWith("unused")) kind = "unused";
  else if (/^(efidisk|tpmstate)/.test(slot)) kind = "firmware";
  return { slot, volid, storage: storageOf(volid), kind, sizeMiB, serial };
}

const indexOf = (slot: string): number => Number(/\d+$/.exec(slot)?.[0]);
const busRank = (slot: string): number => ["sc", "vi", "sa", "id", "ef", "tp", "un"].indexOf(slot.slice(0, 2));

export function drivesOf(config: Config): Drive[] {
  return Object.keys(config)
    .filter(isDriveSlot)
    .sort((a, b) => busRank(a) - busRank(b) || indexOf(a) - indexOf(b))
    .map((slot) => readDrive(slot, config[slot] ?? ""));
}

export const hasCloudInitDrive = (config: Config): boolean => drivesOf(config).some(({ kind }) => kind === "cloudinit");

/** The disk that boots first. One whose serial number is in `dataDisks` is never taken for it. */
export function bootDiskOf(config: Config, dataDisks: readonly string[] = []): Drive | undefined {
  const disks = drivesOf(config).filter(({ kind, serial = "" }) => kind === "disk" && !dataDisks.includes(serial));
  const order = [...splitList(parseProperties(config.boot).order), config.bootdisk];
  return order.flatMap((slot) => disks.filter((disk) => disk.slot === slot))[0] ?? disks[0];
}

/** A network device. `rest` holds the properties that Drover leaves as they are. */
export interface Nic {
  slot: string;
  model: string;
  /** Lower case. */
  mac: string;
  bridge: string;
  vlan: number | undefined;
  mtu: number | undefined;
  rest: Config;
}

const MAC = /^([0-9a-f]{2}:){5}[0-9a-f]{2}$/i;

function readNic(slot: string, text: string): Nic {
  const { model, macaddr, bridge = "", tag, mtu, ...others } = parseProperties(text, "model");
  const [alias = "", aliasMac] = Object.entries(others).find(([, value]) => MAC.test(value)) ?? [];
  const { [alias]: _mac, ...rest } = others;
  const mac = (macaddr ?? aliasMac ?? "").toLowerCase();
  const [vlan, size] = [tag, mtu].map((value) => (value === undefined ? undefined : Number(value)));
  return { slot, model: model ?? alias, mac, bridge, vlan, mtu: size, rest };
}

/** Without a MAC, Proxmox makes a new one. */
export function printNic({ model, mac, bridge, vlan, mtu, rest }: Nic): string {
  const device = mac ? `${model}=${mac.toUpperCase()}` : model;
  return printProperties({ device, bridge: bridge || undefined, tag: vlan, mtu, ...rest }, "device");
}

export function nicsOf(config: Config): Nic[] {
  return Object.keys(config)
    .filter((key) => /^net\d+$/.test(key))
    .sort((a, b) => indexOf(a) - indexOf(b))
    .map((slot) => readNic(slot, config[slot] ?? ""));
}

export const ipConfigKey = (nicSlot: string): string => nicSlot.replace("net", "ipconfig");

/** The bare static addresses of an `ipconfigN`. */
export function staticAddressesOf(ipConfig: string | undefined): string[] {
  const { ip = "", ip6 = "" } = parseProperties(ipConfig);
  return [ip, ip6].map((cidr) => cidr.replace(/\/.*/, "")).filter((address) => isIP(address));
}

export const hasAgent = ({ agent }: Config): boolean =>
  /^(1|on|yes|true)$/.test(parseProperties(agent, "enabled").enabled ?? "");

/** The vCPUs that the VM has room for, plugged in or not. */
export const threadsOf = ({ sockets = "1", cores = "1" }: Config): number => Number(sockets) * Number(cores);

export const cpusOf = (config: Config): number => Number(config.vcpus) || threadsOf(config);

export const memoryMiBOf = ({ memory }: Config): number => Number(parseProperties(memory, "current").current ?? 512);

export const canHotplug = ({ hotplug = "1" }: Config, what: "disk" | "network"): boolean =>
  hotplug === "1" || splitList(hotplug).includes(what);

export function freeSlot(taken: Config, bus: string, count: number, first = 0): string | undefined {
  for (let index = first; index < count; index++) if (!(`${bus}${index}` in taken)) return `${bus}${index}`;
  return undefined;
}
