import type { DiskLayout } from "../domain/layout.js";
import { type Pool, pathOf, volumeAt, volumeOf } from "./pools.js";
import { describe, findSize } from "./volumes.js";

const DEEPEST = 200;

/** Follows backing files down from the last of `known`, as far as the pools show them. */
export async function followChain(known: readonly string[], pools: readonly Pool[]): Promise<string[]> {
  const chain = [...known];
  while (chain.length < DEEPEST) {
    const volume = volumeAt(chain.at(-1) ?? "", pools);
    const backing = volume && (await findSize(volume)) !== undefined ? (await describe(volume))?.backing : undefined;
    if (backing === undefined || chain.includes(backing)) break;
    chain.push(backing);
  }
  return chain;
}

/** The files of a disk, top first. A stopped domain's definition may name only the first. */
export async function chainOf(disk: DiskLayout, pools: readonly Pool[]): Promise<string[]> {
  const volume = volumeOf(disk, pools);
  const top = volume ? pathOf(volume) : disk.path;
  if (top === undefined) return [];
  // A guest can write any header to a raw disk.
  return disk.format === "raw" ? [top] : followChain([top, ...disk.backing], pools);
}
