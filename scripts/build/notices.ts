import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";

// Any other package in the bundle is a mistake, and may be one under another licence.
const BUNDLED = ["eventemitter3", "ipaddr.js", "p-limit", "yocto-queue", "zod"];

async function noticeOf(folder: string): Promise<string> {
  const { name, version } = JSON.parse(await readFile(join(folder, "package.json"), "utf8"));
  if (!BUNDLED.includes(name)) throw new Error(`${name} was bundled. Make it a dependency or a peer in package.json.`);
  const licence = (await readdir(folder)).find((file) => /^licen[cs]e/i.test(file));
  if (!licence) throw new Error(`${name} has no licence file.`);
  return `${name} ${version}\n\n${(await readFile(join(folder, licence), "utf8")).trim()}\n`;
}

/** The licence of every package that esbuild's metafile shows to be in the bundle. */
export async function bundledNotices(metafile: string): Promise<string> {
  const { inputs }: { inputs: Record<string, unknown> } = JSON.parse(await readFile(metafile, "utf8"));
  const folders = Object.keys(inputs).flatMap((file) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(file) ?? []);
  const notices = await Promise.all(
    [...new Set(folders)]
      .filter((it) => !it.endsWith("/tsup"))
      .sort()
      .map(noticeOf),
  );
  return ["The files in this folder include code from these packages.\n", ...notices].join(`\n${"-".repeat(80)}\n`);
}
