import { createHash } from "node:crypto";
import type { Mark } from "../../model/mark.js";
import { decodeMark, encodeMark } from "../../model/mark-format.js";
import type { Found } from "../observed.js";
import type { Port, Volume } from "./api/wire.js";

// Everything that the driver writes to find its own things again.

export const PREFIX = "drover:";

/** A server's tag, and the description of its ports and floating IPs. */
export const labelOf = (uid: string): string => PREFIX + uid;
export const isLabel = (text: string | null | undefined): boolean => text?.toLowerCase().startsWith(PREFIX) ?? false;

/** Starts the name of a fleet's ports and server groups. */
export const fleetPrefix = (fleet: string): string => `${PREFIX}${encodeURIComponent(fleet)}:`;
export const portName = (fleet: string, position: number): string => `${fleetPrefix(fleet)}nic${position}`;

export function readPortName({ name }: Port): { prefix: string; position: number } | undefined {
  const [, prefix, position] = /^(drover:[^:]+:)nic(\d+)$/.exec(name) ?? [];
  return prefix === undefined ? undefined : { prefix, position: Number(position) };
}

/** Server metadata that tells one create request from another. */
export const ATTEMPT = `${PREFIX}attempt`;

/** Volume metadata. `KEPT` and the mark are written only when the server is about to go. */
export const UID = `${PREFIX}uid`;
export const DISK = `${PREFIX}disk`;
export const KEPT = `${PREFIX}kept`;

/** On a root volume that outlives its server: the uid, so that the next server's plan can point to it. */
export const ROOT_OF = `${PREFIX}root-of`;

export const diskName = (volume: Volume): string => volume.metadata[DISK] ?? "";
export const isKept = (volume: Volume): boolean => volume.metadata[KEPT] === "yes";

/** On each part of a snapshot, beside `UID`. */
export const SNAPSHOT = `${PREFIX}snapshot`;

/** The name of each part of a snapshot. A later image inherits an image's properties, but never its name. */
export const snapshotTitle = (uid: string, name: string): string => `${labelOf(uid)}:${name}`;

/** Stands for a metadata key in the mark, which the keys themselves could outgrow. */
export const keyDigest = (key: string): string => createHash("sha256").update(key).digest("base64url").slice(0, 8);

const PIECE = `${PREFIX}mark.`;
const PIECE_LENGTH = 255;

export const markKeys = (metadata: Record<string, string>): string[] =>
  Object.keys(metadata).filter((key) => key.startsWith(PIECE));

/** The metadata to merge into `present`. Surplus pieces are blanked, so that one request replaces the whole mark. */
export function markToMetadata(mark: Mark | undefined, present: Record<string, string> = {}): Record<string, string> {
  const pieces = Object.fromEntries(markKeys(present).map((key) => [key, ""]));
  const text = mark ? encodeMark(mark) : "";
  for (let index = 0; index * PIECE_LENGTH < text.length; index++) {
    pieces[PIECE + index] = text.slice(index * PIECE_LENGTH, (index + 1) * PIECE_LENGTH);
  }
  return pieces;
}

export function markIn(metadata: Record<string, string>): Pick<Found, "mark" | "unreadableMark"> {
  const order = (key: string): number => Number(key.slice(PIECE.length));
  const keys = markKeys(metadata).sort((a, b) => order(a) - order(b));
  const text = keys.map((key) => metadata[key]).join("");
  return text ? decodeMark(text) : {};
}
