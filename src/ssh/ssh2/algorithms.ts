import type { Algorithms } from "ssh2";
import type { Settings } from "../config/settings.js";
import { matchesList, matchesPattern } from "../patterns.js";
import { algorithmsFor, isTooShort, typeOf } from "../trust/keys.js";

/** The algorithms that both OpenSSH and ssh2 have: those that OpenSSH offers unasked, and those that it must be told to. */
interface Family {
  usual: string[];
  legacy: string[];
}

const CURVES = ["nistp256", "nistp384", "nistp521"];
const PLAIN_KEYS = ["ssh-ed25519", ...CURVES.map((curve) => `ecdsa-sha2-${curve}`), "rsa-sha2-512", "rsa-sha2-256"];
const CERTIFICATE = "-cert-v01@openssh.com";

// ssh2 cannot use a certificate, but their place in the list decides which plain key `ssh` asks for.
const KEYS: Family = { usual: [...PLAIN_KEYS.map((name) => name + CERTIFICATE), ...PLAIN_KEYS], legacy: ["ssh-rsa"] };

const KEY_EXCHANGES: Family = {
  usual: [
    ...["curve25519-sha256", "curve25519-sha256@libssh.org", ...CURVES.map((curve) => `ecdh-sha2-${curve}`)],
    ...["group-exchange-sha256", "group14-sha256", "group16-sha512", "group18-sha512"].map(
      (it) => `diffie-hellman-${it}`,
    ),
  ],
  legacy: ["group-exchange-sha1", "group14-sha1", "group1-sha1"].map((it) => `diffie-hellman-${it}`),
};

const CIPHERS: Family = {
  usual: [
    ...["aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes128-ctr", "aes192-ctr", "aes256-ctr"],
    "chacha20-poly1305@openssh.com",
  ],
  legacy: ["aes256-cbc", "aes192-cbc", "aes128-cbc", "3des-cbc"],
};

const HMACS = ["hmac-sha2-256", "hmac-sha2-512", "hmac-sha1"];
const MACS: Family = {
  usual: [...HMACS.map((name) => `${name}-etm@openssh.com`), ...HMACS],
  legacy: ["hmac-sha1-96", "hmac-md5", "hmac-md5-96"],
};

/** In `ssh_config`, `+` appends to the usual list, `^` goes before it, `-` takes from it, and a bare list replaces it. */
function configured(settings: Settings, keyword: string, { usual, legacy }: Family): string[] {
  const [, sign, list] = /^([-+^]?)(.+)$/.exec(settings.get(keyword)?.words[0] ?? "") ?? [];
  if (list === undefined) return usual;
  const patterns = list.split(",");
  if (sign === "-") return usual.filter((name) => !matchesList(name, patterns));
  const named = patterns.flatMap((pattern) => [...usual, ...legacy].filter((name) => matchesPattern(name, pattern)));
  return [...new Set(sign === "+" ? [...usual, ...named] : sign === "^" ? [...named, ...usual] : named)];
}

/** The types of key that could be checked: those that are pinned, or else those on record. */
export interface ExpectedKeys {
  types: string[];
  arePinned: boolean;
}

/** In the order of `ssh`, so that a server with several keys shows both of us the same one. */
function hostKeyAlgorithms(settings: Settings, { types, arePinned }: ExpectedKeys): string[] {
  const names = configured(settings, "hostkeyalgorithms", KEYS);
  const expected = new Set(types.flatMap(algorithmsFor));
  const isUsersOrder = /^[^-+]/.test(settings.choice("hostkeyalgorithms") ?? "");
  const keepsOrder = !arePinned && (isUsersOrder || expected.has(names[0]?.replace(CERTIFICATE, "") ?? ""));
  const plain = names.filter((name) => !name.endsWith(CERTIFICATE));
  return keepsOrder ? plain : plain.sort((a, b) => Number(expected.has(b)) - Number(expected.has(a)));
}

// ssh2 takes an empty list for its own defaults, and throws at a name that this build of Node lacks.
const exactly = (names: string[]): { remove: RegExp[]; append: RegExp[] } => ({
  remove: [/./],
  append: names.map((name) => new RegExp(`^${name.replaceAll(".", "\\.")}$`)),
});

export function chooseAlgorithms(settings: Settings, expected: ExpectedKeys): Algorithms {
  return {
    serverHostKey: exactly(hostKeyAlgorithms(settings, expected)),
    kex: exactly(configured(settings, "kexalgorithms", KEY_EXCHANGES)),
    // ssh2 orders the usual ciphers by what this processor does fastest.
    cipher: settings.get("ciphers") && exactly(configured(settings, "ciphers", CIPHERS)),
    hmac: exactly(configured(settings, "macs", MACS)),
  } as unknown as Algorithms;
}

/** The setting that forbids logging in with this public key, if any. */
export function settingAgainst(key: Buffer, settings: Settings): string | undefined {
  if (isTooShort(key, settings.leastRsaBits)) return "RequiredRSASize";
  if (!settings.get("pubkeyacceptedalgorithms")) return undefined;
  const allowed = configured(settings, "pubkeyacceptedalgorithms", KEYS);
  return algorithmsFor(typeOf(key)).some((name) => allowed.includes(name)) ? undefined : "PubkeyAcceptedAlgorithms";
}
