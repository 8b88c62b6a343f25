import { renameSync, rmSync, symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import { installPackages } from "../../lab/install.js";
import { copySources, output, TARBALL, WORK } from "./installs.js";

const clear = (): void => rmSync(WORK, { recursive: true, force: true });

export default async function setup(): Promise<() => void> {
  await installPackages(["ansible-core", "git", "python3-jsonschema"]);
  clear();
  const source = copySources("source");
  symlinkSync(resolve("node_modules"), join(source, "node_modules"));
  const printed = await output(source, "npm", ["pack"]);
  renameSync(join(source, printed.trim().split("\n").at(-1)!), TARBALL);
  return clear;
}
