import type { Problem } from "../../../base/errors.js";
import type { DesiredVm } from "../../../model/desired.js";
import type { Loss } from "../../../model/loss.js";
import type { LostVm } from "../../observed.js";
import type { Session } from "../connect/session.js";
import type { Site } from "../connect/site.js";
import { foreignDisksOf } from "../domain/foreign-disks.js";
import { editionOf, rootName } from "../storage/names.js";
import { pathOf, poolsOf, volumeAt } from "../storage/pools.js";
import { findHolders, type OwnedVolume, ownedVolumes } from "../storage/sweep.js";
import { sizeOf } from "../storage/volumes.js";

/** What building a VM again, after its host is gone, can use of what other hosts still see. */
export interface Salvage {
  refused: Problem[];
  excluded: Record<string, string>;
  losses: Loss[];
  warnings: string[];
}

async function lookOn(session: Session, { mark, id }: LostVm): Promise<{ volumes: OwnedVolume[]; foreign: string[] }> {
  const pools = await poolsOf(session);
  const volumes = (await ownedVolumes(session, [mark.uid, id], "operation")).filter(
    ({ role }) => role === "root" || role === "data",
  );
  const foreign: string[] = [];
  for (const volume of foreignDisksOf(mark).flatMap((path) => volumeAt(path, pools) ?? [])) {
    if ((await sizeOf(volume)) !== undefined) foreign.push(pathOf(volume));
  }
  return { volumes, foreign };
}

export async function findSalvage(
  site: Site,
  survivors: readonly Session[],
  vm: DesiredVm,
  lost: LostVm,
): Promise<Salvage> {
  const { mark } = lost;
  const looks = await Promise.all(survivors.map((session) => lookOn(session, lost)));
  const volumes = looks.flatMap((look) => look.volumes);
  const seenBy = (name: string): OwnedVolume[] => volumes.filter((volume) => volume.name === name);
  const isOf = (image: string | undefined, { name }: OwnedVolume): boolean =>
    name === rootName(mark.uid, image ?? "", editionOf(name));

  // Drover could not put these in a new definition as they were in the one that is lost.
  const holders = await findHolders(site, volumes, lost.id, "operation");
  const unusable = volumes.filter((it) => holders.has(it.name) || (it.role === "root" && editionOf(it.name) === 0));
  const intact = [...new Set([...looks.flatMap(({ foreign }) => foreign), ...unusable.map(pathOf)])];
  const message = `Its host is gone, but ${intact.join(", ")} is intact, and a new VM would abandon it. Use cluster.failover if it has failover: true. Otherwise disown it, define a domain around the file and adopt that.`;

  // In a pool of the host's own, a volume may be what an old migration by hand left there.
  const isShared = ({ name, pool }: OwnedVolume): boolean =>
    pool.type !== "dir" || seenBy(name).length > 1 || (survivors.length === 1 && pool.name !== site.settings.pool);
  const root = volumes.filter((volume) => isOf(vm.image, volume));
  const dataOf = (name: string): OwnedVolume[] =>
    volumes.filter(({ role, label }) => role === "data" && label === name);
  const used = [...root, ...mark.disks.flatMap(({ name }) => dataOf(name))];
  const blind = survivors.flatMap((session): [string, string][] => {
    const missing = used.find(({ name }) => !seenBy(name).some(({ pool }) => pool.session === session));
    return missing && isShared(missing) ? [[session.name, `it does not see the volume ${missing.name}`]] : [];
  });
  return {
    refused: intact.length > 0 ? [{ path: "image", message }] : [],
    excluded: Object.fromEntries(blind),
    losses: [
      ...(root.some(isShared) ? [] : [{ kind: "root-disk" } as const]),
      ...mark.disks.flatMap(({ name }): Loss[] => (dataOf(name).some(isShared) ? [] : [{ kind: "disk", name }])),
    ],
    warnings: used
      .filter((volume) => !isShared(volume))
      .map(
        ({ name, pool }) =>
          `${vm.name} is built around ${name} on ${pool.session.name}, which may be an older copy of its disk.`,
      ),
  };
}
