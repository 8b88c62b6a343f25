import * as z from "zod/mini";
import type { Problem } from "../../base/errors.js";
import { isPlainObject } from "../../base/json.js";
import { callback, check, durationSchema, fields } from "../../base/schema.js";
import { INTEGER, IPV4, MAC, type Notation } from "./notation.js";
import { countOf, firstShared, includes, type Span, subtract } from "./spans.js";
import { type Report, readSubnet } from "./subnet.js";
import type { IpamPool, PoolDescription } from "./types.js";

/** The values of a pool. */
export interface Space {
  notation: Notation;
  spans: Span[];
  /** Of a subnet, every address. */
  whole?: Span;
}

/** A pool whose configuration has been checked. */
export type Definition = { description: PoolDescription } & (
  | { space: Space; ipam?: undefined }
  | { space: Space | undefined; ipam: IpamPool }
);

interface Reader {
  report: Report;
  shaped<T>(schema: z.ZodMiniType<T>, input: unknown): T | undefined;
}

const pairOf = <T>(end: z.ZodMiniType<T>): z.ZodMiniType<T[]> =>
  z.array(end).check(z.length(2, { error: "Expected two entries: the first and the last." }));

const texts = (): z.ZodMiniOptional<z.ZodMiniType<string[]>> => z.optional(z.array(z.string()));

const containedIn = (space: Space | undefined) => (value: string) =>
  space !== undefined && includes(space.spans, space.notation.parse(String(value)));

/** A pool's description, and whether an address is in its `cidr`, whatever the range and exclusions say. */
export function describeSubnet({
  description,
  space,
}: Definition): PoolDescription & { isInSubnet?(address: string): boolean } {
  return space?.whole ? { ...description, isInSubnet: containedIn({ ...space, spans: [space.whole] }) } : description;
}

function define(kind: PoolDescription["kind"], space: Space, settings = {}): Definition {
  return {
    space,
    description: { kind, ...settings, size: Number(countOf(space.spans)), contains: containedIn(space) },
  };
}

function readRange(input: object, { shaped, report }: Reader): Definition | undefined {
  const number = z.int().check(z.gte(0));
  const pool = shaped(fields({ range: pairOf(number), exclude: z.optional(z.array(number)) }), input);
  if (!pool) return undefined;
  const [first = 0n, last = 0n] = pool.range.map(BigInt);
  if (first > last) return report("range", "The first number is above the last. Swap them.");
  const holes = (pool.exclude ?? []).map((value): Span => [BigInt(value), BigInt(value)]);
  return define("range", { notation: INTEGER, spans: subtract([first, last], holes) });
}

const addressesSchema = z.lazy(() => {
  const [gateway, range] = [z.optional(z.string()), z.optional(pairOf(z.string()))];
  return fields({ cidr: z.string(), gateway, dns: texts(), range, exclude: texts() });
});

function readAddresses(input: object, { shaped, report }: Reader): Definition | undefined {
  const pool = shaped(addressesSchema, input);
  const subnet = pool && readSubnet(pool, report);
  return subnet && define(subnet.notation === IPV4 ? "ipv4" : "ipv6", subnet, subnet.settings);
}

function readMacs(input: object, { shaped, report }: Reader): Definition | undefined {
  const pool = shaped(fields({ mac: z.string() }), input);
  if (!pool) return undefined;
  const missing = Math.max(1, 6 - pool.mac.split(/[:-]/).length);
  const [first, last] = [":00", ":ff"].map((byte) => MAC.parse(pool.mac + byte.repeat(missing)));
  if (first === undefined || last === undefined) return report("mac", 'Expected 1 to 5 bytes, such as "52:54:00".');
  if ((first >> 40n) & 1n) return report("mac", 'An odd first byte means multicast. Use one such as "52:54:00".');
  return define("mac", { notation: MAC, spans: [[first, last]] });
}

function readIpam(input: object, { shaped, report }: Reader): Definition | undefined {
  const [hook, text] = [callback<unknown>(), z.optional(z.string())];
  const shape = { take: hook, release: hook, lookup: z.optional(hook), timeout: z.optional(durationSchema) };
  // Not strict, since an IPAM may be an object with state of its own.
  const pool = shaped(z.object({ ...shape, cidr: text, gateway: text, dns: texts() }), input);
  if (!pool) return undefined;
  const { cidr, gateway, dns } = pool;
  const space = cidr === undefined ? undefined : readSubnet({ ...pool, cidr }, report);
  const settings = space?.settings ?? { ...(gateway && { gateway }), ...(dns && { dns }) };
  return { space, ipam: input as IpamPool, description: { kind: "ipam", ...settings, contains: containedIn(space) } };
}

function readPool(input: unknown, reader: Reader): Definition | undefined {
  if (typeof input === "object" && input !== null) {
    if ("take" in input || "release" in input || "lookup" in input) return readIpam(input, reader);
    if ("mac" in input) return readMacs(input, reader);
    if ("cidr" in input || "gateway" in input) return readAddresses(input, reader);
    if ("range" in input) {
      const isOfAddresses = Array.isArray(input.range) && /[.:]/.test(String(input.range[0]));
      return isOfAddresses && typeof (input.range as unknown[])[0] === "string"
        ? readAddresses(input, reader)
        : readRange(input, reader);
    }
  }
  return reader.report("", "Expected a pool: an object with range, cidr or mac, or with take and release.");
}

// Two ranges of numbers may count unrelated things, such as VM ids and ports, so they never overlap.
function sharedValue(a: Space | undefined, b: Space | undefined): string | undefined {
  if (!a || !b || a.notation !== b.notation || a.notation === INTEGER) return undefined;
  const value = firstShared(a.spans, b.spans);
  return value === undefined ? undefined : a.notation.format(value);
}

/** The pools of a configuration, and every fault in them with its path under `pools`. */
export function readPools(input: unknown = {}): { pools: Map<string, Definition>; problems: Problem[] } {
  const pools = new Map<string, Definition>();
  if (!isPlainObject(input)) return { pools, problems: [{ path: "pools", message: "Expected pools by name." }] };
  const problems: Problem[] = [];
  for (const [name, config] of Object.entries(input)) {
    const path = `pools.${name}`;
    const report: Report = (field, message) => void problems.push({ path: field ? `${path}.${field}` : path, message });
    const shaped = <T>(schema: z.ZodMiniType<T>, value: unknown): T | undefined => {
      const checked = check(schema, value, path);
      problems.push(...checked.problems);
      return checked.value;
    };
    const pool = readPool(config, { report, shaped });
    if (!pool) continue;
    if (pool.description.size === 0) report("", "No value is left to hand out. Widen the pool or exclude less.");
    for (const [otherName, other] of pools) {
      const value = sharedValue(pool.space, other.space);
      if (value) report("", `This overlaps the pool "${otherName}": both hold ${value}. Give each its own range.`);
    }
    pools.set(name, pool);
  }
  return { pools, problems };
}
