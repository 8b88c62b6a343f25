import pLimit from "p-limit";
import * as z from "zod/mini";
import { type Clock, systemClock } from "../base/clock.js";
import { ValidationError } from "../base/errors.js";
import { check, durationSchema, fields } from "../base/schema.js";
import { abortable } from "../base/signals.js";
import { suggest } from "../base/text.js";
import { parseDuration, readDuration } from "../base/units.js";
import { keyedMutex } from "./keyed-mutex.js";
import { createLocks, type Locks } from "./locks/locks.js";
import { remembered } from "./once.js";
import type { Allocator } from "./pools/allocator.js";
import { type Definition, readPools } from "./pools/definitions.js";
import { IpamAllocator } from "./pools/ipam-allocator.js";
import { Ledger } from "./pools/ledger.js";
import { canonical, withoutPrefixLength } from "./pools/notation.js";
import { OwnAllocator } from "./pools/own-allocator.js";
import type { Registry, RegistryOptions } from "./registry-types.js";
import { byKey, type Store } from "./store.js";
import { patientStore } from "./stores/patient.js";

interface OpenPool {
  definition: Definition;
  ledger: Ledger;
  allocator: Allocator;
  /** Runs the writes of one key in order, and those of only so many keys at once. */
  inTurn<T>(key: string, signal: AbortSignal | undefined, work: () => Promise<T>): Promise<T>;
}

const KEYS_AT_ONCE = 32;
const SHORTEST_LEASE_MS = 100;

function refuse(path: string, message: string): never {
  throw new ValidationError("The call to the registry", [{ path, message }]);
}

const named = (text: unknown, path: string): string =>
  typeof text === "string" && text !== "" ? text : refuse(path, "Expected text that is not empty.");

function assertCallable(value: unknown, path: string): void {
  if (typeof value !== "function") refuse(path, "Expected a function.");
}

function withMethods(methods: string[], error: string): z.ZodMiniType<unknown> {
  return z.custom((value) => methods.every((name) => typeof Object(value)[name] === "function"), { error });
}

function readOptions(options: RegistryOptions): Map<string, Definition> {
  const isLongEnough = (text: string): boolean => {
    const reading = readDuration(text);
    return "error" in reading || reading.value >= SHORTEST_LEASE_MS;
  };
  const schema = fields({
    store: withMethods(["get", "list", "compareAndSwap"], 'Give a store, such as fileStore(".drover").'),
    pools: z.optional(z.unknown()),
    lease: z.optional(durationSchema.check(z.refine(isLongEnough, { error: "Expected at least 100ms." }))),
    clock: z.optional(withMethods(["now", "sleep", "setTimer"], "Give a clock, such as virtualClock().")),
  });
  const { pools, problems } = readPools(options?.pools);
  problems.unshift(...check(schema, options).problems);
  if (problems.length > 0) throw new ValidationError("The registry's configuration", problems);
  return pools;
}

function openPool(name: string, definition: Definition, store: Store, clock: Clock, leaseMs: number): OpenPool {
  const { ipam, space } = definition;
  const ledger = new Ledger(store, name);
  const allocator = ipam
    ? new IpamAllocator(ledger, { ipam, space, clock, locks: createLocks(store, "ipam-locks/", clock, leaseMs) })
    : new OwnAllocator(ledger, space);
  const [mutex, limit] = [keyedMutex(), pLimit(KEYS_AT_ONCE)];
  // An IPAM's calls line up for its lock instead, where a key that has its value need not wait behind them.
  return {
    definition,
    ledger,
    allocator,
    inTurn: (key, signal, work) => abortable(mutex(key, signal, ipam ? work : () => limit(work)), signal),
  };
}

function readValue({ space }: Definition, given: unknown): string {
  const text = named(typeof given === "number" ? String(given) : given, "value");
  if (!space) return canonical(text);
  const { parse, format, noun } = space.notation;
  return format(parse(withoutPrefixLength(text)) ?? refuse("value", `Expected ${noun}.`));
}

/**
 * Allocations, remembered values and locks on top of a store. Nothing is read or written until a method is called.
 *
 * @example
 * ```ts
 * import { createRegistry, fileStore } from "drover";
 *
 * const registry = createRegistry({ store: fileStore(".drover"), pools: { lan: { cidr: "192.0.2.0/24" } } });
 * const address = await registry.allocate("lan", "db"); // the same on every later run
 * ```
 */
export function createRegistry(options: RegistryOptions): Registry {
  return openRegistry(options).registry;
}

/** A registry with the parts that a cluster also uses. `store` rides out an outage for as long as a lease lasts. */
export function openRegistry(options: RegistryOptions): { registry: Registry; locks: Locks; store: Store } {
  const definitions = readOptions(options);
  const { clock = systemClock, lease = "30s" } = options;
  const leaseMs = parseDuration(lease);
  const locks = createLocks(patientStore(options.store, clock, leaseMs), "locks/", clock, leaseMs);
  const store = patientStore(options.store, clock, leaseMs, locks.regained);
  const pools = new Map([...definitions].map(([name, it]) => [name, openPool(name, it, store, clock, leaseMs)]));
  const values = remembered(store);

  const poolNamed = (name: string): OpenPool =>
    pools.get(name) ??
    refuse("pool", `There is no pool ${JSON.stringify(name)}. ${suggest(String(name), [...pools.keys()])}`);

  const registry: Registry = {
    async allocate(pool, key, call = {}) {
      const { inTurn, allocator } = poolNamed(pool);
      if (call.avoid && typeof call.avoid.has !== "function") refuse("avoid", "Expected a Set.");
      return inTurn(named(key, "key"), call.signal, () => allocator.allocate(key, call));
    },
    async reserve(pool, key, given, call = {}) {
      const { inTurn, allocator, definition } = poolNamed(pool);
      const value = readValue(definition, given);
      return inTurn(named(key, "key"), call.signal, () => allocator.reserve(key, value, call));
    },
    async release(pool, key, call = {}) {
      const { inTurn, allocator } = poolNamed(pool);
      return inTurn(named(key, "key"), call.signal, () => allocator.release(key, call));
    },
    lookup: async (pool, key, call = {}) => (await poolNamed(pool).ledger.holding(named(key, "key"), call))?.value,
    async list(pool, call = {}) {
      const holders = await poolNamed(pool).ledger.holders(call);
      return [...holders].map(([value, key]) => ({ key, value })).sort(byKey);
    },
    describe: (pool) => definitions.get(pool)?.description,
    async once<T>(key: string, make: () => T | Promise<T>, call = {}) {
      assertCallable(make, "make");
      return (await values.once(named(key, "key"), make, call)) as T;
    },
    get: async <T>(key: string, call = {}) => (await values.get(named(key, "key"), call)) as T | undefined,
    forget: async (key, call = {}) => values.forget(named(key, "key"), call),
    remembered: async (call = {}) => [...(await values.all(call))].map(([key, value]) => ({ key, value })),
    async withLock(name, work, call) {
      assertCallable(work, "work");
      return locks.withLock(named(name, "name"), work, call);
    },
    holder: async (name, call) => locks.holder(named(name, "name"), call),
  };
  return { registry, locks, store };
}
