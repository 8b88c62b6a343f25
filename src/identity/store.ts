import type { CallOptions } from "../base/call.js";
import type { Json } from "../base/json.js";

/** One stored value. */
export interface StoreEntry {
  key: string;
  value: Json;
  /** Changes with every write, and is never used again for this key, even after a delete. */
  version: string;
}

/** The tags whose entries the caller of `Store.relist` has already. */
export type KnownTags = Pick<ReadonlySet<string>, "has">;

/** The answer of `Store.relist`. A tag stands for one version of one key, and is learnt without reading the entry. */
export interface Relisting {
  /** The known tags that are still there. */
  unchanged: string[];
  /** The rest, each read after its tag was. `entry` is missing for a deleted key, and `tag` where none can be given. */
  read: { tag: string | undefined; entry: StoreEntry | undefined }[];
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
   * Like `list`, but reads only the entries whose tag is not in `known`. With it, a plan of a large fleet takes a few
   * reads in place of one for each VM. Leave it out if `list` costs one request anyway.
   */
  relist?(prefix: string, known: KnownTags, options?: CallOptions): Promise<Relisting>;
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
