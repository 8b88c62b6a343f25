import type { CallOptions } from "../base/call.js";
import type { Clock } from "../base/clock.js";
import type { Json } from "../base/json.js";
import type { Duration } from "../base/units.js";
import type { HeldLock, LockHolder, LockOptions } from "./locks/locks.js";
import type { AllocateOptions, Pool, PoolDescription } from "./pools/types.js";
import type { Store } from "./store.js";

/** What `createRegistry` takes. */
export interface RegistryOptions {
  /** Runners that share pools or locks must share one store. */
  store: Store;
  pools?: Readonly<Record<string, Pool>> | undefined;
  /** The longest that a dead runner holds up the others, 30 seconds by default. */
  lease?: Duration | undefined;
  clock?: Clock | undefined;
}

/** A value of a pool, and the key that has it. */
export interface Allocation {
  key: string;
  value: string;
}

/** Allocations, remembered values and locks, shared by every runner that uses the same store. */
export interface Registry {
  /** The value that `key` has in `pool`, taking a free one if it has none. */
  allocate(pool: string, key: string, options?: AllocateOptions): Promise<string>;
  /**
   * Records that `key` has `value`, which may lie outside the pool's range. Rejects with `conflict` if another key has
   * that value, or this key another value. An outside IPAM is not told.
   */
  reserve(pool: string, key: string, value: string, options?: CallOptions): Promise<void>;
  /** Frees the value that `key` has, if any. Call it only once nothing uses the value. */
  release(pool: string, key: string, options?: CallOptions): Promise<void>;
  /** The value that `key` has. Writes nothing. */
  lookup(pool: string, key: string, options?: CallOptions): Promise<string | undefined>;
  /** Every allocation of `pool`, sorted by key. Writes nothing. */
  list(pool: string, options?: CallOptions): Promise<Allocation[]>;
  /** The settings of `pool`, or `undefined` if there is none of that name. */
  describe(pool: string): PoolDescription | undefined;
  /** The JSON value kept under `key`, made by `make` if there is none. If runners race, the first stored value wins. */
  once<T>(key: string, make: () => T | Promise<T>, options?: CallOptions): Promise<T>;
  /** The value that `once` keeps under `key`. */
  get<T = Json>(key: string, options?: CallOptions): Promise<T | undefined>;
  /** Drops the value that `once` keeps under `key`. */
  forget(key: string, options?: CallOptions): Promise<void>;
  /** Everything that `once` keeps, sorted by key. */
  remembered(options?: CallOptions): Promise<{ key: string; value: Json }[]>;
  /**
   * Runs `work` while no other runner holds the lock `name`. Runners are served in the order they asked. Rejects with
   * `lease-lost` if the lease ran out meanwhile, even if `work` succeeded. The lock is not re-entrant.
   */
  withLock<T>(name: string, work: (lock: HeldLock) => T | Promise<T>, options?: LockOptions): Promise<T>;
  /** Who holds the lock `name`. Writes nothing. A lease that looks stale is watched for up to its length. */
  holder(name: string, options?: CallOptions): Promise<LockHolder | undefined>;
}
