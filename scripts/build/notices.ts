import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import manifest from "../../package.json" with { type: "json" };

// These ask only that their notice is kept. proxmox-api, for one, is under the GPL.
const MAY_BE_BUNDLED = ["MIT", "ISC", "BSD-2-Clause", "BSD-3-Clause", "0BSD"];
const INSTALLED = Object.keys({ ...manifest.dependencies, ...manifest.peerDependencies });

async function noticeOf(folder: string): Promise<string> {
  const { name, version, license } = JSON.parse(await readFile(join(folder, "package.json"), "utf8"));
  if (INSTALLED.includes(name)) throw new Error(`${name} is both bundled and installed. Choose one in package.json.`);
  if (!MAY_BE_BUNDLED.includes(license)) {
    throw new Error(
      `${name} was bundled, and its licence is ${license}. Make it a dependency or a peer in package.json.`,
    );
  }
  const licence = (await readdir(folder)).find((file) => /^licen[cs]e/i.test(file));
  if (!licence) throw new Error(`${name} has no licence file.`);
  return `${name} ${version}\n\n${(await readFile(join(folder, licence), "utf8")).trim()}\n`;
}

/** The licence of every package that esbuild's metafiles show to be in a bundle. */
export async function bundledNotices(metafiles: readonly string[]): Promise<string> {
  const texts = await Promise.all(metafiles.map((file) => readFile(file, "utf8")));
  const inputs = texts.flatMap((text) => Object.keys(JSON.parse(text).inputs));
  const folders = inputs.flatMap((file) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(file) ?? []);
  const notices = await Promise.all(
    [...new Set(folders)]
      .filter((it) => !it.endsWith("/tsup"))
      .sort()
      .map(noticeOf),
  );
  return ["The files in this folder include code from these packages.\n", ...notices].join(`\n${"-".repeat(80)}\n`);
}
