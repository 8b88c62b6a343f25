import type { StoreCallOptions } from "../store.js";
import type { AllocateOptions } from "./types.js";

/** The writes of one pool. Values are canonical. */
export interface Allocator {
  allocate(key: string, options: AllocateOptions): Promise<string>;
  reserve(key: string, value: string, options: StoreCallOptions): Promise<void>;
  release(key: string, options: StoreCallOptions): Promise<void>;
}
