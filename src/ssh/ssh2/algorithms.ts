import type { Algorithms } from "ssh2";
import type { Settings } from "../config/settings.js";
import { matchesPattern } from "../patterns.js";
import { algorithmsFor } from "../trust/keys.js";

const HOST_KEY_ALGORITHMS = [
  "ssh-ed25519",
  "ecdsa-sha2-nistp256",
  "ecdsa-sha2-nistp384",
  "ecdsa-sha2-nistp521",
  "rsa-sha2-512",
  "rsa-sha2-256",
  "ssh-rsa",
];

/** An `ssh_config` list: `+` and `^` add to the defaults, `-` takes from them, and anything else replaces them. */
function readList(settings: Settings, keyword: string): { sign: string; patterns: string[] } | undefined {
  const [, sign = "", list] = /^([-+^]?)(.+)$/.exec(settings.choice(keyword) ?? "") ?? [];
  return list === undefined ? undefined : { sign, patterns: list.split(",") };
}

// ssh2 throws at a name that it does not have, but passes over an expression that matches nothing.
const toExpression = (pattern: string): RegExp =>
  new RegExp(
    `^${pattern
      .replace(/[^\w*?]/g, "\\$&")
      .replace(/\?/g, ".")
      .replace(/\*+/g, ".*")}$`,
  );

function changesTo(settings: Settings, keyword: string): Record<string, RegExp[]> | undefined {
  const list = readList(settings, keyword);
  if (!list) return undefined;
  const expressions = list.patterns.map(toExpression);
  if (list.sign === "-") return { remove: expressions };
  return list.sign ? { append: expressions } : { remove: [/./], append: expressions };
}

function hostKeyAlgorithms(settings: Settings, expectedTypes: string[]): string[] {
  const { sign = "+", patterns = [] } = readList(settings, "hostkeyalgorithms") ?? {};
  const isListed = (name: string): boolean => patterns.some((pattern) => matchesPattern(name, pattern));
  const allowed = HOST_KEY_ALGORITHMS.filter((name) => (sign === "-" ? !isListed(name) : sign || isListed(name)));
  const expected = new Set(expectedTypes.flatMap(algorithmsFor));
  return allowed.sort((a, b) => Number(expected.has(b)) - Number(expected.has(a)));
}

export function chooseAlgorithms(settings: Settings, expectedTypes: string[]): Algorithms {
  return {
    serverHostKey: hostKeyAlgorithms(settings, expectedTypes),
    kex: changesTo(settings, "kexalgorithms"),
    cipher: changesTo(settings, "ciphers"),
    hmac: changesTo(settings, "macs"),
  } as Algorithms;
}
