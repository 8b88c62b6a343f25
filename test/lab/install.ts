import { type ExecFileOptions, execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";

export const run = promisify(execFile);

/** Runs a command while no other lab installs anything, since suites run side by side and apt does not queue. */
export async function runAlone(command: string[], options: Pick<ExecFileOptions, "cwd"> = {}): Promise<void> {
  const env = { ...process.env, DEBIAN_FRONTEND: "noninteractive" };
  await run("flock", ["-o", join(tmpdir(), "drover-install.lock"), ...command], {
    ...options,
    env,
    maxBuffer: 2 ** 26,
  });
}

const aptGet = (...args: string[]): Promise<void> => runAlone(["apt-get", "-o", "DPkg::Lock::Timeout=900", ...args]);

let updated: Promise<void> | undefined;

/** Refreshes apt's lists, once a process. */
export function updatePackageLists(): Promise<void> {
  updated ??= aptGet("update");
  return updated;
}

/** Installs those of the Debian packages that are missing. */
export async function installPackages(packages: readonly string[]): Promise<void> {
  const { stdout } = await run("dpkg-query", ["--show", `--showformat=\${Package} \${db:Status-Status}\n`]);
  const present = new Set(stdout.split("\n"));
  const missing = packages.filter((name) => !present.has(`${name} installed`));
  if (missing.length === 0) return;
  await updatePackageLists();
  await aptGet("install", "-y", "--no-install-recommends", ...missing);
}

/** Installs conda-forge's packages in `prefix`, unless it has `program` already, and gives that program's path. */
export async function installFromCondaForge(prefix: string, program: string, packages: string[]): Promise<string> {
  const path = join(prefix, "bin", program);
  if (existsSync(path)) return path;
  const create = ["micromamba", "create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge"];
  await runAlone([...create, ...packages]).catch((cause) => {
    throw new Error(`Could not install ${packages.join(", ")} from conda-forge. Is micromamba on the PATH?`, { cause });
  });
  return path;
}
