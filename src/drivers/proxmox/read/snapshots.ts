import type { Mark } from "../../../model/mark.js";
import type { Consistency, FoundSnapshot } from "../../capabilities.js";
import type { Address } from "../api/client.js";
import type { Operation } from "../operation.js";
import { drivesOf } from "./config.js";
import { printDescription, readDescription } from "./description.js";

export interface Snapshot extends FoundSnapshot {
  /** It is being taken or deleted, or was when its task died. */
  isHalfMade: boolean;
  /** It holds the guest's memory, so a rollback starts the VM. */
  hasMemory: boolean;
}

/** Proxmox keeps neither the VM's description nor whether a freeze worked, so the snapshot's own description does. */
export const describeSnapshot = (consistency: Consistency, mark: Mark | undefined): string =>
  printDescription(`Taken by Drover (consistency: ${consistency}).`, mark);

/** Oldest first. */
export async function snapshotsOf({ api }: Operation, vm: Address): Promise<Snapshot[]> {
  const rows = (await api.snapshots(vm)).filter(({ name }) => name !== "current");
  const parents = new Map(rows.map(({ name, parent }) => [name, parent]));
  // Times are in whole seconds, so the line of descent settles a tie.
  function depthOf(name: string): number {
    let depth = 0;
    for (let at = parents.get(name); at && depth < rows.length; at = parents.get(at)) depth++;
    return depth;
  }
  return rows
    .sort((a, b) => (a.snaptime ?? 0) - (b.snaptime ?? 0) || depthOf(a.name) - depthOf(b.name))
    .map(({ name, snaptime, description, snapstate, vmstate }) => {
      const { text, mark } = readDescription(description ?? "");
      const consistency = (/\(consistency: (stopped|quiesced|crash)\)/.exec(text)?.[1] ?? "unknown") as Consistency;
      const createdAt = new Date((snaptime ?? 0) * 1000).toISOString();
      return { name, createdAt, consistency, ...(mark && { mark }), isHalfMade: !!snapstate, hasMemory: !!vmstate };
    });
}

export const snapshotNames = async (operation: Operation, vm: Address): Promise<string[]> =>
  (await snapshotsOf(operation, vm)).map(({ name }) => name);

/** The names of the snapshots that hold each volume, oldest first. */
export async function holdersOf(operation: Operation, vm: Address): Promise<Record<string, string[]>> {
  const holders: Record<string, string[]> = {};
  for (const name of await snapshotNames(operation, vm)) {
    for (const { volid } of drivesOf(await operation.api.snapshotConfig(vm, name)))
      holders[volid] = [...(holders[volid] ?? []), name];
  }
  return holders;
}
