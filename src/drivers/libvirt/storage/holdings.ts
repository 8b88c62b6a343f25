import { type Domain, isOwnFile, ownersOf } from "../domain/domain.js";
import type { DiskLayout } from "../domain/layout.js";
import { readSnapshots, type Snapshot } from "../domain/snapshots.js";
import { childOf, childrenOf, descendantsOf } from "../xml.js";
import { chainOf, followChain } from "./chain.js";
import { baseName, readName } from "./names.js";
import { type Pool, readPools, type Volume, volumeAt } from "./pools.js";
import { type Freshness, type OwnedVolume, ownedVolumes } from "./sweep.js";

/** The files of one disk, top first. */
export interface Stack {
  /** Absent for one that only a snapshot has. */
  disk: DiskLayout | undefined;
  layers: string[];
  /** The layer that Drover made, if any. */
  base: string | undefined;
  /** The layers that snapshots have put on that one. They go with it. */
  overlays: string[];
}

/** What a domain has on its host, by its definition, its snapshots and the pools. */
export interface Holdings {
  pools: Pool[];
  stacks: Stack[];
  snapshots: Snapshot[];
  /** The volumes that Drover made for it, attached or not. */
  volumes: OwnedVolume[];
}

function stackOf(domain: Domain, disk: DiskLayout | undefined, layers: string[]): Stack {
  const depth = layers.findIndex((path) => isOwnFile(domain, path));
  return { disk, layers, base: layers[depth], overlays: layers.slice(0, Math.max(0, depth)) };
}

/** The files that an external snapshot made: an overlay for each disk, and perhaps one of memory. */
function filesMadeBy({ definition }: Snapshot): string[] {
  const sources = [...descendantsOf(childOf(definition, "disks"), "source"), ...childrenOf(definition, "memory")];
  return sources.flatMap(({ attributes }) => attributes.file ?? []);
}

export async function readStacks(domain: Domain, pools: readonly Pool[]): Promise<Stack[]> {
  return Promise.all(domain.disks.map(async (disk) => stackOf(domain, disk, await chainOf(disk, pools))));
}

/** The volumes that Drover made for a domain, without those that an earlier VM of its uid left behind. */
export async function volumesOf(
  domain: Domain,
  freshness: Freshness = "listed",
  session = domain.session,
): Promise<OwnedVolume[]> {
  const volumes = await ownedVolumes(session, ownersOf(domain), freshness);
  return volumes.filter(({ name }) => !domain.notes.spared?.includes(name));
}

export async function readHoldings(domain: Domain, freshness: Freshness = "now"): Promise<Holdings> {
  const [pools, snapshots, volumes] = await Promise.all([
    readPools(domain.session),
    readSnapshots(domain),
    volumesOf(domain, freshness),
  ]);
  const stacks = await readStacks(domain, pools);
  for (const file of snapshots.flatMap(filesMadeBy)) {
    if (stacks.some(({ layers }) => layers.includes(file))) continue;
    stacks.push(stackOf(domain, undefined, await followChain([file], pools)));
  }
  return { pools, stacks, snapshots, volumes };
}

/** The overlays among files that are to be deleted. */
export const overlaysAmong = (paths: readonly string[] | undefined, pools: readonly Pool[]): Volume[] =>
  [...new Set(paths)].flatMap((path) => (readName(path) ? [] : (volumeAt(path, pools) ?? [])));

/** The VM's root and data volumes that someone has detached. A root disk that has a successor is only a leftover. */
export function detachedVolumes(domain: Domain, { stacks, volumes }: Holdings): OwnedVolume[] {
  const attached = stacks.flatMap(({ layers, disk }) => [...layers.map(baseName), disk?.origin]);
  const hasRoot = attached.some((name) => readName(name)?.role === "root");
  const isIdle = ({ name }: Volume): boolean => !attached.includes(name) && !domain.notes.dropped?.includes(name);
  return volumes.filter((it) => isIdle(it) && (it.role === "data" || (it.role === "root" && !hasRoot)));
}
