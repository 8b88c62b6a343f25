import { gunzipSync, gzipSync } from "node:zlib";
import * as z from "zod/mini";
import type { CallOptions } from "../base/call.js";
import { isDroverError } from "../base/errors.js";
import { type Json, sameJson } from "../base/json.js";
import { mapPausing, pause } from "../base/pause.js";
import { compiledOnceBusy } from "../base/schema.js";
import { byKey, type Store, type StoreEntry } from "./store.js";

/** Below this many entries, or this many changes, a summary saves too few reads to be worth its writes. */
const FEW_ENTRIES = 16;
const ENTRIES_A_PAGE = 500;
const UNPACKING = { chunkSize: 2 ** 19, maxOutputLength: 2 ** 28 };
/** It has an entry or two in every store that a cluster has written to. */
const SMALL_PREFIX = "cluster/values/";

/** A copy of what a tag stands for. `null` is the marker of a deleted key. */
type Copy = [tag: string, entry: StoreEntry | null];

type Opener<T> = (entry: StoreEntry) => T;

const copySchema = z.tuple([
  z.string(),
  z.nullable(z.object({ key: z.string(), version: z.string(), value: z.custom<Json>() })),
]);

/** The changes that this process knows a summary to lack, as far as they need counting. */
interface Lack {
  listed: number;
  written: Set<string>;
  /** The markers of deleted keys cost reads too, and a plain listing does not show how many there are. */
  hasDeleted?: boolean;
}

const lacking = new WeakMap<Store, Map<string, Lack>>();

function lackOf(store: Store, prefix: string): Lack {
  const prefixes = lacking.get(store) ?? new Map();
  lacking.set(store, prefixes);
  if (!prefixes.has(prefix)) prefixes.set(prefix, { listed: 0, written: new Set() });
  return prefixes.get(prefix);
}

export function noteWrite(store: Store, prefix: string, key: string, isDeletion: boolean): void {
  const lack = lackOf(store, prefix);
  if (lack.written.size < FEW_ENTRIES) lack.written.add(key);
  lack.hasDeleted ||= isDeletion;
}

const pagesOf = (prefix: string): string => `summaries/${encodeURIComponent(prefix)}/`;

/** Copies are much alike, so a packed page is a tenth of the size, and is quicker to read even from a disk. */
const packPage = (copies: Copy[]): string => gzipSync(JSON.stringify(copies), { level: 3 }).toString("base64");

/** A damaged page, or a copy that `open` refuses, only costs the reads that it would have saved. */
function openPage<T>({ value }: StoreEntry, open: Opener<T>, known: Map<string, T | null>): void {
  try {
    const text = gunzipSync(Buffer.from(String(value), "base64"), UNPACKING).toString();
    for (const copy of JSON.parse(text) as Copy[]) {
      if (z.validate(compiledOnceBusy(copySchema), copy)) known.set(copy[0], copy[1] && open(copy[1]));
    }
  } catch {}
}

function readPages(store: Store, prefix: string, options?: CallOptions): Promise<StoreEntry[]> {
  return store.list(pagesOf(prefix), options).catch((error: unknown) => {
    if (isDroverError(error, "damaged-data")) return [];
    throw error;
  });
}

/** Each copy is opened as its page is read, so that a large summary is never in memory twice. */
async function relist<T>(store: Store, prefix: string, pages: StoreEntry[], open: Opener<T>, options?: CallOptions) {
  const known = new Map<string, T | null>();
  for (const page of pages) {
    if (known.size > 0) await pause();
    openPage(page, open, known);
  }
  const { unchanged = [], read = [] } = (await store.relist?.(prefix, known, options)) ?? {};
  return { known, unchanged, read, changes: Math.max(read.length, known.size - unchanged.length) };
}

/**
 * What `store.list` gives, opened, with few reads where there is a summary. A summary holds copies of entries under their
 * tags, and a copy counts only while the store still lists its tag. So it is never out of date, whoever writes.
 */
export async function listBySummary<T extends { key: string }>(
  store: Store,
  prefix: string,
  open: Opener<T>,
  options?: CallOptions,
): Promise<T[]> {
  const pages = store.relist ? await readPages(store, prefix, options) : [];
  if (pages.length === 0) {
    const entries = await store.list(prefix, options);
    lackOf(store, prefix).listed = entries.length;
    return mapPausing(entries, open);
  }
  const { known, unchanged, read, changes } = await relist(store, prefix, pages, open, options);
  lackOf(store, prefix).listed = changes;
  const kept = unchanged.map((tag) => known.get(tag)).filter((it) => it != null);
  const fresh = await mapPausing(
    read.flatMap(({ entry }) => entry ?? []),
    open,
  );
  return [...kept, ...fresh].sort(byKey);
}

/** A store that wraps another to change its keys or values may pass `relist` through unchanged. */
async function relistsFaithfully(store: Store, copies: Copy[], options?: CallOptions): Promise<boolean> {
  const sample =
    copies.find(([, entry]) => entry)?.[1] ??
    (await store.relist?.(SMALL_PREFIX, new Set(), options))?.read.find(({ entry }) => entry)?.entry;
  return sample !== undefined && sameJson(sample, await store.get(sample.key, options));
}

/** Writes the summary anew if many entries have changed, and removes it if few are left. */
async function summarize(store: Store, prefix: string, options?: CallOptions): Promise<void> {
  const pages = await readPages(store, prefix, options);
  const { known, unchanged, read, changes } = await relist(store, prefix, pages, (entry) => entry, options);
  const kept = unchanged.map((tag): Copy => [tag, known.get(tag) ?? null]);
  const copies = [...kept, ...read.flatMap(({ tag, entry }): Copy[] => (tag ? [[tag, entry ?? null]] : []))];
  if (copies.length > 0 && changes < FEW_ENTRIES) return;
  const isWanted = copies.length >= FEW_ENTRIES && (await relistsFaithfully(store, copies, options));
  const stale = new Map(pages.map(({ key, version }) => [key, version]));
  for (let at = 0; isWanted && at < copies.length; at += ENTRIES_A_PAGE) {
    const key = pagesOf(prefix) + at / ENTRIES_A_PAGE;
    await store.compareAndSwap(key, stale.get(key), packPage(copies.slice(at, at + ENTRIES_A_PAGE)), options);
    stale.delete(key);
  }
  for (const [key, version] of stale) await store.compareAndSwap(key, version, undefined, options);
}

/** Renews the summaries of those listed or written prefixes that lack many changes. Only a writer may call it. */
export async function renewSummaries(store: Store, options?: CallOptions): Promise<void> {
  const prefixes = (store.relist && lacking.get(store)) ?? new Map();
  for (const [prefix, { listed, written, hasDeleted }] of [...prefixes]) {
    if (!hasDeleted && listed + written.size < FEW_ENTRIES) continue;
    prefixes.delete(prefix);
    await summarize(store, prefix, options);
  }
}
