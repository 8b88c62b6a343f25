import { rmSync } from "node:fs";
import { installPackages } from "../../lab/install.js";
import { pack, TARBALL, WORK } from "./installs.js";

const clear = (): void => rmSync(WORK, { recursive: true, force: true });

export default async function setup(): Promise<() => void> {
  await installPackages(["ansible-core", "git", "python3-jsonschema"]);
  clear();
  await pack(TARBALL);
  return clear;
}
