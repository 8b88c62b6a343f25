import { createHash } from "node:crypto";

/** A key that the user vouches for. Its type is known only if the whole key was given. */
export interface Pin {
  fingerprint: string;
  type?: string;
}

/** The fingerprint of a public key in wire format, as `ssh-keygen -l` prints it. */
export function fingerprintOf(key: Buffer): string {
  return `SHA256:${createHash("sha256").update(key).digest("base64").replace(/=+$/, "")}`;
}

/** The type that a public key in wire format begins with, such as `ssh-ed25519`. */
export function typeOf(key: Buffer): string {
  return key.length < 4 ? "" : key.toString("latin1", 4, 4 + key.readUInt32BE(0));
}

export interface KeyDescription {
  type: string;
  fingerprint: string;
}

export const describeKey = (key: Buffer): KeyDescription => ({ type: typeOf(key), fingerprint: fingerprintOf(key) });

/** Reads `type base64 [comment]` into wire format. */
export function readPublicKey(text: string): Buffer | undefined {
  const [type, base64 = ""] = text.trim().split(/\s+/, 2);
  const key = Buffer.from(base64, "base64");
  return type && typeOf(key) === type ? key : undefined;
}

export function readPin(text: string): Pin | undefined {
  const fingerprint = /^(SHA256:[A-Za-z0-9+/]{43})=?$/.exec(text.trim())?.[1];
  if (fingerprint) return { fingerprint };
  const key = readPublicKey(text);
  return key && describeKey(key);
}

type Pins = string | string[];

export const readPins = (pins: Pins): Pin[] => [pins].flat().flatMap((pin) => readPin(pin) ?? []);

/** What the option `hostKey` pins by host name, with the names in lower case. */
export function pinsByName(hostKey: Pins | Record<string, Pins> | undefined): Map<string, Pin[]> {
  const named = typeof hostKey === "object" && !Array.isArray(hostKey) ? hostKey : {};
  return new Map(Object.entries(named).map(([name, pins]) => [name.toLowerCase(), readPins(pins)]));
}

export function pinsFor(hostKey: Pins | Record<string, Pins> | undefined, name: string, isDestination: boolean): Pin[] {
  if (typeof hostKey === "string" || Array.isArray(hostKey)) return isDestination ? readPins(hostKey) : [];
  return pinsByName(hostKey).get(name.toLowerCase()) ?? [];
}

/** The signature algorithms by which a server can prove a key of this type. */
export const algorithmsFor = (type: string): string[] =>
  type === "ssh-rsa" ? ["rsa-sha2-512", "rsa-sha2-256", "ssh-rsa"] : [type];
