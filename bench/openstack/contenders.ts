import { copyFile, mkdir, mkdtemp, readdir, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "tsup";
import { installFromCondaForge, run } from "../../test/lab/install.js";
import type { Lab } from "../../test/lab/openstack/index.js";

/** Each call is one whole process. `plan` fails unless the plan is empty. */
export interface Contender {
  apply(flavor: string, parallelism?: number): Promise<unknown>;
  plan(flavor: string): Promise<unknown>;
}

const here = (path: string): string => fileURLToPath(new URL(path, import.meta.url));

/** A folder and an environment in which only the lab's credentials are in reach. */
async function workplace(lab: Lab) {
  const cwd = await mkdtemp(join(lab.folder, "tmp/bench-"));
  return { cwd, env: { PATH: process.env.PATH, HOME: cwd, OS_CLIENT_CONFIG_FILE: lab.cloudsFile } };
}

/** Installs conda-forge's Terraform and its OpenStack provider, once, and gives their prefix. */
export async function installTerraform(): Promise<string> {
  const prefix = join(tmpdir(), "drover-terraform-openstack");
  await installFromCondaForge(prefix, "terraform", ["terraform", "terraform-provider-openstack"]);
  return prefix;
}

export async function terraform(lab: Lab, prefix: string): Promise<Contender> {
  const { cwd, env } = await workplace(lab);
  const plugins = await readdir(join(prefix, "plugins"), { recursive: true });
  const provider = plugins.findLast((path) => /terraform-provider-openstack[^/]*$/.test(path)) ?? "";
  const override = `"lab.invalid/peer/openstack" = "${dirname(join(prefix, "plugins", provider))}"`;
  await writeFile(join(cwd, "cli.tfrc"), `provider_installation {\n  dev_overrides {\n    ${override}\n  }\n}\n`);
  await copyFile(here("main.tf"), join(cwd, "main.tf"));
  const options = { cwd, env: { ...env, TF_CLI_CONFIG_FILE: join(cwd, "cli.tfrc"), CHECKPOINT_DISABLE: "1" } };
  const call = (...args: string[]) => run(join(prefix, "bin/terraform"), args, options);
  return {
    apply: (flavor, parallelism = 10) =>
      call("apply", "-auto-approve", `-var=flavor=${flavor}`, `-parallelism=${parallelism}`),
    plan: (flavor) => call("plan", "-detailed-exitcode", `-var=flavor=${flavor}`),
  };
}

/** Compiles the program as the package is, with its dependencies left in node_modules, and gives its path. */
export async function buildProgram(): Promise<string> {
  const outDir = here("../../node_modules/.cache/drover-bench-openstack");
  await mkdir(outDir, { recursive: true });
  const output = { format: "esm", target: "node20", outExtension: () => ({ js: ".mjs" }) } as const;
  await build({ entry: { fleet: here("fleet.ts") }, outDir, config: false, silent: true, clean: true, ...output });
  return join(outDir, "fleet.mjs");
}

export async function drover(lab: Lab, program: string, spread: "none" | "prefer"): Promise<Contender> {
  const options = await workplace(lab);
  const call = (command: string, flavor: string) => run(process.execPath, [program, command, flavor, spread], options);
  return { apply: (flavor) => call("apply", flavor), plan: (flavor) => call("plan", flavor) };
}
