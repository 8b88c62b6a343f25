import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { installPackages, runAlone, updatePackageLists } from "../install.js";

export const labFile = (name: string): string => fileURLToPath(new URL(name, import.meta.url));

const PACKAGES = `libvirt-daemon libvirt-daemon-driver-qemu libvirt-clients qemu-system-x86 qemu-utils ovmf dnsmasq-base
  openssh-server openssh-client netcat-openbsd iproute2 busybox-static cpio kmod syslinux syslinux-common syslinux-efi
  mtools dosfstools genisoimage`.split(/\s+/);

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
    // Another suite may have built it while this one waited its turn.
    await runAlone(["sh", "-c", 'test -e "$1" || bash "$0" "$1"', labFile("build-guest.sh"), folder]);
  }
  return join(folder, "base.qcow2");
}
