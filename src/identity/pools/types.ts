import type { HookContext } from "../../base/call.js";
import type { Duration } from "../../base/units.js";

/** Whole numbers, such as VM ids. */
export interface RangePool {
  /** The first and the last. */
  range: readonly [number, number] | readonly number[];
  exclude?: readonly number[];
}

/** The addresses of an IPv4 or IPv6 subnet, less its network, broadcast, gateway and DNS addresses. */
export interface SubnetPool {
  cidr: string;
  gateway?: string;
  dns?: readonly string[];
  /** The first and the last address to hand out. By default, the whole subnet. */
  range?: readonly [string, string] | readonly string[];
  /** Addresses, subnets, and ranges written as `"192.0.2.10-192.0.2.19"`. */
  exclude?: readonly string[];
}

/** MAC addresses that follow from the key, unless another key has that one already. */
export interface MacPool {
  /** The first one to five bytes, such as `"52:54:00"`. */
  mac: string;
}

/** An IPAM of your own. Calls to it are made one at a time, across all runners that share the store. */
export interface IpamPool {
  /** Takes a free value for `key`. An address may carry its prefix length, which is dropped. */
  take(key: string, context: HookContext): string | number | Promise<string | number>;
  /** Gives a value back. After a crash it may be called again, so it must leave alone a value that is not `key`'s. */
  release(value: string, key: string, context: HookContext): unknown;
  /** What `key` has already. Without it, a crash or a lost reply during `take` leaves a value unused in the IPAM. */
  lookup?(
    key: string,
    context: HookContext,
  ): string | number | null | undefined | Promise<string | number | null | undefined>;
  cidr?: string;
  gateway?: string;
  dns?: readonly string[];
  /** The longest wait for one call, 1 minute by default. */
  timeout?: Duration;
}

/** A source of values that no two keys may share. */
export type Pool = RangePool | SubnetPool | MacPool | IpamPool;

/** What can be told about a pool without the store. */
export interface PoolDescription {
  kind: "range" | "ipv4" | "ipv6" | "mac" | "ipam";
  prefixLength?: number;
  gateway?: string;
  dns?: readonly string[];
  /** How many values it can hand out; rounded above 2^53, and unknown for an outside IPAM. */
  size?: number;
  /** Whether the pool could hand out `value`. For an outside IPAM, whether `value` is in its `cidr`. */
  contains(value: string): boolean;
}

/** Limits on the value that `allocate` picks. */
export interface AllocateOptions {
  /** Values that are in use although the store does not know. A key keeps a value that it has already. */
  avoid?: ReadonlySet<string> | undefined;
  signal?: AbortSignal | undefined;
}
