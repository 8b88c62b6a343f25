import { mkdir, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { installFromCondaForge, run } from "../../lab/install.js";
import { startLab } from "../../lab/libvirt/index.js";
import { HOME, LAB_FOLDER, TOFU_PREFIX } from "./tofu.js";

const removeHome = (): Promise<void> => rm(HOME, { recursive: true, force: true });

/** Installs the provider with the command that its README gives. */
async function installProvider(): Promise<void> {
  await removeHome();
  await mkdir(HOME);
  const env = { ...process.env, HOME };
  await run("node_modules/.bin/tsx", ["examples/terraform-provider/install.ts"], { env });
  const mirror = JSON.stringify(join(HOME, ".terraform.d", "plugins"));
  await writeFile(join(HOME, "tofurc"), `provider_installation {\n  filesystem_mirror { path = ${mirror} }\n}\n`);
}

export default async function setup(): Promise<() => Promise<void>> {
  await installFromCondaForge(TOFU_PREFIX, "tofu", ["opentofu"]);
  await installProvider();
  const lab = await startLab({ folder: LAB_FOLDER, hosts: 2 });
  return async () => {
    await lab.stop();
    await removeHome();
  };
}
