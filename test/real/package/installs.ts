import { cpSync, existsSync, mkdirSync, readFileSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import manifest from "../../../package.json" with { type: "json" };
import { run } from "../../lab/install.js";

export const WORK = join(tmpdir(), "drover-package");
export const TARBALL = join(WORK, "drover.tgz");

const SOURCES = `src scripts docs package.json package-lock.json tsconfig.json tsup.config.ts .npmrc .gitignore
  README.md LICENSE`.split(/\s+/);

/** A copy of what the package is built from, so that building it leaves this checkout alone. */
export function copySources(name: string): string {
  const folder = resolve(WORK, name);
  for (const path of SOURCES.filter((it) => existsSync(it))) cpSync(path, join(folder, path), { recursive: true });
  return folder;
}

/** The environment of a user's shell, without what `npm run` and the test runner have added. */
export const userEnvironment = (): NodeJS.ProcessEnv =>
  Object.fromEntries(
    Object.entries(process.env).filter(
      ([name]) => !/^(VITEST|NODE_ENV$|NODE_PATH$|npm_(package|lifecycle|config_local_prefix))/.test(name),
    ),
  );

/** Runs a program and gives what it printed. A failure's message has both streams. */
export async function output(folder: string, command: string, args: string[], env: object = {}): Promise<string> {
  const options = { cwd: folder, env: { ...userEnvironment(), ...env }, maxBuffer: 2 ** 26 };
  const { stdout } = await run(command, args, options).catch((error) => {
    throw new Error(`${error.message}\n${error.stdout}`);
  });
  return stdout;
}

/** Builds and packs the package, in a folder beside the tarball. */
export async function pack(tarball: string): Promise<void> {
  const source = copySources(join(dirname(tarball), "source"));
  symlinkSync(resolve("node_modules"), join(source, "node_modules"));
  const printed = await output(source, "npm", ["pack"]);
  renameSync(join(source, printed.trim().split("\n").at(-1)!), tarball);
}

export const QUIET_NPM = { npm_config_audit: "false", npm_config_fund: "false", npm_config_update_notifier: "false" };

/** Installs packages with npm in a new, empty folder. Without scripts, ssh2 does not compile its optional add-ons. */
export async function installIn(name: string, packages: string[], { scripts = false } = {}): Promise<string> {
  const folder = join(WORK, name);
  mkdirSync(folder);
  writeFileSync(join(folder, "package.json"), '{ "private": true }');
  await output(folder, "npm", ["install", "--prefer-offline", `--ignore-scripts=${!scripts}`, ...packages], QUIET_NPM);
  return folder;
}

/** A package at the version that this checkout has. */
export const pinned = (name: string): string =>
  `${name}@${JSON.parse(readFileSync(join("node_modules", name, "package.json"), "utf8")).version}`;

/** A peer at the oldest version that package.json allows. */
export const oldest = (name: string): string => `${name}@${manifest.peerDependencies[name as "pg"].replace("^", "")}`;

export const fixture = (name: string): string => readFileSync(new URL(`fixtures/${name}`, import.meta.url), "utf8");

export const FORMATS = ["mjs", "cjs"] as const;

/** Writes a fixture, which is an ES module, into `folder` in either format. */
export function writeProgram(folder: string, name: string, format: (typeof FORMATS)[number]): string {
  const source = fixture(`${name}.mjs`);
  const commonJs = source.replace(/^import (\{.*\}) from (".*");$/gm, "const $1 = require($2);");
  writeFileSync(join(folder, `${name}.${format}`), format === "mjs" ? source : commonJs);
  return `${name}.${format}`;
}
