import pLimit from "p-limit";
import { DroverError } from "../../../base/errors.js";
import { CONNECTIONS } from "../api/transport.js";
import type { Operation } from "../operation.js";
import { parseProperties } from "./config.js";
import { withView } from "./view.js";

/** The first and last VMID to pick from. The datacenter's own upper bound is exclusive. */
export async function vmidRange({ api, settings }: Operation): Promise<readonly [number, number]> {
  if (settings.vmids) return settings.vmids;
  const given = (await api.datacenter())["next-id"];
  const { lower, upper } = typeof given === "string" ? parseProperties(given) : (given ?? {});
  return [Number(lower ?? 100), Number(upper ?? 1_000_000) - 1];
}

export const rangeIsFull = ([first, last]: readonly [number, number], needed: number, free: number): string =>
  `The VMID range ${first} to ${last} has ${free} free, and the work needs ${needed}. Widen \`vmids\`, or delete VMs.`;

/** VMIDs that are free at this moment, from one end of the range. Nothing is reserved: only the clone claims one. */
export function freeIds(
  operation: Operation,
  count: number,
  avoids: (vmid: number) => boolean,
  end: "lowest" | "highest" = "lowest",
): Promise<number[]> {
  return withView(operation, async (view) => {
    const [range, rows] = await Promise.all([vmidRange(operation), view.listing()]);
    const [first, last] = range;
    const listed = new Set(rows.map(({ vmid }) => vmid));
    const step = end === "lowest" ? 1 : -1;
    const free: number[] = [];
    let next = end === "lowest" ? first : last;
    while (free.length < count) {
      const candidates: number[] = [];
      for (; candidates.length < count - free.length && next >= first && next <= last; next += step) {
        if (!listed.has(next) && !avoids(next)) candidates.push(next);
      }
      if (candidates.length === 0) throw new DroverError("pool-exhausted", rangeIsFull(range, count, free.length));
      const verdicts = await pLimit(CONNECTIONS).map(candidates, (vmid) => operation.api.isFree(vmid));
      free.push(...candidates.filter((_, index) => verdicts[index]));
    }
    return free;
  });
}
