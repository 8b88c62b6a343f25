import type { HookContext } from "../base/call.js";
import type { Duration } from "../base/units.js";

/** A whole number, or a percentage such as `"25%"` or `"12.5%"`. */
export type Amount = number | string;

/** A step of the user's own for one item. What it returns is awaited and ignored; throwing fails the item. */
export type RolloutHook<T> = (item: T, context: HookContext) => unknown;

/** Whether an item is serving. Only `true` passes; throwing counts as `false`. */
export type HealthCheck<T> = (item: T, context: HookContext) => boolean | Promise<boolean>;

/** A GET request that must be answered as described. Redirects are not followed. */
export interface HttpProbe {
  /** By default 80, or 443 with `https`. */
  port?: number;
  /** By default `"/"`. */
  path?: string;
  /** The statuses that pass. By default any from 200 to 299. */
  status?: number | number[];
  /** Text that the first MiB of the body must contain. */
  body?: string;
  /** The `Host` header and the name that the certificate must have. By default the address. */
  host?: string;
  headers?: Record<string, string>;
  /** Use TLS. The certificate is verified, against `ca` (PEM text) if given, unless `insecure` is set. */
  https?: boolean | { ca?: string; insecure?: boolean };
}

/** A health check as plain data, aimed at the item's `address`. Give one of `http` and `tcp`. */
export interface Probe {
  http?: HttpProbe;
  /** Passes when the port accepts a connection. */
  tcp?: { port: number };
  /** The SSH host to connect through. */
  via?: string;
  /** The options of `drover/ssh` for `via`. */
  ssh?: object;
  /** For one attempt. By default 5s. */
  timeout?: Duration;
}

/** Where a rollout stands between two batches. */
export interface BatchReport<T> {
  /** The number of the batch that has just ended, from 1. */
  batch: number;
  done: T[];
  failed: { item: T; error: unknown }[];
  /** What is left, in its order. */
  remaining: T[];
}

/** How a set of items is changed without taking their service down. */
export interface RolloutPolicy<T> {
  /** Batches, each finished before the next; the last entry repeats. A percentage rounds down, to at least 1. */
  serial?: Amount | readonly Amount[];
  /** How many must stay available. A percentage rounds up. */
  minAvailable?: Amount;
  /** How many may be unavailable, for any reason. A percentage rounds down. */
  maxUnavailable?: Amount;
  /** What a changed item must pass, and what every item must pass to count as available. */
  health?: HealthCheck<T> | Probe;
  /** The pause between probes. By default 1s. */
  healthInterval?: Duration;
  /** How long a changed item has to become healthy. By default 5m. */
  healthTimeout?: Duration;
  /** How long an item must stay healthy before it counts. By default 0s. */
  minReady?: Duration;
  /** How long to wait when too few are available to go on. By default the same as `healthTimeout`. */
  floorTimeout?: Duration;
  /** Failures that the whole run survives. A percentage is of the items to change and rounds down. By default 0. */
  maxFailures?: Amount;
  /** Whether a failed item is left as it is (`"stop"`, the default) or put back as it was. */
  onFailure?: "stop" | "revert";
  /** A comparator, or a function of one argument that gives a rank (which may be awaited). The lowest goes first. */
  order?: (a: T, b: T) => number | string | boolean | Promise<number | string | boolean>;
  /** Runs before an item is changed, such as to take it out of a load balancer. It may run more than once. */
  before?: RolloutHook<T>;
  /** Runs once the item is healthy again, or is `gone`: deleted or stopped for good. It may run more than once. */
  after?: (item: T, context: HookContext & { gone: boolean }) => unknown;
  /** Asked between batches. Anything but `true` stops the rollout. */
  approve?: (report: BatchReport<T>, context: HookContext) => boolean | Promise<boolean>;
}

/** The counts that come with every {@link RolloutEvent}. */
export interface RolloutProgress {
  /** As last seen. */
  available: number;
  floor: number;
  done: number;
  total: number;
}

export type Happening<T> =
  | { type: "waiting" | "started" | "healthy" | "done" | "reverted"; item: T }
  | { type: "failed"; item: T; error: unknown };

/** Something that happened to one item. `waiting` means that the floor holds it back. */
export type RolloutEvent<T> = Happening<T> & RolloutProgress;
