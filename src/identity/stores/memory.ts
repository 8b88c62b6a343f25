import { throwIfAborted } from "../../base/errors.js";
import { byKey, type Store, type StoreEntry } from "../store.js";

interface Kept {
  text: string;
  version: string;
}

const toEntry = (key: string, { text, version }: Kept): StoreEntry => ({ key, value: JSON.parse(text), version });

/** A store that lasts as long as this object, for tests and for one-off scripts. */
export function memoryStore(): Store {
  const entries = new Map<string, Kept>();
  let writes = 0;
  return {
    async get(key, options) {
      throwIfAborted(options?.signal);
      const kept = entries.get(key);
      return kept && toEntry(key, kept);
    },
    async list(prefix, options) {
      throwIfAborted(options?.signal);
      const found: StoreEntry[] = [];
      for (const [key, kept] of entries) if (key.startsWith(prefix)) found.push(toEntry(key, kept));
      return found.sort(byKey);
    },
    async compareAndSwap(key, expectedVersion, value, options) {
      throwIfAborted(options?.signal);
      if (entries.get(key)?.version !== expectedVersion) return false;
      if (value === undefined) entries.delete(key);
      else entries.set(key, { text: JSON.stringify(value), version: String(++writes) });
      return true;
    },
  };
}
