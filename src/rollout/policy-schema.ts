import * as z from "zod/mini";
import { callback, durationSchema, fields } from "../base/schema.js";
import { readDuration } from "../base/units.js";
import type { HealthCheck, RolloutHook, RolloutPolicy } from "./policy.js";

function amount(least: number, percentage: RegExp, range: string) {
  const error = `Expected a whole number from ${least}, or a percentage ${range}, such as "25%".`;
  return z.union([z.int({ error }).check(z.gte(least, { error })), z.string().check(z.regex(percentage, { error }))], {
    error,
  });
}

const share = amount(0, /^(100(\.0{1,6})?|\d{1,2}(\.\d{1,6})?)%$/, "up to 100%");
const batch = amount(1, /^(?=.*[1-9])\d{1,4}(\.\d{1,6})?%$/, "above 0%");

/** For the `surge` of a group. */
export const surgeSchema = share;

const isPositive = (text: string): boolean => {
  const reading = readDuration(text);
  return "error" in reading || reading.value > 0;
};
const positiveDuration = durationSchema.check(z.refine(isPositive, { error: "Expected at least 1ms." }));

const port = z.int().check(z.gte(1), z.lte(65_535));
const status = z.int().check(z.gte(100), z.lte(599));
const name = z.string().check(z.minLength(1));
const headerValue = z.string().check(z.regex(/^[\t -~]*$/, { error: "Expected one line of ASCII text." }));
const headerName = z.string().check(z.regex(/^[\w!#$%&'*+.^`|~-]+$/));

export const probeShape = {
  http: z.optional(
    fields({
      port: z.optional(port),
      path: z.optional(
        z.string().check(z.regex(/^\/[!-~]*$/, { error: 'Expected a percent-encoded path, such as "/health".' })),
      ),
      status: z.optional(z.union([status, z.array(status).check(z.minLength(1))])),
      body: z.optional(name),
      host: z.optional(headerValue),
      headers: z.optional(z.record(headerName, headerValue)),
      https: z.optional(z.union([z.boolean(), fields({ ca: z.optional(name), insecure: z.optional(z.boolean()) })])),
    }),
  ),
  tcp: z.optional(fields({ port })),
  via: z.optional(name),
  ssh: z.optional(z.record(z.string(), z.unknown())),
  timeout: z.optional(positiveDuration),
};

const probeSchema = fields(probeShape).check(
  z.refine(({ http, tcp }) => (http === undefined) !== (tcp === undefined), { error: 'Give one of "http" and "tcp".' }),
);

// Reports the wrong kind, so that a faulty probe is explained as a probe.
export const healthCheck = z.custom<HealthCheck<unknown>>().check(
  z.check(({ value, issues }) => {
    if (typeof value !== "function") issues.push({ code: "invalid_type", expected: "function", input: value });
  }),
);

/** The part of a policy that is plain data. */
export const rolloutJsonShape = {
  serial: z.optional(
    z.union([z.array(batch).check(z.minLength(1)), batch], {
      error: 'Expected a whole number from 1, a percentage such as "25%", or a list of those.',
    }),
  ),
  minAvailable: z.optional(share),
  maxUnavailable: z.optional(share),
  health: z.optional(probeSchema),
  healthInterval: z.optional(positiveDuration),
  healthTimeout: z.optional(positiveDuration),
  minReady: z.optional(durationSchema),
  floorTimeout: z.optional(durationSchema),
  maxFailures: z.optional(share),
  onFailure: z.optional(z.enum(["stop", "revert"])),
};

export const rolloutPolicyShape = {
  ...rolloutJsonShape,
  health: z.optional(z.union([probeSchema, healthCheck], { error: "Expected a function, or an http or tcp probe." })),
  order: z.optional(callback<NonNullable<RolloutPolicy<unknown>["order"]>>()),
  before: z.optional(callback<RolloutHook<unknown>>()),
  after: z.optional(callback<RolloutHook<unknown>>()),
  approve: z.optional(callback<NonNullable<RolloutPolicy<unknown>["approve"]>>()),
};
