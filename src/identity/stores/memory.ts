import { randomUUID } from "node:crypto";
import { throwIfAborted } from "../../base/errors.js";
import { byKey, type Relisting, type Store, type StoreEntry } from "../store.js";

interface Kept {
  text: string;
  version: string;
}

const toEntry = (key: string, { text, version }: Kept): StoreEntry => ({ key, value: JSON.parse(text), version });

const folderOf = (key: string): string => key.slice(0, key.lastIndexOf("/") + 1);

/** A store that lasts as long as this object, for tests and for one-off scripts. */
export function memoryStore(): Store {
  // By the folder of their key, so that a listing passes over other folders whole.
  const folders = new Map<string, Map<string, Kept>>();
  // Its entries may be copied to another store, which counts its writes from 1 too.
  const id = randomUUID().slice(0, 8);
  let writes = 0;

  function* under(prefix: string): Generator<[string, Kept]> {
    for (const [folder, entries] of folders) {
      if (!folder.startsWith(prefix) && !prefix.startsWith(folder)) continue;
      for (const entry of entries) if (entry[0].startsWith(prefix)) yield entry;
    }
  }

  return {
    async get(key, options) {
      throwIfAborted(options?.signal);
      const kept = folders.get(folderOf(key))?.get(key);
      return kept && toEntry(key, kept);
    },
    async list(prefix, options) {
      throwIfAborted(options?.signal);
      return Array.from(under(prefix), ([key, kept]) => toEntry(key, kept)).sort(byKey);
    },
    async relist(prefix, known, options) {
      throwIfAborted(options?.signal);
      const relisting: Relisting = { unchanged: [], read: [] };
      for (const [key, kept] of under(prefix)) {
        const tag = `${id}/${kept.version}`;
        if (known.has(tag)) relisting.unchanged.push(tag);
        else relisting.read.push({ tag, entry: toEntry(key, kept) });
      }
      return relisting;
    },
    async compareAndSwap(key, expectedVersion, value, options) {
      throwIfAborted(options?.signal);
      const folder = folderOf(key);
      const entries = folders.get(folder) ?? new Map<string, Kept>();
      if (entries.get(key)?.version !== expectedVersion) return false;
      if (value === undefined) entries.delete(key);
      else entries.set(key, { text: JSON.stringify(value), version: String(++writes) });
      if (entries.size > 0) folders.set(folder, entries);
      else folders.delete(folder);
      return true;
    },
  };
}
