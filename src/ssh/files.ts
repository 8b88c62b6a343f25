import { appendFile, mkdir, readFile } from "node:fs/promises";
import { homedir, userInfo } from "node:os";
import { dirname, join } from "node:path";
import { decodeText } from "../base/decode.js";
import { DroverError, messageOf } from "../base/errors.js";

const ABSENT = new Set(["ENOENT", "ENOTDIR", "EISDIR"]);

/** A file's text, or `undefined` if there is no such file. */
export async function readText(path: string): Promise<string | undefined> {
  try {
    return decodeText(await readFile(path));
  } catch (error) {
    if (ABSENT.has((error as NodeJS.ErrnoException).code ?? "")) return undefined;
    throw new DroverError("invalid-input", `Cannot read ${path}: ${messageOf(error)}. Check its permissions.`, {
      cause: error,
    });
  }
}

/** Like `readText`, but passes over a file that this user may not read, as `ssh` does with `known_hosts`. */
export function readIfAllowed(path: string): Promise<string | undefined> {
  return readText(path).catch((error: DroverError) => {
    if (/^(EACCES|EPERM)$/.test(Object(error.cause).code)) return undefined;
    throw error;
  });
}

/** The text of a file that the SSH option `option` names. */
export async function readNamedFile(path: string, option: string): Promise<string> {
  const text = await readText(path);
  if (text !== undefined) return text;
  throw new DroverError("invalid-input", `There is no file ${path}. Correct the SSH option ${option}.`);
}

/** Makes a file's folder, and ends its last line if that is open. */
export async function readyForAppending(path: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  if (/[^\n]$/.test((await readText(path)) ?? "")) await appendFile(path, "\n");
}

export function localUser(): string {
  try {
    return userInfo().username;
  } catch {
    // Containers often run under an id that has no entry in passwd.
    return process.env.USER ?? process.env.USERNAME ?? "";
  }
}

export function expandHome(path: string): string {
  const [, user, rest = ""] = /^~([^/]*)(.*)$/.exec(path) ?? [];
  if (user === undefined) return path;
  return user === "" || user === localUser() ? join(homedir(), rest) : join(dirname(homedir()), user, rest);
}

export const userSshFile = (name: string): string => join(homedir(), ".ssh", name);

export function systemSshFile(name: string): string {
  return join(process.platform === "win32" ? (process.env.PROGRAMDATA ?? "C:\\ProgramData") : "/etc", "ssh", name);
}
