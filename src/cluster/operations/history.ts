import * as z from "zod/mini";
import type { CallOptions } from "../../base/call.js";
import { parseDuration, readDuration } from "../../base/units.js";
import type { HistoryEntry, StoredEntry } from "../history/entry.js";
import type { Runtime } from "../runtime.js";
import { checkOptions, word } from "./call-options.js";

/** The options of `cluster.history`. */
export interface HistoryOptions extends CallOptions {
  fleet?: string | undefined;
  /** Only the operations on the VM with this key, each with only its steps. */
  key?: string | undefined;
  /** A time, as a `Date` or in ISO 8601, or how long ago, such as `"24h"`. */
  since?: Date | string | undefined;
}

const isAgo = (since: string): boolean => !("error" in readDuration(since));
const isTime = (since: unknown): boolean =>
  (since instanceof Date || (typeof since === "string" && /^\d{4}-\d\d-\d\d/.test(since))) &&
  !Number.isNaN(new Date(since).getTime());
const sinceSchema = z.custom((since) => isTime(since) || (typeof since === "string" && isAgo(since)), {
  error: 'Expected a time such as "2030-01-31T12:00:00Z", or how long ago, such as "24h".',
});

/** An entry that has not ended is running for as long as the runner that began it still has its lock. */
async function settle({ locks }: Runtime, { lock, ...entry }: StoredEntry, signal: AbortSignal): Promise<HistoryEntry> {
  if (entry.outcome !== "running") return entry;
  const holder = lock && (await locks.likelyHolder(lock.name, { signal }));
  const isAlive = holder && entry.who.endsWith(`@${holder.host}`) && Date.parse(holder.since) <= lock.heldAt;
  return isAlive ? entry : { ...entry, outcome: "interrupted" };
}

function narrow(entry: StoredEntry, { fleet, key }: HistoryOptions): StoredEntry[] {
  if (fleet !== undefined && !entry.fleets.includes(fleet)) return [];
  const steps = entry.steps.filter((step) => {
    const wasRenamed = step.changes.some(({ field, from }) => field === "key" && from === key);
    return (fleet === undefined || step.fleet === fleet) && (key === undefined || step.key === key || wasRenamed);
  });
  return key === undefined || steps.length > 0 || entry.key === key ? [{ ...entry, steps }] : [];
}

export async function history(runtime: Runtime, options: HistoryOptions = {}): Promise<HistoryEntry[]> {
  checkOptions("history", options, { fleet: z.optional(word), key: z.optional(word), since: z.optional(sinceSchema) });
  const { since = new Date(0) } = options;
  const from =
    typeof since === "string" && isAgo(since) ? runtime.clock.now() - parseDuration(since) : new Date(since).getTime();
  return runtime.track(options.signal, async (signal) => {
    const entries = [...(await runtime.books.history.list({ signal })).values()]
      .filter(({ startedAt }) => options.since === undefined || Date.parse(startedAt) >= from)
      .flatMap((entry) => narrow(entry, options))
      .sort((a, b) => a.id - b.id);
    return Promise.all(entries.map((entry) => settle(runtime, entry, signal)));
  });
}
