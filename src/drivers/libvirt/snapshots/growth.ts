import type { Problem } from "../../../base/errors.js";
import type { Difference } from "../../diff.js";
import type { Site } from "../connect/site.js";
import { readDomain } from "../domain/domain.js";
import { readSnapshots } from "../domain/snapshots.js";
import type { LibvirtFound } from "../observe/found.js";
import { poolsOf, volumeOf } from "../storage/pools.js";
import { readStart } from "../storage/volumes.js";
import { disksIn } from "./list.js";

const QCOW2_VERSION_2 = Buffer.from("514649fb00000002", "hex");

/** The disks that cannot grow as declared. QEMU resizes no file of the older qcow2 format that has snapshots. */
export async function blockedGrowth(
  site: Site,
  have: LibvirtFound,
  differences: readonly Difference[],
): Promise<Problem[]> {
  const isReplaced = differences.some(({ kind }) => kind === "image");
  const growing = differences.filter(({ kind }) => kind === "disk-grown" || (kind === "rootDisk" && !isReplaced));
  const domain = growing.length > 0 ? await readDomain(site.on(have.host), have.id) : undefined;
  if (!domain) return [];
  const [snapshots, pools] = await Promise.all([readSnapshots(domain), poolsOf(domain.session)]);
  const problems: Problem[] = [];
  for (const { kind, item, field } of growing) {
    const disk = domain.disks.find(({ role, name }) => (kind === "rootDisk" ? role === "root" : name === item));
    const volume = disk && volumeOf(disk, pools);
    const inside = snapshots.filter((snapshot) => disksIn(snapshot).some(({ path }) => path === disk?.path));
    if (!volume || inside.length === 0) continue;
    if (!QCOW2_VERSION_2.equals(await readStart(volume, QCOW2_VERSION_2.length))) continue;
    const names = inside.map(({ ref }) => ref.name).sort();
    const message = `${volume.name} is in the older qcow2 format (compat=0.10), which cannot grow while it has snapshots. Delete ${names.join(", ")} first.`;
    problems.push({ path: `${have.mark?.key ?? have.name}.${field}`, message });
  }
  return problems;
}
