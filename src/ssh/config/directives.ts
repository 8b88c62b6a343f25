import { type Problem, ValidationError } from "../../base/errors.js";
import { readPort } from "../destination.js";
import { ALIASES } from "./keywords.js";

/** One line of `ssh_config`. */
export interface Directive {
  /** In lower case. */
  keyword: string;
  words: string[];
  /** Everything after the keyword, for the values that are shell text. */
  raw: string;
  /** `file:line`, for messages. */
  where: string;
}

export const configError = (problems: Problem[]): ValidationError =>
  new ValidationError("The SSH configuration", problems);

/** Splits as OpenSSH does: either kind of quote, few escapes, and `#` a comment only at the start of a word. */
function splitWords(text: string): string[] | undefined {
  const words: string[] = [];
  let word: string | undefined;
  let quote: string | undefined;
  for (let at = 0; at < text.length; at++) {
    const [character, next] = [text.charAt(at), text.charAt(at + 1)];
    if (!quote && (character === " " || character === "\t")) {
      if (word !== undefined) words.push(word);
      word = undefined;
      continue;
    }
    if (word === undefined && character === "#") break;
    word ??= "";
    if (character === "\\" && (/['"\\]/.test(next) || (!quote && next === " "))) word += text.charAt(++at);
    else if (character === quote) quote = undefined;
    else if (!quote && (character === '"' || character === "'")) quote = character;
    else word += character;
  }
  if (quote) return undefined;
  return word === undefined ? words : [...words, word];
}

const SECONDS: Record<string, number> = { "": 1, s: 1, m: 60, h: 3600, d: 86_400, w: 604_800 };

/** Reads a time such as `30` or `1m30s` as milliseconds. */
export function readTime(text: string): number | undefined {
  if (text === "none") return 0;
  if (!/^(?:\d+[smhdw])*\d*$/i.test(text) || text === "") return undefined;
  const parts = [...text.toLowerCase().matchAll(/(\d+)([smhdw]?)/g)];
  return parts.reduce((sum, [, count, unit = ""]) => sum + Number(count) * (SECONDS[unit] ?? 0) * 1000, 0);
}

/** Reads an amount such as `512M` as bytes. `default` is 0. */
export function readSize(text: string): number | undefined {
  const [, count, unit = ""] = /^(\d+(?:\.\d+)?)([bkmgt]?)$/.exec(text.toLowerCase()) ?? [];
  return text === "default" ? 0 : count === undefined ? undefined : Number(count) * 1024 ** "bkmgt".indexOf(unit);
}

type Rule = [accepts: (value: string) => boolean, expected: string];
const oneOf = (...choices: string[]): Rule => [
  (value) => [...choices, "true", "false"].includes(value.toLowerCase()),
  `one of ${choices.join(", ")}`,
];
const ONE_WORD: Rule = [(value) => value !== "", "one value, in quotes if it holds a space"];
const NAME: Rule = [(value) => /^[^\s\p{Cc}\p{Cf}\p{Pi}\p{Pf}]+$/u.test(value), "one name"];
const TIME: Rule = [(value) => readTime(value) !== undefined, "a number of seconds"];
const NUMBER: Rule = [(value) => /^\d+$/.test(value), "a whole number"];
// Any name passes, since a later OpenSSH may have it. Only a list that takes away, or one of key types, has wildcards.
const NAMES: Rule = [(list) => /^-.|^[^A-Z*?!]+$/.test(list), "a list with commas of names that ssh -Q prints"];
const KEY_TYPES: Rule = [(list) => /^-.|^[^A-Z]+$/.test(list), NAMES[1]];
const SWITCHES = ["identitiesonly", "checkhostip", "passwordauthentication", "kbdinteractiveauthentication"];

/** The one-word settings that decide where and how a connection is made, so that a slip in them must not pass. */
const RULES = new Map<string, Rule>([
  ["hostname", NAME],
  ["hostkeyalias", NAME],
  ["user", ONE_WORD],
  ["identityfile", ONE_WORD],
  ["identityagent", ONE_WORD],
  ["port", [(value) => readPort(value) !== undefined, "a port from 1 to 65535"]],
  ["connecttimeout", TIME],
  ["serveraliveinterval", TIME],
  ["serveralivecountmax", NUMBER],
  ["requiredrsasize", NUMBER],
  ["revokedhostkeys", ONE_WORD],
  ["ciphers", NAMES],
  ["macs", NAMES],
  ["kexalgorithms", NAMES],
  ["hostkeyalgorithms", KEY_TYPES],
  ["pubkeyacceptedalgorithms", KEY_TYPES],
  ...SWITCHES.map((keyword): [string, Rule] => [keyword, oneOf("yes", "no")]),
  ["pubkeyauthentication", oneOf("yes", "no", "unbound", "host-bound")],
  ["stricthostkeychecking", oneOf("yes", "no", "ask", "accept-new", "off")],
]);

/** What a setting of several words should have been, if it is wrong. */
function expectedWords(keyword: string, words: string[]): string | undefined {
  const [first = "", second = "none"] = words;
  if (
    keyword === "rekeylimit" &&
    (words.length > 2 || readSize(first) === undefined || readTime(second) === undefined)
  ) {
    return "an amount such as 1G, and perhaps a time";
  }
  const mixesNone = keyword === "userknownhostsfile" || keyword === "globalknownhostsfile";
  return mixesNone && words.length > 1 && words.some((word) => word.toLowerCase() === "none")
    ? "files, or none alone"
    : undefined;
}

function readLine(line: string, where: string): Directive | string {
  const [, keyword, raw = ""] = /^"?([a-z][a-z0-9]*)"?(?:[ \t]*=[ \t]*|[ \t]+|$)(.*)$/is.exec(line) ?? [];
  if (keyword === undefined) return 'Expected a keyword, a plain space and a value, or a comment that starts with "#".';
  const words = splitWords(raw);
  if (!words) return `${keyword} has a quote that is not closed.`;
  const [value] = words;
  if (value === undefined) return `${keyword} needs a value.`;
  const name = ALIASES.get(keyword.toLowerCase()) ?? keyword.toLowerCase();
  const rule = RULES.get(name);
  if (rule && (words.length > 1 || !rule[0](value))) return `${keyword} takes ${rule[1]}.`;
  const expected = expectedWords(name, words);
  return expected ? `${keyword} takes ${expected}.` : { keyword: name, words, raw, where };
}

/** The directives of one file, or an error that lists every bad line. */
export function readDirectives(text: string, file: string): Directive[] {
  const directives: Directive[] = [];
  const problems: Problem[] = [];
  for (const [index, untrimmed] of text.split("\n").entries()) {
    const line = untrimmed.trim();
    if (line === "" || line.startsWith("#")) continue;
    const where = `${file}:${index + 1}`;
    const read = readLine(line, where);
    if (typeof read === "string") problems.push({ path: where, message: read });
    else directives.push(read);
  }
  if (problems.length > 0) throw configError(problems);
  return directives;
}
