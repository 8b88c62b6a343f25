import { appendFile } from "node:fs/promises";
import { DroverError, messageOf } from "../../base/errors.js";
import type { Hop } from "../config/route.js";
import type { Settings } from "../config/settings.js";
import { USE_OPENSSH } from "../errors.js";
import { expandHome, readNamedFile, readText, readyForAppending, systemSshFile, userSshFile } from "../files.js";
import type { SshOptions } from "../options.js";
import { describeKey, fingerprintOf, type Pin, pinsFor, readPublicKey, typeOf } from "./keys.js";
import { findKnownKeys, formatKnownKey, type KnownKey, recordName } from "./known-hosts.js";
import { hostKeyError, type Refusal } from "./refusal.js";

/** Everything that bears on whether one hop's key is trusted. */
export interface Trust {
  recordName: string;
  pins: Pin[];
  known: KnownKey[];
  /** Entries for the bare name, which `ssh` falls back to on another port than 22. */
  knownWithoutPort: KnownKey[];
  acceptsNew: boolean;
  /** Where a new key is recorded. */
  file: string | undefined;
  hashesNames: boolean;
}

function knownHostsFiles(settings: Settings, options: SshOptions): { user: string[]; system: string[] } {
  const listed = (keyword: string, defaults: string[]): string[] => {
    const directive = settings.get(keyword);
    if (!directive) return defaults;
    return settings.given(keyword) ? directive.words.map((word) => settings.expandPath(word, directive)) : [];
  };
  return {
    user: options.knownHostsFile
      ? [expandHome(options.knownHostsFile)]
      : listed("userknownhostsfile", ["known_hosts", "known_hosts2"].map(userSshFile)),
    system: listed("globalknownhostsfile", ["ssh_known_hosts", "ssh_known_hosts2"].map(systemSshFile)),
  };
}

async function revokedByConfig({ settings, name }: Hop): Promise<KnownKey[]> {
  const directive = settings.given("revokedhostkeys");
  if (!directive) return [];
  const file = settings.expandPath(directive.words[0] ?? "", directive);
  const text = await readNamedFile(file, `RevokedHostKeys at ${directive.where}`);
  if (text.startsWith("SSHKRL")) {
    const message = `${directive.where}: ${file} is a binary revocation list. ${USE_OPENSSH}`;
    throw new DroverError("unsupported", message, { host: name });
  }
  return text.split("\n").flatMap((line, index): KnownKey[] => {
    const key = readPublicKey(line);
    return key ? [{ marker: "revoked", key, file, line: index + 1 }] : [];
  });
}

export async function loadTrust(hop: Hop, options: SshOptions): Promise<Trust> {
  const { settings } = hop;
  const { user, system } = knownHostsFiles(settings, options);
  const files = await Promise.all([...user, ...system].map(async (file) => ({ file, text: await readText(file) })));
  const find = (name: string): KnownKey[] => files.flatMap(({ file, text }) => findKnownKeys(text ?? "", file, name));
  const alias = settings.get("hostkeyalias")?.words[0]?.toLowerCase();
  const name = alias ?? recordName(settings.hostName, settings.port);
  // "no" would also let a changed key through, which Drover never does.
  const configAcceptsNew = ["accept-new", "no"].includes(settings.choice("stricthostkeychecking") ?? "");
  return {
    recordName: name,
    pins: pinsFor(options.hostKey, hop.name, hop.isDestination),
    known: [...find(name), ...(await revokedByConfig(hop))],
    knownWithoutPort: alias || settings.port === 22 ? [] : find(settings.hostName),
    acceptsNew: options.acceptNewHostKeys ?? configAcceptsNew,
    file: user[0],
    hashesNames: settings.choice("hashknownhosts") === "yes",
  };
}

const plain = (entries: KnownKey[]): KnownKey[] => entries.filter(({ marker }) => marker === undefined);

export function judgeKey(trust: Trust, key: Buffer): "trusted" | "new" | Refusal {
  const everything = [...trust.known, ...trust.knownWithoutPort];
  const revoked = everything.find((entry) => entry.marker === "revoked" && entry.key.equals(key));
  if (revoked) return { kind: "revoked", where: `${revoked.file}:${revoked.line}` };
  if (trust.pins.length > 0) {
    return trust.pins.some((pin) => pin.fingerprint === fingerprintOf(key)) ? "trusted" : { kind: "unpinned" };
  }
  const recorded = plain(trust.known);
  if (recorded.some((entry) => entry.key.equals(key))) return "trusted";
  const other = recorded.find((entry) => typeOf(entry.key) === typeOf(key)) ?? recorded[0];
  if (other) return { kind: "changed", recordName: trust.recordName, file: other.file, line: other.line };
  if (plain(trust.knownWithoutPort).some((entry) => entry.key.equals(key))) return "trusted";
  if (everything.some(({ marker }) => marker === "cert-authority")) return { kind: "needs-certificate" };
  return trust.acceptsNew ? "new" : { kind: "unknown" };
}

/** The key types to ask the server for first, since a key of another type could not be checked. */
export function expectedTypes(trust: Trust): string[] {
  if (trust.pins.length > 0) return trust.pins.flatMap(({ type }) => type ?? []);
  const recorded = plain(trust.known);
  return (recorded.length > 0 ? recorded : plain(trust.knownWithoutPort)).map(({ key }) => typeOf(key));
}

export async function recordKey(trust: Trust, hop: Hop, key: Buffer): Promise<void> {
  const { file } = trust;
  if (file === undefined) return;
  try {
    await readyForAppending(file);
    await appendFile(file, formatKnownKey(trust.recordName, key, trust.hashesNames), { mode: 0o600 });
  } catch (error) {
    throw hostKeyError(hop, describeKey(key), { kind: "unrecordable", why: messageOf(error) });
  }
}
