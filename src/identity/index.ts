export type { HeldLock, LockHolder, LockOptions } from "./locks/locks.js";
export type {
  AllocateOptions,
  IpamPool,
  MacPool,
  Pool,
  PoolDescription,
  RangePool,
  SubnetPool,
} from "./pools/types.js";
export { createRegistry } from "./registry.js";
export type { Allocation, Registry, RegistryOptions } from "./registry-types.js";
export type { KnownTags, Relisting, Store, StoreEntry } from "./store.js";
export { fileStore } from "./stores/file.js";
export { memoryStore } from "./stores/memory.js";
