import * as z from "zod/mini";
import { durationSchema, fields, parse } from "../../../base/schema.js";
import type { Duration } from "../../../base/units.js";
import { ownClient } from "../own-client.js";

/** What `s3Store` takes. Whatever is left out, the AWS SDK finds in its usual places. */
export interface S3StoreOptions {
  /** A bucket that exists. It may hold other things, such as a Pulumi state. */
  bucket: string;
  /** The folder in the bucket, `"drover"` by default. */
  prefix?: string | undefined;
  region?: string | undefined;
  /** The URL of a server other than Amazon's. */
  endpoint?: string | undefined;
  /** Puts the bucket in the path, not the host name. On by default if there is an `endpoint`. */
  forcePathStyle?: boolean | undefined;
  credentials?: { accessKeyId: string; secretAccessKey: string; sessionToken?: string | undefined } | undefined;
  /** A profile of the AWS configuration files. */
  profile?: string | undefined;
  /** The longest wait for one request, 30 seconds by default. */
  timeout?: Duration | undefined;
  /** An `S3Client` of your own, instead of the five settings above `timeout`. You close it. */
  client?: { send(command: never, options?: never): unknown } | undefined;
}

const CONNECTION_FIELDS = ["region", "endpoint", "forcePathStyle", "credentials", "profile"] as const;

export function readS3Options(options: S3StoreOptions): S3StoreOptions {
  const text = z.string().check(z.minLength(1));
  const isUrl = (endpoint: string): boolean => /^https?:\/\/[^@]+$/.test(endpoint) && URL.canParse(endpoint);
  const isFolder = (prefix: string): boolean => !/(^|\/)\.\.?(\/|$)/.test(prefix);
  const schema = fields({
    bucket: text.check(
      z.regex(/^(arn:.*|[^/\s]*)$/, { error: "Give only the bucket's name. A folder goes in prefix." }),
    ),
    prefix: z.optional(z.string().check(z.maxLength(200), z.refine(isFolder, { error: 'Leave out "." and "..".' }))),
    region: z.optional(text),
    endpoint: z.optional(
      z.string().check(z.refine(isUrl, { error: "Expected an http or https URL with no password." })),
    ),
    forcePathStyle: z.optional(z.boolean()),
    credentials: z.optional(
      fields({
        accessKeyId: text,
        secretAccessKey: text,
        sessionToken: z.optional(text),
        // The AWS SDK adds this to any credentials that it is given.
        $source: z.optional(z.unknown()),
      }),
    ),
    profile: z.optional(text),
    timeout: z.optional(durationSchema),
    client: ownClient<S3StoreOptions["client"]>("an S3Client", "send", options, CONNECTION_FIELDS),
  });
  return parse(schema, options, "The S3 store's configuration");
}
