import * as z from "zod/mini";
import { durationSchema, fields, parse } from "../../../base/schema.js";
import { readDuration } from "../../../base/units.js";
import { viaSchema } from "../../../ssh/destination.js";
import { sshOptionsSchema } from "../../../ssh/options.js";
import type { OpenStackOptions } from "../options.js";
import { readLogin } from "./login.js";

const text = z.string().check(z.minLength(1));
const maybeText = z.optional(text);

const atLeast = (leastMs: number): z.ZodMiniOptional<z.ZodMiniString<string>> => {
  const isEnough = (duration: string): boolean => {
    const reading = readDuration(duration);
    return "error" in reading || reading.value >= leastMs;
  };
  return z.optional(durationSchema.check(z.refine(isEnough, { error: `Expected at least "${leastMs}ms".` })));
};

const authSchema = fields({
  auth_url: text,
  username: maybeText,
  user_id: maybeText,
  password: maybeText,
  token: maybeText,
  application_credential_id: maybeText,
  application_credential_name: maybeText,
  application_credential_secret: maybeText,
  project_name: maybeText,
  project_id: maybeText,
  user_domain_name: maybeText,
  user_domain_id: maybeText,
  project_domain_name: maybeText,
  project_domain_id: maybeText,
}).check((context) => {
  if (context.issues.length > 0) return;
  for (const { path, message } of readLogin(context.value).problems) {
    context.issues.push({ code: "custom", path: [path], message, input: undefined });
  }
});

const schema: z.ZodMiniType<OpenStackOptions> = fields({
  name: maybeText,
  cloud: maybeText,
  cloudsFile: maybeText,
  auth: z.optional(authSchema),
  region: maybeText,
  interface: z.optional(z.enum(["public", "internal", "admin"])),
  ca: maybeText,
  via: z.optional(viaSchema),
  ssh: z.optional(sshOptionsSchema),
  concurrency: z.optional(z.int().check(z.gte(1), z.lte(100))),
  pollInterval: atLeast(10),
  requestTimeout: atLeast(100),
}).check(
  z.refine(({ auth, cloud, cloudsFile }) => !auth || !(cloud || cloudsFile), {
    path: ["auth"],
    error: "Give either auth, or cloud and cloudsFile.",
  }),
  z.refine(({ via, ssh }) => !ssh || via !== undefined, { path: ["ssh"], error: "This has no effect without via." }),
);

export const parseOptions = (options: unknown): OpenStackOptions =>
  parse(schema, options, "The OpenStack configuration");
