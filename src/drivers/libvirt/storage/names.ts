import { createHash } from "node:crypto";
import { posix } from "node:path";

// A volume is a VM's if and only if its name has one of these forms, with that VM's uid.
const OWNED =
  /^drover-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})-(?:(root|seed|data|media|scratch)-([\w-]+))\.(?:qcow2|img|iso)$/;

export type Role = "root" | "seed" | "data" | "media" | "scratch";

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
  const extension = role === "seed" ? "iso" : format === "qcow2" ? "qcow2" : "img";
  return `drover-${uid}-${role}-${label}.${extension}`;
}

export const baseName = (path: string): string => posix.basename(path);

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

export const dataName = (uid: string, disk: string): string => volumeName({ uid, role: "data", label: disk });
