import { createHmac, randomBytes } from "node:crypto";
import { matchesHostList } from "../patterns.js";
import { readPublicKey, typeOf } from "./keys.js";

/** One line of a `known_hosts` file. */
export interface KnownKey {
  marker: "revoked" | "cert-authority" | undefined;
  key: Buffer;
  file: string;
  line: number;
}

/** The name under which a server is recorded. */
export const recordName = (host: string, port: number): string => (port === 22 ? host : `[${host}]:${port}`);

const hashOf = (name: string, salt: Buffer): string =>
  `|1|${salt.toString("base64")}|${createHmac("sha1", salt).update(name).digest("base64")}`;

function covers(hosts: string, name: string): boolean {
  if (!hosts.startsWith("|")) return matchesHostList(name, hosts);
  return hosts === hashOf(name, Buffer.from(hosts.split("|")[2] ?? "", "base64"));
}

/** The entries for `name`. A line that cannot be read is passed over, as `ssh` passes it over. */
export function findKnownKeys(text: string, file: string, name: string): KnownKey[] {
  return text.split("\n").flatMap((line, index): KnownKey[] => {
    const [, written, hosts, rest = ""] = /^(?:@(\S+)\s+)?([^#\s]\S*)\s+(.*)$/.exec(line.trim()) ?? [];
    const marker = written?.toLowerCase();
    if (marker !== undefined && marker !== "revoked" && marker !== "cert-authority") return [];
    const key = hosts !== undefined && covers(hosts, name) ? readPublicKey(rest) : undefined;
    // Node reads base64 past any stray mark, and `ssh` does not. A damaged line may still revoke.
    const isIntact = marker === "revoked" || rest.split(/\s+/)[1] === key?.toString("base64");
    return key && isIntact ? [{ marker, key, file, line: index + 1 }] : [];
  });
}

export function formatKnownKey(name: string, key: Buffer, hashed: boolean): string {
  return `${hashed ? hashOf(name, randomBytes(20)) : name} ${typeOf(key)} ${key.toString("base64")}\n`;
}
