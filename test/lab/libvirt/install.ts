import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

export const run = promisify(execFile);
export const labFile = (name: string): string => fileURLToPath(new URL(name, import.meta.url));

const PACKAGES = `libvirt-daemon libvirt-daemon-driver-qemu libvirt-clients qemu-system-x86 qemu-utils ovmf dnsmasq-base
  openssh-server openssh-client netcat-openbsd iproute2 busybox-static cpio kmod syslinux syslinux-common syslinux-efi
  mtools dosfstools genisoimage`.split(/\s+/);

let updated: Promise<unknown> | undefined;

/** Refreshes apt's lists, once a process. */
export function updatePackageLists(): Promise<unknown> {
  updated ??= run("apt-get", ["-o", "DPkg::Lock::Timeout=900", "update"]);
  return updated;
}

/** Installs those of the Debian packages that are missing. */
export async function installPackages(packages: readonly string[]): Promise<void> {
  const { stdout } = await run("dpkg-query", ["--show", `--showformat=\${Package} \${db:Status-Status}\n`]);
  const present = new Set(stdout.split("\n"));
  const missing = packages.filter((name) => !present.has(`${name} installed`));
  if (missing.length === 0) return;
  await updatePackageLists();
  await run("apt-get", ["-o", "DPkg::Lock::Timeout=900", "install", "-y", "--no-install-recommends", ...missing], {
    env: { ...process.env, DEBIAN_FRONTEND: "noninteractive" },
    maxBuffer: 2 ** 26,
  });
}

/** Installs what the lab needs, and gives the path of the guest's image, which is built once for these sources. */
export async function installLab(): Promise<string> {
  await installPackages(PACKAGES);
  const hash = createHash("sha256");
  for (const file of ["build-guest.sh", ...readdirSync(labFile("guest")).map((name) => `guest/${name}`)]) {
    hash.update(readFileSync(labFile(file)));
  }
  const folder = join(tmpdir(), `drover-guest-${hash.digest("hex").slice(0, 12)}`);
  if (!existsSync(folder)) {
    await updatePackageLists();
    await run("bash", [labFile("build-guest.sh"), folder]);
  }
  return join(folder, "base.qcow2");
}
