import { createHash } from "node:crypto";
import { posix } from "node:path";

const UID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}";
// Drover made a volume if and only if its name has this form. The host adds a number to a log that it rotates.
const OWNED = new RegExp(
  `^drover-(${UID})-(root|seed|data|media|scratch|log|vars|standby)-([\\w-]+)(?:\\+\\d+)?\\.(?:qcow2|img|iso|fd|xml|log(?:\\.\\d+)?)$`,
);
// Unless told otherwise, virsh names a snapshot's overlay as its disk, with the snapshot's name for the extension.
const OVERLAY = new RegExp(`^(drover-${UID}-(root|seed|data)-[\\w+-]+)\\.[^.]+$`);
const EXTENSIONS: Partial<Record<Role, string>> = { seed: "iso", log: "log", vars: "fd", standby: "xml" };

/** `log` is the serial console's, `vars` holds UEFI variables, and `standby` the definition for a failover. */
export type Role = "root" | "seed" | "data" | "media" | "scratch" | "log" | "vars" | "standby";

export interface OwnedName {
  uid: string;
  role: Role;
  /** A data disk's name, or what tells one root disk or seed from the next. */
  label: string;
}

/** Reads a volume's name, or a path that ends in one. */
export function readName(path: string | undefined): OwnedName | undefined {
  const [, uid, role, label] = OWNED.exec(path?.slice(path.lastIndexOf("/") + 1) ?? "") ?? [];
  return uid && label ? { uid, role: role as Role, label } : undefined;
}

export function volumeName({ uid, role, label }: OwnedName, format = "qcow2"): string {
  const extension = EXTENSIONS[role] ?? (format === "qcow2" ? "qcow2" : "img");
  return `drover-${uid}-${role}-${label}.${extension}`;
}

export const baseName = (path: string): string => posix.basename(path);

/** The name of the volume of Drover's that a disk is, or that it overlays. `layers` are its files, top first. */
export function originOf(layers: readonly string[]): string | undefined {
  const own = layers.find(readName);
  if (own !== undefined) return baseName(own);
  const [, stem, role] = OVERLAY.exec(baseName(layers[0] ?? "")) ?? [];
  return stem && `${stem}.${EXTENSIONS[role as Role] ?? "qcow2"}`;
}

/** The count that ends the label of a root disk or a seed, or 0. */
export const editionOf = (path: string | undefined): number =>
  Number(/\d+$/.exec(readName(path)?.label ?? "")?.[0] ?? 0);

/** A root disk's name tells its image, so that one found without a domain is only reused for the same image. */
export function rootName(uid: string, image: string, edition: number): string {
  const label = `${createHash("sha256").update(image).digest("hex").slice(0, 8)}-${edition}`;
  return volumeName({ uid, role: "root", label });
}

export const seedName = (uid: string, edition: number): string =>
  volumeName({ uid, role: "seed", label: `${edition}` });

/** A data disk's name, which is none of those that are `taken`. */
export function dataName(uid: string, disk: string, taken: readonly string[] = []): string {
  for (let count = 1; ; count++) {
    const name = volumeName({ uid, role: "data", label: count === 1 ? disk : `${disk}+${count}` });
    if (!taken.includes(name)) return name;
  }
}

export const logName = (uid: string): string => volumeName({ uid, role: "log", label: "console" });

/** One more than any edition among the names. */
export const nextEdition = (role: Role, names: readonly (string | undefined)[]): number =>
  Math.max(0, ...names.filter((name) => readName(name)?.role === role).map(editionOf)) + 1;
