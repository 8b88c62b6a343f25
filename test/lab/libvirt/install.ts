import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { installPackages, run, runAlone, updatePackageLists } from "../install.js";

export const labFile = (name: string): string => fileURLToPath(new URL(name, import.meta.url));

const PACKAGES = `libvirt-daemon libvirt-daemon-driver-qemu libvirt-clients qemu-system-x86 qemu-utils ovmf dnsmasq-base
  openssh-server openssh-client netcat-openbsd iproute2 busybox-static cpio kmod syslinux syslinux-common syslinux-efi
  mtools dosfstools genisoimage swtpm swtpm-tools`.split(/\s+/);

/** Where an image is kept once it has been built from these sources. */
function folderFor(kind: string, sources: string[]): string {
  const hash = createHash("sha256");
  for (const file of sources) hash.update(readFileSync(labFile(file)));
  return join(tmpdir(), `drover-${kind}-${hash.digest("hex").slice(0, 12)}`);
}

// Another suite may have built it while this one waited its turn.
const UNLESS_BUILT = ["sh", "-c", 'test -e "$1" || bash "$0" "$1"'];

/** Installs what the lab needs, and gives the path of the small guest's image. */
export async function installLab(): Promise<string> {
  await installPackages(PACKAGES);
  const folder = folderFor("guest", [
    "build-guest.sh",
    ...readdirSync(labFile("guest")).map((name) => `guest/${name}`),
  ]);
  if (!existsSync(folder)) {
    await updatePackageLists();
    await runAlone([...UNLESS_BUILT, labFile("build-guest.sh"), folder]);
  }
  return join(folder, "base.qcow2");
}

/** Gives the path of a Debian 12 cloud image. Building it takes minutes, and does not hold up other labs' installs. */
export async function installDebian(): Promise<string> {
  const folder = folderFor("debian", ["build-debian.sh"]);
  if (!existsSync(folder)) {
    await installPackages(["mmdebstrap", "fdisk", "e2fsprogs", "qemu-utils"]);
    await run("flock", ["-o", `${folder}.lock`, ...UNLESS_BUILT, labFile("build-debian.sh"), folder]);
  }
  return join(folder, "debian-12.qcow2");
}
