import { readdir } from "node:fs/promises";
import { join, parse, resolve } from "node:path";
import { expandHome } from "../files.js";
import { matchesPattern } from "../patterns.js";

/** A test for one part of a path. Beside `*` and `?`, Include has the shell's `[a-z]`. */
function globTest(part: string): (name: string) => boolean {
  if (!/\[.+\]/.test(part)) return (name) => matchesPattern(name, part);
  const source = part.replace(/\[(!?)([\w-]+)\]|\W/g, (token, bang: string, set: string | undefined) => {
    if (set !== undefined) return `[${bang ? "^" : ""}${set}]`;
    return token === "*" ? ".*" : token === "?" ? "." : `\\${token}`;
  });
  const pattern = new RegExp(`^${source}$`);
  return (name) => pattern.test(name);
}

async function entriesMatching(folder: string, part: string): Promise<string[]> {
  if (!/[*?[]/.test(part)) return [join(folder, part)];
  const names = await readdir(folder).catch((): string[] => []);
  const visible = names.filter((name) => !name.startsWith(".") || part.startsWith("."));
  return visible.filter(globTest(part)).map((name) => join(folder, name));
}

/** The paths that an Include pattern stands for, in the order in which they are read. They need not exist. */
export async function expandInclude(pattern: string, base: string): Promise<string[]> {
  const absolute = resolve(base, expandHome(pattern));
  const { root } = parse(absolute);
  let paths = [root];
  for (const part of absolute.slice(root.length).split(/[\\/]/)) {
    paths = (await Promise.all(paths.map((folder) => entriesMatching(folder, part)))).flat();
  }
  return paths.sort();
}
