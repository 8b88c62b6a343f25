import { readFile, stat } from "node:fs/promises";
import { decodeText } from "../../base/decode.js";
import { messageOf, type Problem } from "../../base/errors.js";
import { isPlainObject } from "../../base/json.js";
import { joinPath } from "../../base/schema.js";

/** Where secrets come from. */
export interface SecretSources {
  /** Answers `{ env }`. By default, `process.env`. */
  env?: Readonly<Record<string, string | undefined>>;
  /** Answers `{ config }`. Under Pulumi, it is the stack's configuration. */
  config?: (key: string) => string | undefined;
}

const LARGEST_SECRET = 2 ** 20;
const DEEPEST_OPTION = 32;

async function readSecretFile(path: string): Promise<string> {
  const entry = await stat(path);
  // Reading a pipe or a device might never end.
  if (!entry.isFile() || entry.size > LARGEST_SECRET) throw new Error("it is not a regular file of at most 1MiB.");
  const text = decodeText(await readFile(path), (fault, line) => {
    throw new Error(`line ${line} ${fault}`);
  });
  // The newline and spaces that `echo` puts around a token are no part of it. A key or a certificate keeps its own.
  return text.trim().includes("\n") ? text : text.trim();
}

async function readSecret(kind: string, name: string, sources: SecretSources): Promise<string> {
  const { env = process.env, config } = sources;
  if (kind === "file") {
    const text = await readSecretFile(name).catch((error: unknown) => {
      throw new Error(`The file ${name} cannot be read: ${messageOf(error)}`);
    });
    if (text) return text;
    throw new Error(`The file ${name} is empty.`);
  }
  const text = kind === "env" ? env[name] : config?.(name);
  if (typeof text === "string" && text !== "") return text;
  throw new Error(`The ${kind === "env" ? "environment variable" : "configuration key"} ${name} is not set. Set it.`);
}

/** A copy of `root` with each secret reference replaced by its text. Faults go to `problems`. */
export function resolveSecrets(root: unknown, sources: SecretSources, problems: Problem[]): Promise<unknown> {
  async function visit(value: unknown, path: (string | number)[]): Promise<unknown> {
    const report = (message: string): void => void problems.push({ path: joinPath("", path), message });
    if (!Array.isArray(value) && !isPlainObject(value)) return value;
    if (path.length > DEEPEST_OPTION) return report(`This is nested deeper than ${DEEPEST_OPTION} levels.`);
    const entries = Object.entries(value);
    const [kind = "", name] = entries[0] ?? [];
    // `labels: { env: "prod" }` is a label.
    const mayRefer = entries.length === 1 && path.at(-1) !== "labels";
    if (mayRefer && ["env", "file", "config"].includes(kind) && typeof name === "string") {
      return readSecret(kind, name, sources).catch((error: unknown) => report(messageOf(error)));
    }
    const resolved: [string, unknown][] = [];
    for (const [key, item] of entries) {
      resolved.push([key, await visit(item, [...path, Array.isArray(value) ? Number(key) : key])]);
    }
    return Array.isArray(value) ? resolved.map(([, item]) => item) : Object.fromEntries(resolved);
  }
  return visit(root, []);
}
