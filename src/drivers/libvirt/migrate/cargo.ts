import { type Domain, isOwnFile } from "../domain/domain.js";
import type { DiskLayout } from "../domain/layout.js";
import { managedDisks } from "../observe/found.js";
import { volumeName } from "../storage/names.js";
import { poolsOf, type Volume, volumeOf } from "../storage/pools.js";
import { describe } from "../storage/volumes.js";

/** A disk of a VM that is to move, and where it is. */
export interface Load {
  disk: DiskLayout;
  from: Volume;
  /** The name of its copy on another host, or why it is never copied. */
  copy: { name: string } | { refusal: string };
}

/** The disks that are on the host itself, as opposed to empty drives and network disks. */
export const localDisks = ({ disks }: Pick<Domain, "disks">): DiskLayout[] =>
  disks.filter(({ path, volume }) => path !== undefined || volume !== undefined);

// An adopted VM's own disks are never deleted, so their copies take names of the uid, which are.
function copyNameOf(domain: Domain, disk: DiskLayout): string | undefined {
  const uid = domain.mark?.uid;
  if (uid === undefined || disk.isShareable) return undefined;
  if (isOwnFile(domain, disk.origin)) return disk.origin;
  if (disk.role === "root") return volumeName({ uid, role: "root", label: "adopted-0" }, disk.format);
  if (disk.role !== "data") return volumeName({ uid, role: "media", label: disk.target }, disk.format);
  return managedDisks(domain).includes(disk)
    ? volumeName({ uid, role: "data", label: disk.name }, disk.format)
    : undefined;
}

async function copyOf(domain: Domain, disk: DiskLayout, from: Volume): Promise<Load["copy"]> {
  // QEMU would write the copy in plain text. A raw disk that only the guest unlocks is copied as it is.
  const isEncrypted = disk.isEncrypted || (disk.format !== "raw" && (await describe(from))?.isEncrypted);
  const name = isEncrypted ? undefined : copyNameOf(domain, disk);
  const why = isEncrypted ? "is encrypted, so Drover does not copy it" : "is not Drover's to copy";
  return name === undefined ? { refusal: `the disk ${disk.name} ${why}, and it is not on shared storage` } : { name };
}

export async function cargoOf(domain: Domain): Promise<Load[]> {
  const pools = await poolsOf(domain.session);
  const loads = localDisks(domain).map(async (disk) => {
    const from = volumeOf(disk, pools);
    return from ? [{ disk, from, copy: await copyOf(domain, disk, from) }] : [];
  });
  return (await Promise.all(loads)).flat();
}
