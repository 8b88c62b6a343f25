import type * as z from "zod/mini";
import type { CallOptions } from "../base/call.js";
import { DroverError, isDroverError } from "../base/errors.js";
import { type Json, sameJson } from "../base/json.js";
import { mapPausing } from "../base/pause.js";
import { check, compiledOnceBusy, parse } from "../base/schema.js";
import { printable } from "../base/text.js";
import { damaged, FORMAT, openFormat } from "./format.js";
import type { Store, StoreEntry } from "./store.js";
import { listBySummary, noteWrite } from "./summary.js";
import { withDroppedFields } from "./unknown-fields.js";

export interface Versioned<T> {
  value: T;
  version: string;
}

/** Records of one shape under one prefix. A damaged or newer record makes every call that meets it reject. */
export interface RecordSet<T> {
  get(name: string, options?: CallOptions): Promise<T | undefined>;
  /** By name, in sorted order. */
  list(options?: CallOptions): Promise<Map<string, T>>;
  /**
   * Stores what `change` returns, or deletes on `undefined`, and resolves with it. An unchanged value is not written.
   * `change` runs again after each lost race, and may throw to give up.
   */
  update<Next extends T | undefined>(
    name: string,
    change: (current: T | undefined) => Next,
    options?: CallOptions,
  ): Promise<Next>;
  /** With `swap`, the two halves of `update`, for a change that spans records. */
  read(name: string, options?: CallOptions): Promise<Versioned<T> | undefined>;
  swap(name: string, version: string | undefined, next: T | undefined, options?: CallOptions): Promise<boolean>;
}

/** What sets some records apart from the usual ones. */
export interface RecordTraits<T> {
  /** Whether to list them by a summary. */
  isLarge?: boolean;
  /** Whether the first release would mishandle this value. It is then stored as format 2, which that release refuses. */
  needsFormat2?: (value: T) => boolean;
}

/** Each lost race is another runner's progress, so only a broken store comes near this. */
export const MOST_RACES = 1000;

export function tooManyRaces(subject: string): DroverError {
  const message = `${subject} was changed by others ${MOST_RACES} times in a row. Run fewer runners at once.`;
  return new DroverError("busy", printable(message), { retryable: true });
}

/** A name is appended to `prefix` as it is, so a prefix ends in "/". */
export function recordSet<T>(
  store: Store,
  prefix: string,
  schema: z.ZodMiniType<T>,
  traits: RecordTraits<T> = {},
): RecordSet<T> {
  const { isLarge, needsFormat2 } = traits;
  const newest = needsFormat2 ? 2 : FORMAT;
  const subject = (key: string): string => `The record ${JSON.stringify(key)}`;

  function open({ key, value: stored }: StoreEntry): T {
    const { data } = openFormat(stored, subject(key), newest);
    const { value, problems } = check(compiledOnceBusy(schema), data, "data");
    if (problems.length === 0) return value as T;
    const faults = problems.slice(0, 3).map(({ path, message }) => `${path} (${message})`);
    throw damaged(subject(key), `see ${faults.join(", ")}`);
  }

  async function read(name: string, options?: CallOptions): Promise<Versioned<T> | undefined> {
    const entry = await store.get(prefix + name, options);
    return entry && { value: open(entry), version: entry.version };
  }

  /** Fields that a later release added to `earlier` are carried over, in the format that they came in. */
  function seal(key: string, next: T, earlier?: { entry: StoreEntry; known: T }): Json {
    // What could not be read back must not be written.
    parse(compiledOnceBusy(schema), next, subject(key));
    const format = needsFormat2?.(next) ? 2 : FORMAT;
    if (!earlier) return { format, data: next as Json };
    const { format: earlierFormat, data, ...envelope } = earlier.entry.value as Record<string, Json>;
    if (sameJson(data, earlier.known) && sameJson(envelope, {})) return { format, data: next as Json };
    const whole = withDroppedFields(next, data, earlier.known) as Json;
    return { format: Math.max(format, Number(earlierFormat)), ...envelope, data: whole };
  }

  async function write(key: string, version: string | undefined, stored: Json | undefined, options?: CallOptions) {
    if (isLarge) noteWrite(store, prefix, key, stored === undefined);
    try {
      return await store.compareAndSwap(key, version, stored, options);
    } catch (error) {
      if (isDroverError(error) && !error.outcomeUnknown) throw error;
      // A store of the user's own may not look up a lost reply itself.
      const isInPlace = await store.get(key, options).then(
        (entry) => sameJson(entry?.value, stored),
        () => false,
      );
      if (isInPlace) return true;
      throw error;
    }
  }

  return {
    read,
    swap: async (name, version, next, options) =>
      write(prefix + name, version, next === undefined ? undefined : seal(prefix + name, next), options),
    get: async (name, options) => (await read(name, options))?.value,
    async list(options) {
      const opened = (entry: StoreEntry): { key: string; value: T } => ({ key: entry.key, value: open(entry) });
      const records = isLarge
        ? await listBySummary(store, prefix, opened, options)
        : await mapPausing(await store.list(prefix, options), opened);
      return new Map(records.map(({ key, value }) => [key.slice(prefix.length), value]));
    },
    async update(name, change, options) {
      const key = prefix + name;
      for (let race = 0; race < MOST_RACES; race++) {
        const entry = await store.get(key, options);
        const earlier = entry && { entry, known: open(entry) };
        // A copy, because `change` may edit its argument in place.
        const next = change(structuredClone(earlier?.known));
        if (earlier ? next !== undefined && sameJson(earlier.known, next) : next === undefined) return next;
        const stored = next === undefined ? undefined : seal(key, next, earlier);
        if (await write(key, entry?.version, stored, options)) return next;
      }
      throw tooManyRaces(subject(key));
    },
  };
}
