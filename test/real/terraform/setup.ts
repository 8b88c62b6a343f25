import { mkdir, rm, symlink, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { run } from "../../lab/install.js";
import { HOME, terraform, tofu } from "./engines.js";

const removeHome = (): Promise<void> => rm(HOME, { recursive: true, force: true });

/** Installs the provider with the command that its README gives. */
async function installProvider(): Promise<void> {
  await removeHome();
  await mkdir(HOME);
  const env = { ...process.env, HOME };
  await run("node_modules/.bin/tsx", ["examples/terraform-provider/install.ts"], { env });
  await mkdir(join(HOME, ".terraform.d/node_modules"));
  await symlink(resolve("node_modules/proxmox-api"), join(HOME, ".terraform.d/node_modules/proxmox-api"));
  const mirror = JSON.stringify(join(HOME, ".terraform.d", "plugins"));
  await writeFile(join(HOME, "terraformrc"), `provider_installation {\n  filesystem_mirror { path = ${mirror} }\n}\n`);
}

export default async function setup(): Promise<() => Promise<void>> {
  for (const engine of [tofu, terraform]) await engine.install();
  await installProvider();
  return removeHome;
}
