import type { CallOptions } from "../base/call.js";
import type { Json } from "../base/json.js";

/** One stored value. */
export interface StoreEntry {
  key: string;
  value: Json;
  /** Changes with every write, and is never used again for this key, even after a delete. */
  version: string;
}

/**
 * Where runners coordinate. Keys are separated by "/" and may hold any text. A read sees every write that has
 * finished, and writes nothing itself. `storeConformance` from `drover/testing` checks a store of your own.
 */
export interface Store {
  get(key: string, options?: CallOptions): Promise<StoreEntry | undefined>;
  /** The entries whose key starts with `prefix`, sorted by key. They need not be read at one instant. */
  list(prefix: string, options?: CallOptions): Promise<StoreEntry[]>;
  /**
   * Writes `value`, or deletes if it is `undefined`, provided that the key is at `expectedVersion`, or is absent if
   * that is `undefined`. `false` means that nothing was written. A store that cannot tell rejects.
   */
  compareAndSwap(
    key: string,
    expectedVersion: string | undefined,
    value: Json | undefined,
    options?: CallOptions,
  ): Promise<boolean>;
  /** Lets go of connections. The store opens them again if it is used afterwards. */
  close?(): Promise<void>;
}

export const byKey = (a: { key: string }, b: { key: string }): number => (a.key < b.key ? -1 : a.key > b.key ? 1 : 0);
