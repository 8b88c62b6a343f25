import { existsSync } from "node:fs";
import { mkdtemp, rename, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { installPackages, run, runAlone, updatePackageLists } from "../install.js";

const FOLDER = join(tmpdir(), "drover-cloud-init");
const LIBRARIES = [
  "configobj",
  "jinja2",
  "jsonpatch",
  "jsonschema",
  "netifaces",
  "oauthlib",
  "requests",
  "serial",
  "yaml",
];

/** Debian's cloud-init is only unpacked: installed, it would configure this machine at its next boot. */
export async function installCloudInit(): Promise<void> {
  await installPackages(LIBRARIES.map((name) => `python3-${name}`));
  if (existsSync(FOLDER)) return;
  await updatePackageLists();
  const cwd = await mkdtemp(`${FOLDER}.`);
  await runAlone(
    ["sh", "-c", "apt-get -qq -o APT::Sandbox::User=root download cloud-init && dpkg-deb -x *.deb files"],
    {
      cwd,
    },
  );
  await rename(join(cwd, "files"), FOLDER);
  await rm(cwd, { recursive: true });
}

/** Runs Python with cloud-init's modules, and with no network at all. */
export async function cloudInitPython(args: string[]): Promise<string> {
  const env = { PATH: "/usr/sbin:/usr/bin:/sbin:/bin", PYTHONPATH: join(FOLDER, "usr/lib/python3/dist-packages") };
  return (await run("unshare", ["--net", "/usr/bin/python3", ...args], { env })).stdout;
}

export const cloudInit = (...args: string[]): Promise<string> => cloudInitPython(["-m", "cloudinit.cmd.main", ...args]);
