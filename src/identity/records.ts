import type * as z from "zod/mini";
import type { CallOptions } from "../base/call.js";
import { DroverError, isDroverError } from "../base/errors.js";
import { type Json, sameJson } from "../base/json.js";
import { check, parse } from "../base/schema.js";
import { printable } from "../base/text.js";
import { damaged, FORMAT, openFormat } from "./format.js";
import type { Store, StoreEntry } from "./store.js";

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

/** Each lost race is another runner's progress, so only a broken store comes near this. */
export const MOST_RACES = 1000;

export function tooManyRaces(subject: string): DroverError {
  const message = `${subject} was changed by others ${MOST_RACES} times in a row. Run fewer runners at once.`;
  return new DroverError("busy", printable(message), { retryable: true });
}

/** A name is appended to `prefix` as it is, so a prefix ends in "/". */
export function recordSet<T>(store: Store, prefix: string, schema: z.ZodMiniType<T>): RecordSet<T> {
  const subject = (key: string): string => `The record ${JSON.stringify(key)}`;

  function open({ key, value: stored }: StoreEntry): T {
    const { value, problems } = check(schema, openFormat(stored, subject(key)).data, "data");
    if (problems.length === 0) return value as T;
    const faults = problems.slice(0, 3).map(({ path, message }) => `${path} (${message})`);
    throw damaged(subject(key), `see ${faults.join(", ")}`);
  }

  async function read(name: string, options?: CallOptions): Promise<Versioned<T> | undefined> {
    const entry = await store.get(prefix + name, options);
    return entry && { value: open(entry), version: entry.version };
  }

  async function swap(name: string, version: string | undefined, next: T | undefined, options?: CallOptions) {
    const key = prefix + name;
    // What could not be read back must not be written.
    if (next !== undefined) parse(schema, next, subject(key));
    const stored = next === undefined ? undefined : { format: FORMAT, data: next as Json };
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
    swap,
    get: async (name, options) => (await read(name, options))?.value,
    async list(options) {
      const entries = await store.list(prefix, options);
      return new Map(entries.map((entry) => [entry.key.slice(prefix.length), open(entry)]));
    },
    async update(name, change, options) {
      for (let race = 0; race < MOST_RACES; race++) {
        const entry = await store.get(prefix + name, options);
        // Opened twice, because `change` may edit its argument in place.
        const next = change(entry && open(structuredClone(entry)));
        const isUnchanged = entry ? next !== undefined && sameJson(open(entry), next) : next === undefined;
        if (isUnchanged || (await swap(name, entry?.version, next, options))) return next;
      }
      throw tooManyRaces(subject(prefix + name));
    },
  };
}
