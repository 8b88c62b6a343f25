import { appendFile } from "node:fs/promises";
import ipaddr from "ipaddr.js";
import { DroverError, messageOf } from "../../base/errors.js";
import { configError, type Directive } from "../config/directives.js";
import type { Hop } from "../config/route.js";
import type { Settings } from "../config/settings.js";
import { USE_OPENSSH } from "../errors.js";
import { expandHome, readIfAllowed, readNamedFile, readyForAppending, systemSshFile, userSshFile } from "../files.js";
import type { SshOptions } from "../options.js";
import { describeKey, fingerprintOf, isTooShort, type Pin, pinsFor, readPublicKey, typeOf } from "./keys.js";
import { findKnownKeys, formatKnownKey, type KnownKey, recordName } from "./known-hosts.js";
import { hostKeyError, type Refusal } from "./refusal.js";

/** Everything that bears on whether one hop's key is trusted. */
export interface Trust {
  recordName: string;
  pins: Pin[];
  known: KnownKey[];
  /** Entries for the bare name, which `ssh` falls back to on another port than 22. */
  knownWithoutPort: KnownKey[];
  /** The entries for the address that was reached, where `CheckHostIP` asks for that check. */
  knownAt(address: string | undefined): { recordName: string; known: KnownKey[] } | undefined;
  leastRsaBits: number;
  acceptsNew: boolean;
  /** Where a new key is recorded. */
  file: string | undefined;
  hashesNames: boolean;
}

function needsOpenSsh({ destination: { host } }: Settings, { where }: Directive, why: string): DroverError {
  return new DroverError("unsupported", `${where}: ${why}. ${USE_OPENSSH}`, { host });
}

function trustedPath(settings: Settings, word: string, directive: Directive): string {
  if (settings.given("proxyjump") && word.replaceAll("%%", "").includes("%C")) {
    throw needsOpenSsh(settings, directive, "Behind a jump host, the file that %C names depends on the release of ssh");
  }
  return settings.expandPath(word, directive);
}

function knownHostsFiles(settings: Settings, options: SshOptions): { user: string[]; system: string[] } {
  const listed = (keyword: string, defaults: string[]): string[] => {
    const directive = settings.get(keyword);
    if (!directive) return defaults;
    const takesTokens = keyword === "userknownhostsfile";
    const words = settings.given(keyword) ? directive.words : [];
    return words.map((word) => (takesTokens ? trustedPath(settings, word, directive) : expandHome(word)));
  };
  return {
    user: options.knownHostsFile
      ? [expandHome(options.knownHostsFile)]
      : listed("userknownhostsfile", ["known_hosts", "known_hosts2"].map(userSshFile)),
    system: listed("globalknownhostsfile", ["ssh_known_hosts", "ssh_known_hosts2"].map(systemSshFile)),
  };
}

