import { readdir, readFile, realpath, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { decodeText } from "../../base/decode.js";
import { messageOf } from "../../base/errors.js";
import { refuse } from "./faults.js";

const LARGEST_FILE_MIB = 8;
const DEEPEST_SUBFOLDER = 3;
const FLEET_FILE = /^[^.].*\.(ya?ml|json)$/i;

function unreadable(file: string): (error: NodeJS.ErrnoException) => never {
  return (error) =>
    refuse(
      { file, line: 0 },
      error.code === "ENOENT" ? "There is no such file." : `It cannot be read: ${messageOf(error)}`,
    );
}

/** The one name of a file, however it was reached. */
export const identify = (file: string): Promise<string> => realpath(file).catch(unreadable(file));

/** `path` itself, or the YAML and JSON files directly inside it if it is a folder. */
export async function listFiles(path: string): Promise<string[]> {
  if (!(await stat(path).catch(unreadable(path))).isDirectory()) return [path];
  const names = (await readdir(path).catch(unreadable(path))).filter((name) => FLEET_FILE.test(name));
  if (names.length > 0) return names.sort().map((name) => join(path, name));
  const [below] = await filesInSubfolders(path);
  const hint = below ? ` Subfolders are not read, so name ${dirname(below)} itself.` : "";
  return refuse({ file: path, line: 0 }, `This folder holds no .yaml, .yml or .json file.${hint}`);
}

/** The YAML and JSON files that `listFiles` passes over. */
export async function filesInSubfolders(path: string, depth = 0): Promise<string[]> {
  const entries = await readdir(path, { withFileTypes: true }).catch(() => []);
  const found: string[] = [];
  for (const entry of entries.sort((a, b) => (a.name < b.name ? -1 : 1))) {
    const inner = join(path, entry.name);
    if (entry.isFile() && depth > 0 && FLEET_FILE.test(entry.name)) found.push(inner);
    if (!entry.isDirectory() || depth === DEEPEST_SUBFOLDER || /^(\.|node_modules$)/.test(entry.name)) continue;
    for (const file of await filesInSubfolders(inner, depth + 1)) found.push(file);
  }
  return found;
}

/** A file's text with `\n` for every line end, whichever way an editor saved it. */
export async function readText(file: string, largestMiB = LARGEST_FILE_MIB): Promise<string> {
  const entry = await stat(file).catch(unreadable(file));
  if (!entry.isFile()) refuse({ file, line: 0 }, "This is not a regular file.");
  if (entry.size > largestMiB * 2 ** 20) {
    refuse({ file, line: 0 }, `It is larger than the limit of ${largestMiB}MiB. Split it, or use groups.`);
  }
  const bytes = await readFile(file).catch(unreadable(file));
  return decodeText(bytes, (fault, line) => refuse({ file, line }, `This line ${fault}`));
}
