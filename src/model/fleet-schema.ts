import * as z from "zod/mini";
import { isPlainObject } from "../base/json.js";
import { durationSchema, fields, sizeSchema } from "../base/schema.js";
import { readSize } from "../base/units.js";
import { rolloutPolicyShape, surgeSchema } from "../rollout/policy-schema.js";
import { normalizeAddress, readAddress } from "./address.js";
import { LIMITS } from "./limits.js";
import { vmHealthSchema } from "./probes.js";

const isWellFormed = (value: string): boolean => !/[\0\p{Cs}]/u.test(value);
const text = (longest: number) =>
  z.string().check(z.maxLength(longest), z.refine(isWellFormed, { error: "Remove the NUL or broken character." }));
const word = text(LIMITS.nameLength).check(z.minLength(1));
const whole = (least: number, most: number) => z.int().check(z.gte(least), z.lte(most));
const list = <Item extends z.ZodMiniType>(item: Item, most: number = LIMITS.listLength) =>
  z.array(item).check(z.maxLength(most));
const id = z.union([word, whole(0, Number.MAX_SAFE_INTEGER)], { error: "Expected text or a whole number." });

const isAboveZero = (size: string): boolean => {
  const reading = readSize(size);
  return "error" in reading || reading.value > 0;
};
const size = sizeSchema.check(z.refine(isAboveZero, { error: "Expected at least 1MiB." }));

const ip = z
  .string()
  .check(z.refine((value) => normalizeAddress(value) !== undefined, { error: "Expected an IPv4 or IPv6 address." }));
const nicAddress = z.string().check(
  z.refine((value) => value === "dhcp" || readAddress(value) !== undefined, {
    error: 'Expected an address with its prefix, such as "192.0.2.5/24", or "dhcp".',
  }),
);
const mac = z.string().check(
  z.regex(/^[0-9a-fA-F][02468aceACE](:[0-9a-fA-F]{2}){5}$/, {
    error: 'Expected a unicast MAC address, such as "52:54:00:12:34:56".',
  }),
);

function isSmallJson(root: unknown): boolean {
  let left: number = LIMITS.optionValues;
  const visit = (value: unknown, depth: number): boolean => {
    if (left-- <= 0 || depth > LIMITS.optionDepth) return false;
    if (Array.isArray(value) || isPlainObject(value)) return Object.values(value).every((v) => visit(v, depth + 1));
    return value == null || typeof value === "string" || typeof value === "boolean" || Number.isFinite(value);
  };
  return visit(root, 0);
}

const diskSchema = fields({
  name: z.string().check(z.regex(/^[\w-]{1,20}$/, { error: 'Expected up to 20 letters, digits, "-" and "_".' })),
  size: z.nullish(size),
  keep: z.nullish(z.boolean()),
  storage: z.nullish(word),
});

const ipv6 = (example: string, read: (value: string) => string | undefined) =>
  z.string().check(z.refine((value) => read(value)?.includes(":"), { error: `Expected IPv6, such as "${example}".` }));
const ipv6Schema = fields({
  pool: z.optional(word),
  address: z.optional(ipv6("2001:db8::5/64", (value) => readAddress(value)?.address)),
  gateway: z.optional(ipv6("2001:db8::1", normalizeAddress)),
});

const networkSchema = fields({
  network: word,
  pool: z.optional(word),
  address: z.optional(nicAddress),
  gateway: z.optional(ip),
  dns: z.optional(list(ip)),
  vlan: z.optional(whole(1, 4094)),
  mtu: z.optional(whole(68, 65_535)),
  mac: z.optional(mac),
  ipv6: z.optional(ipv6Schema),
});

