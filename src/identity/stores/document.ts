import { createHash, randomUUID } from "node:crypto";
import { messageOf } from "../../base/errors.js";
import type { Json } from "../../base/json.js";
import { damaged, FORMAT, openFormat } from "../format.js";
import type { StoreEntry } from "../store.js";

/** What the durable stores keep for one key. */
export interface StoredDocument {
  key: string;
  version: string;
  /** The versions before this one, newest first, by which a writer whose reply was lost finds out what happened. */
  previous?: string[];
  /** `undefined` in the marker that stands for a deleted key. */
  value: Json | undefined;
}

// With these, a path stays within what Windows, S3 and an index of PostgreSQL allow.
const DEEPEST_FOLDER = 3;
const LONGEST_NAME = 80;
const DEVICE_NAME = /^(con|prn|aux|nul|com\d|lpt\d)(\.|$)/;

const utf8 = new TextDecoder("utf-8", { fatal: true });

function escapeUnit(unit: string): string {
  const code = unit.charCodeAt(0);
  return code < 256 ? `%${code.toString(16).padStart(2, "0")}` : `%u${code.toString(16).padStart(4, "0")}`;
}

// Capitals are escaped too, since some file systems ignore case.
function toName(text: string, unsafe: RegExp): string {
  const escaped = text.replace(unsafe, escapeUnit);
  const name = DEVICE_NAME.test(escaped) ? escaped.replace(/^./, escapeUnit) : escaped || "%";
  if (name.length <= LONGEST_NAME) return name;
  return `${name.slice(0, LONGEST_NAME - 33)}~${createHash("sha256").update(name).digest("hex").slice(0, 32)}`;
}

/** The folder, empty or ending in "/", under which every key that starts with `prefix` lies. */
export function folderOf(prefix: string): string {
  const folders = prefix.split("/").slice(0, -1).slice(0, DEEPEST_FOLDER);
  // No dots, so that a folder never has the name of a document.
  return folders.map((folder) => `${toName(folder, /[^a-z0-9_-]/g)}/`).join("");
}

/** Where a key is kept: a relative path that is safe everywhere, and readable for ordinary keys. */
export function pathOf(key: string): string {
  const parts = key.split("/");
  const rest = parts.slice(Math.min(parts.length - 1, DEEPEST_FOLDER)).join("/");
  return `${folderOf(key)}${toName(rest, /^\.|[^a-z0-9._-]/g)}.json`;
}

/** Tells our documents from what editors, file managers and other tools leave beside them. */
export const isDocumentPath = (path: string): boolean => /^([a-z0-9_%~-]+\/)*(?!\.)[a-z0-9._%~-]+\.json$/.test(path);

// UUIDs come from a pool of random bytes, which is far cheaper than asking for a few each time.
export const newVersion = (): string => randomUUID().replaceAll("-", "");

export function writeDocument({ key, version, previous, value }: StoredDocument): string {
  const content = value === undefined ? { deleted: true } : { value };
  return `${JSON.stringify({ format: FORMAT, key, version, previous, ...content }, null, 2)}\n`;
}

/** Reads the text found at `path`. `subject` names the place in errors, as in "The file /srv/x.json". */
export function readDocument(bytes: Uint8Array | string, path: string, subject: string): StoredDocument {
  let parsed: unknown;
  try {
    // Drops a byte order mark, and refuses bytes that would otherwise turn silently into U+FFFD.
    parsed = JSON.parse(typeof bytes === "string" ? bytes : utf8.decode(bytes));
  } catch (error) {
    // Only the position is passed on, since the parser quotes the text.
    const place = /at position \d+/.exec(messageOf(error));
    const fault = error instanceof SyntaxError ? `not valid JSON${place ? ` ${place}` : ""}` : "not UTF-8";
    throw damaged(subject, `it is ${bytes.length === 0 ? "empty" : fault}`);
  }
  const { key, version, previous = [], value, deleted } = openFormat(parsed, subject);
  if (typeof key !== "string") throw damaged(subject, "it has no key");
  if (pathOf(key) !== path) throw damaged(subject, `it holds the key ${JSON.stringify(key)}, which belongs elsewhere`);
  if (typeof version !== "string" || version === "") throw damaged(subject, "it has no version");
  if (!Array.isArray(previous)) throw damaged(subject, "its previous versions are not a list");
  if ((deleted === true) !== (value === undefined)) throw damaged(subject, "it must have a value or be deleted");
  return { key, version, previous: previous.map(String), value: value as Json | undefined };
}

export function toEntry(document: StoredDocument | undefined): StoreEntry | undefined {
  if (document?.value === undefined) return undefined;
  return { key: document.key, value: document.value, version: document.version };
}
