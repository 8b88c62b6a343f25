import { randomUUID } from "node:crypto";
import { throwIfAborted } from "../../base/errors.js";
import { byKey, type Relisting, type Store, type StoreEntry } from "../store.js";

interface Kept {
  text: string;
  version: string;
}

/** Keys are kept by the parts between their slashes, so that a listing passes over other folders whole. */
class Folder {
  readonly entries = new Map<string, Kept>();
  private readonly folders = new Map<string, Folder>();

  /** The folder that holds `key`. One that is missing is empty, and is kept only if it `isWanted`. */
  holding(key: string, isWanted = false): Folder {
    let folder: Folder = this;
    for (const name of key.split("/").slice(0, -1)) {
      if (isWanted && !folder.folders.has(name)) folder.folders.set(name, new Folder());
      const inner = folder.folders.get(name);
      if (!inner) return new Folder();
      folder = inner;
    }
    return folder;
  }

  *under(prefix: string): Generator<[string, Kept]> {
    for (const entry of this.entries) if (entry[0].startsWith(prefix)) yield entry;
    for (const folder of this.folders.values()) yield* folder.under(prefix);
  }
}

const toEntry = (key: string, { text, version }: Kept): StoreEntry => ({ key, value: JSON.parse(text), version });

/** A store that lasts as long as this object, for tests and for one-off scripts. */
export function memoryStore(): Store {
  const root = new Folder();
  // Its entries may be copied to another store, which counts its writes from 1 too.
  const id = randomUUID().slice(0, 8);
  let writes = 0;
  return {
    async get(key, options) {
      throwIfAborted(options?.signal);
      const kept = root.holding(key).entries.get(key);
      return kept && toEntry(key, kept);
    },
    async list(prefix, options) {
      throwIfAborted(options?.signal);
      return Array.from(root.holding(prefix).under(prefix), ([key, kept]) => toEntry(key, kept)).sort(byKey);
    },
    async relist(prefix, known, options) {
      throwIfAborted(options?.signal);
      const relisting: Relisting = { unchanged: [], read: [] };
      for (const [key, kept] of root.holding(prefix).under(prefix)) {
        const tag = `${id}/${kept.version}`;
        if (known.has(tag)) relisting.unchanged.push(tag);
        else relisting.read.push({ tag, entry: toEntry(key, kept) });
      }
      return relisting;
    },
    async compareAndSwap(key, expectedVersion, value, options) {
      throwIfAborted(options?.signal);
      const { entries } = root.holding(key, value !== undefined);
      if (entries.get(key)?.version !== expectedVersion) return false;
      if (value === undefined) entries.delete(key);
      else entries.set(key, { text: JSON.stringify(value), version: String(++writes) });
      return true;
    },
  };
}
