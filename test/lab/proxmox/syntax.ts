import { randomBytes } from "node:crypto";

/** An answer other than 200. Proxmox puts the text in the reason phrase. */
export class Failure extends Error {
  constructor(
    message: string,
    readonly status = 500,
    readonly errors?: Record<string, string>,
  ) {
    super(message);
  }
}

export const badParameters = (errors: Record<string, string>): Failure =>
  new Failure("Parameter verification failed.", 400, errors);

export type Config = Record<string, string>;

export const GIB = 2 ** 30;
export const isDriveKey = (key: string): boolean => /^((ide|sata|scsi|virtio)\d+|efidisk0|tpmstate0)$/.test(key);
export const isUnusedKey = (key: string): boolean => /^unused\d+$/.test(key);
export const splitList = (text = ""): string[] => text.split(/[;,\s]+/).filter(Boolean);

export function parseProperties(text: string, defaultKey = "file"): Config {
  return Object.fromEntries(
    text.split(",").flatMap((part) => {
      const at = part.indexOf("=");
      return part ? [at < 0 ? [defaultKey, part] : [part.slice(0, at), part.slice(at + 1)]] : [];
    }),
  );
}

const printRest = (properties: Config): string[] =>
  Object.keys(properties)
    .sort()
    .map((key) => `${key}=${properties[key]}`);

export const printDrive = ({ file, ...rest }: Config): string => [file, ...printRest(rest)].join(",");
export const fileOf = (drive = ""): string => parseProperties(drive).file ?? "";
export const storageOf = (volid: string): string => volid.split(":")[0]!;
export const isCloudInit = (drive: string): boolean => /[:/](vm-\d+-)?cloudinit(\.\w+)?$/.test(fileOf(drive));
export const isBase = (volid: string): boolean => /[:/]base-[^/]*$/.test(volid);
export const isPlainCdrom = (drive: string): boolean => drive.includes("media=cdrom") && !isCloudInit(drive);

const MODELS = ["virtio", "e1000", "e1000e", "rtl8139", "vmxnet3"];

/** Rewrites a NIC as Proxmox stores it, with a new MAC if it has none or if `renew` is set. */
export function normaliseNic(text: string, renew = false): string {
  const { model: named, macaddr, ...rest } = parseProperties(text, "model");
  const model = named ?? MODELS.find((candidate) => candidate in rest) ?? "e1000";
  const given = macaddr ?? rest[model];
  delete rest[model];
  const mac = given && !renew ? given : `BC:24:11${randomBytes(3).toString("hex").toUpperCase().replace(/../g, ":$&")}`;
  return [`${model}=${mac}`, ...printRest(rest)].join(",");
}

export const normaliseTags = (text: string): string => [...new Set(splitList(text.toLowerCase()))].sort().join(";");

export function printSize(bytes: number): string {
  const power = [4, 3, 2, 1].find((candidate) => bytes % 1024 ** candidate === 0) ?? 0;
  return `${bytes / 1024 ** power}${["", "K", "M", "G", "T"][power]}`;
}

export function parseSize(text: string): number {
  const [, number, unit] = /^\+?([\d.]+)([KMGT])?$/.exec(text) ?? [];
  return Math.floor(Number(number) * 1024 ** (unit ? "KMGT".indexOf(unit) + 1 : 0));
}

export const memoryOf = (config: Config): number => Number(parseProperties(config.memory ?? "512", "current").current);
export const cpusOf = (config: Config): number =>
  Number(config.vcpus || Number(config.sockets ?? 1) * Number(config.cores ?? 1));
