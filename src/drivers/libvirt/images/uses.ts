import type { Session } from "../connect/session.js";
import { type Domain, isActive, nameOf, readDefinition, readDomains } from "../domain/domain.js";
import { readDisks } from "../domain/layout.js";
import { readSnapshots } from "../domain/snapshots.js";
import { FAULT, unlessFault } from "../rpc/errors.js";
import { withFile } from "../storage/folder.js";
import { type Pool, pathOf, poolsOf, refresh, type Volume, volumeAt, volumeOf } from "../storage/pools.js";
import { describe, listVolumes, type VolumeFacts } from "../storage/volumes.js";
import { childrenOf } from "../xml.js";

/** A file that something needs. */
export interface Use {
  path: string;
  by: string;
  /** It may be built on a further file, which only its header tells. */
  mayHaveBase: boolean;
}

/** The files of one host, and what needs them. */
export interface Stock {
  session: Session;
  pools: Pool[];
  volumes: (Volume & VolumeFacts)[];
  uses: Use[];
  /** A pool whose list of volumes may be out of date. */
  unread: Pool | undefined;
}

async function usesOf(domain: Domain, pools: readonly Pool[]): Promise<Use[]> {
  const { session } = domain;
  const name = `${nameOf(domain)} on ${session.name}`;
  const [saved, snapshots] = await Promise.all([
    isActive(domain) ? readDefinition(domain) : undefined,
    readSnapshots(domain),
  ]);
  const holders = [
    { by: `the domain ${name}`, disks: [...domain.disks, ...(saved ? readDisks(saved) : [])] },
    ...snapshots.map(({ ref, definition }) => ({
      by: `the snapshot ${ref.name} of ${name}`,
      disks: childrenOf(definition, "domain").flatMap(readDisks),
    })),
  ];
  return holders.flatMap(({ by, disks }) =>
    disks.flatMap((disk) => {
      const volume = volumeOf(disk, pools);
      const top = volume ? pathOf(volume) : disk.path;
      const mayHaveBase = disk.type === "file" && disk.format !== "raw";
      return [...(top === undefined ? [] : [top]), ...disk.backing].map((path) => ({ path, by, mayHaveBase }));
    }),
  );
}

export async function readStock(session: Session): Promise<Stock> {
  const pools = await poolsOf(session);
  const refreshed = await Promise.all(pools.map((pool) => refresh(pool)));
  const listed = (await Promise.all(pools.map(listVolumes))).flat();
  const described = listed.map(async (volume) => {
    const facts = await describe(volume);
    return facts ? [{ ...volume, ...facts }] : [];
  });
  const volumes = (await Promise.all(described)).flat();
  const domains = await readDomains(session);
  const ofDomains = await Promise.all(domains.map((domain) => unlessFault(usesOf(domain, pools), FAULT.noDomain)));
  const ofVolumes = volumes.flatMap(({ name, backing }) =>
    backing === undefined ? [] : [{ path: backing, by: `the volume ${name} on ${session.name}`, mayHaveBase: true }],
  );
  return {
    session,
    pools,
    volumes,
    uses: [...ofDomains.flatMap((uses) => uses ?? []), ...ofVolumes],
    unread: pools.find((_, index) => !refreshed[index]),
  };
}

/** Adds the bases of the disks that are in no pool. Their folders are opened as pools for that, which is a write. */
export async function withOutsiders(stock: Stock): Promise<Stock> {
  const { session, pools } = stock;
  const uses = [...stock.uses];
  const seen = new Set<string>();
  for (const { path, by, mayHaveBase } of uses) {
    if (!mayHaveBase || volumeAt(path, pools) || seen.has(path)) continue;
    seen.add(path);
    const backing = (await unlessFault(withFile(session, path, describe), FAULT.system))?.backing;
    if (backing !== undefined) uses.push({ path: backing, by, mayHaveBase });
  }
  return { ...stock, uses };
}
