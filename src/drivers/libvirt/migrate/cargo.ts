import type { Session } from "../connect/session.js";
import { type Domain, isOwnFile } from "../domain/domain.js";
import type { DiskLayout } from "../domain/layout.js";
import { managedDisks } from "../observe/found.js";
import { volumeName } from "../storage/names.js";
import { type Pool, poolsOf, type Volume, volumeOf } from "../storage/pools.js";

/** A disk of a VM that is to move, and where it is. */
export interface Load {
  disk: DiskLayout;
  from: Volume;
  /** The name of its copy on another host. A disk that was added by hand has none, and is never copied. */
  copyName: string | undefined;
}

/** The disks that are on the host itself, as opposed to empty drives and network disks. */
export const localDisks = ({ disks }: Domain): DiskLayout[] =>
  disks.filter(({ path, volume }) => path !== undefined || volume !== undefined);

// An adopted VM's own disks are never deleted, so their copies take names of the uid, which are.
function copyNameOf(domain: Domain, disk: DiskLayout, { name }: Volume): string | undefined {
  const uid = domain.mark?.uid;
  if (uid === undefined || disk.isShareable) return undefined;
  if (isOwnFile(domain, name)) return name;
  if (disk.role === "root") return volumeName({ uid, role: "root", label: "adopted-0" }, disk.format);
  if (disk.role !== "data") return volumeName({ uid, role: "media", label: disk.target }, disk.format);
  return managedDisks(domain).includes(disk)
    ? volumeName({ uid, role: "data", label: disk.name }, disk.format)
    : undefined;
}

export async function cargoOf(domain: Domain): Promise<Load[]> {
  const pools = await poolsOf(domain.session);
  return localDisks(domain).flatMap((disk) => {
    const from = volumeOf(disk, pools);
    return from ? [{ disk, from, copyName: copyNameOf(domain, disk, from) }] : [];
  });
}

/** The pool of another host that stands for `pool`: the one at the same path, else the one of the same name. */
export async function counterpart(pool: Pool, session: Session): Promise<Pool | undefined> {
  const pools = await poolsOf(session);
  return pools.find(({ path }) => path === pool.path) ?? pools.find(({ name }) => name === pool.name);
}
