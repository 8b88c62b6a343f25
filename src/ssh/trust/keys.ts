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

export function isTooShort(key: Buffer, leastRsaBits: number): boolean {
  if (typeOf(key) !== "ssh-rsa") return false;
  // The type and the exponent come before the modulus, each after its length.
  let at = 0;
  for (let field = 0; field < 2 && at + 4 <= key.length; field++) at += 4 + key.readUInt32BE(at);
  return BigInt(`0x0${key.toString("hex", at + 4)}`).toString(2).length < leastRsaBits;
}

/** Reads `type base64 [comment]` into wire format. */
export function readPublicKey(text: string): Buffer | undefined {
  const [type, base64 = ""] = text.trim().split(/\s+/, 2);
  const key = Buffer.from(base64, "base64");
  return type && algorithmsFor(typeOf(key)).includes(type) ? key : undefined;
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
