import { isUtf8 } from "node:buffer";
import { readdir, readFile, realpath, stat } from "node:fs/promises";
import { join } from "node:path";
import { messageOf } from "../../base/errors.js";
import { refuse } from "./faults.js";

const LARGEST_FILE_MIB = 8;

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
  const names = (await readdir(path).catch(unreadable(path))).filter((name) => /^[^.].*\.(ya?ml|json)$/i.test(name));
  if (names.length === 0) refuse({ file: path, line: 0 }, "This folder holds no .yaml, .yml or .json file.");
  return names.sort().map((name) => join(path, name));
}

function decode(bytes: Buffer, file: string): string {
  const start = bytes.toString("hex", 0, 4);
  if (/^(0000|fffe0000|..000000)/.test(start)) refuse({ file, line: 0 }, "It is UTF-32 or not text. Save it as UTF-8.");
  // Without a byte-order mark, UTF-16 shows by the zero half of its first character.
  const wide = /^(fffe|..00)/.test(start) ? "utf-16le" : /^(feff|00)/.test(start) ? "utf-16be" : undefined;
  if (wide) {
    try {
      return new TextDecoder(wide, { fatal: true }).decode(bytes);
    } catch {
      refuse({ file, line: 0 }, "It starts like UTF-16 but is not. Save it as UTF-8.");
    }
  }
  if (isUtf8(bytes)) return bytes.toString();
  const lines = bytes.toString("latin1").split("\n");
  const line = lines.findIndex((text) => !isUtf8(Buffer.from(text, "latin1"))) + 1;
  return refuse({ file, line }, "This line is not UTF-8, and its encoding cannot be told. Save the file as UTF-8.");
}

/** A file's text with `\n` for every line end, whichever way an editor saved it. */
export async function readText(file: string): Promise<string> {
  const entry = await stat(file).catch(unreadable(file));
  if (!entry.isFile()) refuse({ file, line: 0 }, "This is not a regular file.");
  if (entry.size > LARGEST_FILE_MIB * 2 ** 20) {
    refuse({ file, line: 0 }, `It is larger than the limit of ${LARGEST_FILE_MIB}MiB. Split it, or use groups.`);
  }
  const text = decode(await readFile(file).catch(unreadable(file)), file);
  // Files that were joined with `cat` have a byte-order mark in the middle.
  return text.replace(/\r\n?/g, "\n").replace(/^\uFEFF/gm, "");
}
