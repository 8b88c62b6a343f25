import type { Silence, VmRef } from "../../observed.js";
import type { Site } from "../connect/site.js";
import { MIB } from "../storage/pools.js";
import { type OwnedVolume, ownedVolumes, unused } from "../storage/sweep.js";
import { sizeOf } from "../storage/volumes.js";
import type { LibvirtFound } from "./found.js";

type Measured = OwnedVolume & { sizeMiB: number };

function remnantOf({ uid, id, host }: VmRef, volumes: readonly Measured[]): LibvirtFound[] {
  const ours = volumes.filter((volume) => volume.uid === uid);
  // Shared storage shows on every host, and a migration by hand leaves older copies behind.
  const hostOf = ({ pool }: Measured): string => pool.session.name;
  const data = ours.filter(({ role }) => role === "data");
  const candidates = data.length > 0 ? data : ours;
  const chosen = candidates.find((volume) => hostOf(volume) === host) ?? candidates[0];
  if (!chosen) return [];
  const disks = data.filter((volume) => hostOf(volume) === hostOf(chosen));
  return [
    {
      id: id ?? uid,
      name: chosen.name,
      host: hostOf(chosen),
      state: "stopped",
      phase: "remnant",
      remnantOf: uid,
      cpus: 0,
      memoryMiB: 0,
      hostDiskMiB: 0,
      tags: [],
      disks: disks.map(({ label, name, sizeMiB }) => ({ name: label, id: name, sizeMiB })),
      nics: [],
      detail: { isShell: true, otherDisks: [] },
    },
  ];
}

/** The volumes of VMs that have no domain. */
export async function findRemnants(
  site: Site,
  refs: readonly VmRef[],
): Promise<{ found: LibvirtFound[]; silent: Silence[] }> {
  if (refs.length === 0) return { found: [], silent: [] };
  const uids = refs.map(({ uid }) => uid);
  const { answers, silent } = await site.poll(async (session) => {
    // Another host may have made them, on shared storage.
    const measured = (await ownedVolumes(session, uids, "operation")).map(async (volume): Promise<Measured[]> => {
      const bytes = await sizeOf(volume);
      return bytes === undefined ? [] : [{ ...volume, sizeMiB: Math.ceil(bytes / MIB) }];
    });
    return (await Promise.all(measured)).flat();
  });
  const volumes = await unused(site, answers.flat());
  return { found: refs.flatMap((ref) => remnantOf(ref, volumes)), silent };
}