export const templateShape = {
  driver: z.nullish(word),
  image: z.nullish(text(4096).check(z.minLength(1))),
  flavor: z.nullish(word),
  cpus: z.nullish(whole(1, LIMITS.cpus)),
  memory: z.nullish(size),
  rootDisk: z.nullish(size),
  storage: z.nullish(word),
  clone: z.nullish(z.enum(["linked", "full"])),
  cpuModel: z.nullish(word),
  firmware: z.nullish(z.enum(["bios", "uefi"])),
  state: z.nullish(z.enum(["running", "stopped"])),
  autostart: z.nullish(z.boolean()),
  protect: z.nullish(z.boolean()),
  failover: z.nullish(z.boolean()),
  handsOff: z.nullish(z.boolean()),
  tags: z.nullish(list(word)),
  description: z.nullish(text(LIMITS.descriptionLength)),
  disks: z.nullish(list(diskSchema, LIMITS.disks)),
  networks: z.nullish(list(networkSchema, LIMITS.networks)),
  waitForAddress: z.nullish(durationSchema),
  cloudInit: z.nullish(
    fields({
      hostname: z.nullish(word),
      user: z.nullish(word),
      sshKeys: z.nullish(list(text(16_384).check(z.minLength(1)))),
      dns: z.nullish(list(ip)),
      searchDomains: z.nullish(list(word)),
      userData: z.nullish(text(LIMITS.userDataLength)),
    }),
  ),
  placement: z.nullish(
    fields({
      host: z.nullish(word),
      labels: z.nullish(z.record(word, z.nullable(text(LIMITS.nameLength)))),
      together: z.nullish(word),
      zone: z.nullish(word),
    }),
  ),
  driverOptions: z.nullish(
    z.record(z.string(), z.unknown()).check(
      z.refine(isSmallJson, {
        error: `Expected plain JSON, with at most ${LIMITS.optionValues} values and ${LIMITS.optionDepth} levels.`,
      }),
    ),
  ),
};

export const overrideShape = {
  formerly: z.optional(list(word)),
  id: z.optional(id),
  adopt: z.optional(
    z.union([z.boolean(), z.literal("required"), fields({ id })], { error: 'Expected true, "required" or { id }.' }),
  ),
  ...templateShape,
};

export const vmShape = { name: word, key: z.optional(word), ...overrideShape };

export const templateSchema = fields(templateShape);
export const vmSchema = fields(vmShape);

const rolloutShape = { ...rolloutPolicyShape, health: z.optional(vmHealthSchema) };

export const groupShape = {
  name: word,
  formerly: z.optional(list(word)),
  count: z.optional(whole(0, LIMITS.vms)),
  namePattern: z.optional(
    word.check(z.regex(/\{n(:[1-9])?\}/, { error: 'Expected a pattern with the number in it, such as "web{n:2}".' })),
  ),
  omit: z.optional(list(z.union([whole(1, LIMITS.vms), word]), LIMITS.vms)),
  overrides: z.optional(z.record(word, fields(overrideShape))),
  members: z.optional(list(vmSchema, LIMITS.vms)),
  vm: z.optional(templateSchema),
  spread: z.optional(z.enum(["require", "prefer", "none"])),
  spreadOver: z.optional(word),
  after: z.optional(list(word)),
  rollout: z.optional(fields({ ...rolloutShape, surge: z.optional(surgeSchema) })),
};

const imageSchema = fields({
  url: text(8192).check(
    z.refine((url) => /^https?:\/\//i.test(url) && URL.canParse(url), {
      error: "Expected an https:// or http:// URL.",
    }),
  ),
  checksum: z.string().check(
    z.regex(/^([sS][hH][aA])(256:[0-9a-fA-F]{64}|512:[0-9a-fA-F]{128})$/, {
      error: 'Expected "sha256:" and 64 hexadecimal digits, or "sha512:" and 128.',
    }),
  ),
  maxSize: z.optional(size),
});

export const fleetShape = {
  name: word,
  images: z.optional(z.record(word, imageSchema)),
  defaults: z.optional(templateSchema),
  vms: z.optional(list(vmSchema, LIMITS.vms)),
  groups: z.optional(list(fields(groupShape), LIMITS.vms)),
  rollout: z.optional(fields(rolloutShape)),
};

export const fleetSchema = fields(fleetShape);