async function revokedByConfig(settings: Settings): Promise<KnownKey[]> {
  const directive = settings.given("revokedhostkeys");
  if (!directive) return [];
  const file = trustedPath(settings, directive.words[0] ?? "", directive);
  const text = await readNamedFile(file, `RevokedHostKeys at ${directive.where}`);
  if (text.startsWith("SSHKRL")) throw needsOpenSsh(settings, directive, `${file} is a binary revocation list`);
  return text.split("\n").flatMap((line, index): KnownKey[] => {
    if (/^\s*(#|$)/.test(line)) return [];
    const key = readPublicKey(line);
    // A line that is passed over could be the one that revokes this host.
    if (!key) throw configError([{ path: `${file}:${index + 1}`, message: "Expected a public key to revoke." }]);
    if (typeOf(key).includes("-cert-")) throw needsOpenSsh(settings, directive, `${file} revokes a certificate`);
    return [{ marker: "revoked", key, file, line: index + 1 }];
  });
}

export async function loadTrust(hop: Hop, options: SshOptions): Promise<Trust> {
  const { settings } = hop;
  const { user, system } = knownHostsFiles(settings, options);
  const pins = pinsFor(options.hostKey, hop.name, hop.isDestination);
  const command = settings.given("knownhostscommand");
  if (command && pins.length === 0) {
    throw needsOpenSsh(
      settings,
      command,
      `${hop.name} needs KnownHostsCommand, unless the SSH option hostKey pins its key`,
    );
  }
  const files = await Promise.all(
    [...user, ...system].map(async (file) => ({ file, text: await readIfAllowed(file) })),
  );
  const find = (name: string): KnownKey[] => files.flatMap(({ file, text }) => findKnownKeys(text ?? "", file, name));
  const alias = settings.get("hostkeyalias")?.words[0]?.toLowerCase();
  const name = alias ?? recordName(settings.hostName, settings.port);
  // "no" would also let a changed key through, which Drover never does.
  const configAcceptsNew = ["accept-new", "no"].includes(settings.choice("stricthostkeychecking") ?? "");
  return {
    recordName: name,
    pins,
    known: [...find(name), ...(await revokedByConfig(settings))],
    knownWithoutPort: alias || settings.port === 22 ? [] : find(settings.hostName),
    knownAt(address) {
      const applies = settings.choice("checkhostip") === "yes" && settings.choice("stricthostkeychecking") !== "no";
      if (!applies || !address || address === settings.hostName || ipaddr.process(address).range() === "loopback")
        return undefined;
      const byAddress = recordName(address, settings.port);
      return { recordName: byAddress, known: find(byAddress) };
    },
    leastRsaBits: settings.leastRsaBits,
    acceptsNew: options.acceptNewHostKeys ?? configAcceptsNew,
    file: user[0],
    hashesNames: settings.choice("hashknownhosts") === "yes",
  };
}

const plain = (entries: KnownKey[]): KnownKey[] => entries.filter(({ marker }) => marker === undefined);

/** `undefined` if the entries say nothing of the host. */
function compare(recordName: string, entries: KnownKey[], key: Buffer): "trusted" | Refusal | undefined {
  const recorded = plain(entries);
  if (recorded.some((entry) => entry.key.equals(key))) return "trusted";
  const other = recorded.find((entry) => typeOf(entry.key) === typeOf(key)) ?? recorded[0];
  return other && { kind: "changed", recordName, file: other.file, line: other.line };
}

/** `address` is the one that the socket reached, if it went there directly. */
export function judgeKey(trust: Trust, key: Buffer, address?: string): "trusted" | "new" | Refusal {
  const everything = [...trust.known, ...trust.knownWithoutPort];
  const revoked = everything.find((entry) => entry.marker === "revoked" && entry.key.equals(key));
  if (revoked) return { kind: "revoked", where: `${revoked.file}:${revoked.line}` };
  if (isTooShort(key, trust.leastRsaBits)) return { kind: "short", leastBits: trust.leastRsaBits };
  if (trust.pins.length > 0) {
    return trust.pins.some((pin) => pin.fingerprint === fingerprintOf(key)) ? "trusted" : { kind: "unpinned" };
  }
  const there = trust.knownAt(address);
  const byAddress = there && compare(there.recordName, there.known, key);
  if (typeof byAddress === "object") return byAddress;
  const byName = compare(trust.recordName, trust.known, key);
  if (byName) return byName;
  if (plain(trust.knownWithoutPort).some((entry) => entry.key.equals(key))) return "trusted";
  if (everything.some(({ marker }) => marker === "cert-authority")) return { kind: "needs-certificate" };
  if (!trust.acceptsNew) return { kind: "unknown" };
  return trust.file === undefined ? { kind: "unrecordable", why: "UserKnownHostsFile is none" } : "new";
}

/** The key types to ask the server for first, since a key of another type could not be checked. */
export function expectedKeys({ pins, known }: Trust): { types: string[]; arePinned: boolean } {
  const arePinned = pins.length > 0;
  return {
    types: arePinned ? pins.flatMap(({ type }) => type ?? []) : plain(known).map(({ key }) => typeOf(key)),
    arePinned,
  };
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
