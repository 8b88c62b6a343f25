import type { CallOptions } from "../../base/call.js";
import type { AllocateOptions } from "./types.js";

/** The writes of one pool. Values are canonical. */
export interface Allocator {
  allocate(key: string, options: AllocateOptions): Promise<string>;
  reserve(key: string, value: string, options: CallOptions): Promise<void>;
  release(key: string, options: CallOptions): Promise<void>;
}
