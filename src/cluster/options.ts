import * as z from "zod/mini";
import type { Clock } from "../base/clock.js";
import { ValidationError } from "../base/errors.js";
import { callback, check, durationSchema, fields, sizeSchema } from "../base/schema.js";
import { type Duration, parseDuration, parseSize, type Size } from "../base/units.js";
import type { Driver } from "../drivers/driver.js";
import { readPools } from "../identity/pools/definitions.js";
import type { Pool } from "../identity/pools/types.js";
import type { Store } from "../identity/store.js";
import type { Effort, PlaceOptions, Strategy, Tolerance } from "../placement/types.js";
import { toleranceSchema } from "../placement/validate.js";
import type { Fence } from "./operations/host-types.js";

/** What `createCluster` takes. */
export interface ClusterOptions {
  drivers: readonly Driver[];
  /** Runners that work on one cluster must share one store. */
  store: Store;
  pools?: Readonly<Record<string, Pool>>;
  placement?: ClusterPlacement;
  /** Hosts that you assert are powered off for good. Their VMs count as absent, and need `allowDataLoss`. */
  goneHosts?: readonly string[];
  /** What `failover` and `heal` power a silent host off with. */
  fence?: Fence;
  /** The folder for downloaded images. By default `drover/images` in `$XDG_CACHE_HOME`, or else in `~/.cache`. */
  imageCache?: string;
  timeouts?: ClusterTimeouts;
  clock?: Clock;
}

/** How hosts are chosen. A host's capacity is (its size − `reserve`) × `overcommit`. */
export interface ClusterPlacement {
  /** Default `"least-loaded"`. */
  strategy?: Strategy;
  effort?: Effort;
  seed?: number | string;
  /** By default 4 for `cpus`, and 1 for `memory` and `disk`. */
  overcommit?: { cpus?: number; memory?: number; disk?: number };
  /** Kept back on each host. By default 512MiB of memory. */
  reserve?: { cpus?: number; memory?: Size; disk?: Size };
  /** The loss that `apply` and `rebalance` keep room for, so that `failover: true` VMs can start elsewhere. */
  tolerate?: Tolerance;
}

/** The deadlines of the cluster's waits. */
export interface ClusterTimeouts {
  /** One read of a platform. Default 2m. */
  read?: Duration;
  /** One change of one VM, such as a full clone or a migration. Default 1h. */
  write?: Duration;
  /** Waiting for a VM that the platform is busy with. Default 5m. */
  busy?: Duration;
  /** Waiting for another runner to finish. Default 10m. */
  lock?: Duration;
  /** How long a dead runner holds its locks. Default 30s. */
  lease?: Duration;
  /** One call of `fence`. Default 5m. */
  fence?: Duration;
}

export interface Settings {
  placement: PlaceOptions;
  goneHosts: readonly string[];
  imageCache: string | undefined;
  readMs: number;
  writeMs: number;
  busyMs: number;
  fence: Fence | undefined;
  fenceMs: number;
  lockTimeout: Duration | undefined;
}

const DRIVER_METHODS = ["observe", "lookup", "resolve", "diff", "converge", "writeMark", "power", "remove", "close"];

const withMethods = (methods: string[], error: string): z.ZodMiniType =>
  z.custom((value) => methods.every((name) => typeof Object(value)[name] === "function"), { error });

function buildOptionsSchema(): z.ZodMiniType {
  const ratio = z.optional(z.number().check(z.positive()));
  const [size, duration] = [z.optional(sizeSchema), z.optional(durationSchema)];
  const strategies = z.enum(["least-loaded", "round-robin", "random", "pack"]);
  const custom = fields({ filter: z.optional(callback()), score: z.optional(callback()) });
  const strategy = z.custom(
    (value) => [strategies, custom, callback()].some((form) => z.safeParse(form, value).success),
    {
      error: 'Expected "least-loaded", "round-robin", "random", "pack", a function, or { filter, score }.',
    },
  );
  return fields({
    drivers: z
      .array(withMethods(DRIVER_METHODS, "Expected a driver, such as libvirt({ hosts })."))
      .check(z.minLength(1)),
    store: withMethods(["get", "list", "compareAndSwap"], 'Give a store, such as fileStore(".drover").'),
    pools: z.optional(z.unknown()),
    placement: z.optional(
      fields({
        strategy: z.optional(strategy),
        effort: z.optional(z.enum(["quick", "thorough"])),
        tolerate: z.optional(toleranceSchema()),
        seed: z.optional(z.union([z.number(), z.string()])),
        overcommit: z.optional(fields({ cpus: ratio, memory: ratio, disk: ratio })),
        reserve: z.optional(fields({ cpus: z.optional(z.number().check(z.nonnegative())), memory: size, disk: size })),
      }),
    ),
    fence: z.optional(callback()),
    imageCache: z.optional(z.string().check(z.minLength(1))),
    goneHosts: z.optional(z.array(z.string())),
    timeouts: z.optional(
      fields({ read: duration, write: duration, busy: duration, lock: duration, lease: duration, fence: duration }),
    ),
    clock: z.optional(withMethods(["now", "sleep", "setTimer"], "Give a clock, such as virtualClock().")),
  });
}

// Built at its first use, which keeps it out of the time that an import takes.
const optionsSchema = z.lazy(buildOptionsSchema);

/** Reports every fault of the options at once, and fills in the defaults. */
export function readSettings(options: ClusterOptions): Settings {
  const problems = [...check(optionsSchema, options).problems, ...readPools(options?.pools).problems];
  const names = Array.isArray(options?.drivers) ? options.drivers.map((driver) => driver?.name) : [];
  names.forEach((name, index) => {
    if (name === undefined || names.indexOf(name) === index) return;
    problems.push({ path: `drivers[${index}]`, message: `Two drivers are named "${name}". Give each its own name.` });
  });
  if (problems.length > 0) throw new ValidationError("The cluster's configuration", problems);

  const { placement: { overcommit, reserve, ...rest } = {}, timeouts = {}, goneHosts = [] } = options;
  return {
    placement: {
      ...rest,
      overcommit: { ...overcommit, cpus: overcommit?.cpus ?? 4 },
      reserve: {
        cpus: reserve?.cpus,
        memoryMiB: parseSize(reserve?.memory ?? "512MiB"),
        diskGiB: parseSize(reserve?.disk ?? "0MiB") / 1024,
      },
    },
    goneHosts,
    imageCache: options.imageCache,
    readMs: parseDuration(timeouts.read ?? "2m"),
    writeMs: parseDuration(timeouts.write ?? "1h"),
    busyMs: parseDuration(timeouts.busy ?? "5m"),
    fence: options.fence,
    fenceMs: parseDuration(timeouts.fence ?? "5m"),
    lockTimeout: timeouts.lock,
  };
}
