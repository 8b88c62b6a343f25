import { type Problem, ValidationError } from "../../base/errors.js";
import { readPort } from "../destination.js";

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

type Rule = [accepts: (value: string) => boolean, expected: string];
const oneOf = (...choices: string[]): Rule => [
  (value) => [...choices, "true", "false"].includes(value.toLowerCase()),
  `one of ${choices.join(", ")}`,
];
const ONE_WORD: Rule = [(value) => value !== "", "one value, in quotes if it holds a space"];
const NAME: Rule = [(value) => /^[^\s\p{Cc}\p{Cf}\p{Pi}\p{Pf}]+$/u.test(value), "one name"];
const TIME: Rule = [(value) => readTime(value) !== undefined, "a number of seconds"];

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
  ["serveralivecountmax", [(value) => /^\d+$/.test(value), "a whole number"]],
  ["identitiesonly", oneOf("yes", "no")],
  ["stricthostkeychecking", oneOf("yes", "no", "ask", "accept-new", "off")],
]);

function readLine(line: string, where: string): Directive | string {
  const [, keyword, raw = ""] = /^"?([a-z][a-z0-9]*)"?(?:[ \t]*=[ \t]*|[ \t]+|$)(.*)$/is.exec(line) ?? [];
  if (keyword === undefined) return 'Expected a keyword, a plain space and a value, or a comment that starts with "#".';
  const words = splitWords(raw);
  if (!words) return `${keyword} has a quote that is not closed.`;
  const [value] = words;
  if (value === undefined) return `${keyword} needs a value.`;
  const rule = RULES.get(keyword.toLowerCase());
  if (rule && (words.length > 1 || !rule[0](value))) return `${keyword} takes ${rule[1]}.`;
  return { keyword: keyword.toLowerCase(), words, raw, where };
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
