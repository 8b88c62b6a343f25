import { stripVTControlCharacters } from "node:util";
import { printable } from "../../base/text.js";
import type { DesiredGroup, DesiredVm } from "../../model/desired.js";
import { probesOf } from "../../model/probes.js";

const HIDDEN = "(secret)";
const LONGEST_LINE = 200;
const NAMES_A_SECRET = /pass|secret|token|credential|auth|key/i;
const PRIVATE_KEY = /-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(-----END [A-Z ]*PRIVATE KEY-----|$)/g;
const LABELLED = /((?:password|passphrase|secret|token)["']?[ \t]*[:=][ \t]*)\S+/gi;

/**
 * Nothing says which parts of user data are secret. So this takes every value that stands under a telling name, and
 * every other that is not a plain lower-case word or path.
 */
function secretsIn(userData: string): string[] {
  let section = "";
  return userData.split("\n").flatMap((line) => {
    if (/^\w/.test(line)) section = line;
    const isTelling = NAMES_A_SECRET.test(line) || /^chpasswd/.test(section);
    const value = line.replace(/^[\s-]*[\w.-]+:(\s|$)/, "").trim();
    const words = value.split(/[\s"',[\]{}]+/).flatMap((word) => [word, ...word.split(/[:=@]/)]);
    return words.filter((word) => (isTelling ? word.length >= 4 : word.length >= 6 && !/^[#!]*[a-z./_-]+$/.test(word)));
  });
}

/** What a VM's declaration holds that must not reach an error or an event. */
export function secretsOf(group: DesiredGroup | undefined, vm: DesiredVm | undefined): string[] {
  const ofProbes = probesOf(group?.policy.health).flatMap(({ http, exec, ssh }) => [
    ...Object.values(http?.headers ?? {}),
    ...secretsIn([...(exec?.command.slice(1) ?? []), exec?.input ?? ""].join("\n")),
    ...["password", "passphrase"].flatMap((field): string[] => Reflect.get(ssh ?? {}, field) ?? []),
  ]);
  const all = new Set([...ofProbes, ...secretsIn(vm?.cloudInit?.userData ?? "")]);
  return [...all].filter((secret) => secret !== "" && secret !== vm?.name).sort((a, b) => b.length - a.length);
}

/** The last lines of what a guest wrote, fit for an error: printable, short, and without the secrets. */
export function lastLines(text: string, count: number, secrets: readonly string[]): string[] {
  const plain = stripVTControlCharacters(text).replace(PRIVATE_KEY, HIDDEN);
  const lines = plain.split(/[\r\n]+/).filter((line) => line.trim() !== "");
  return lines.slice(-count).map((line) => {
    const parts = secrets.reduce((pieces, secret) => pieces.flatMap((piece) => piece.split(secret)), [line]);
    const safe = printable(parts.join(HIDDEN).replace(LABELLED, `$1${HIDDEN}`).replaceAll("\t", " ").trim());
    return safe.length > LONGEST_LINE ? `${safe.slice(0, LONGEST_LINE)}…` : safe;
  });
}
