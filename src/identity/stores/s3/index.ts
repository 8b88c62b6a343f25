import type { Store } from "../../store.js";
import { remoteStore } from "../remote.js";
import { readS3Options, type S3StoreOptions } from "./options.js";
import { s3Server } from "./server.js";

export type { S3StoreOptions };

/**
 * A store in an S3 bucket, for runners on several machines. It needs `@aws-sdk/client-s3`, which is loaded by the first
 * call. A server that ignores conditional writes is refused before the first write.
 *
 * @example
 * ```ts
 * import { s3Store } from "drover/s3";
 *
 * const store = s3Store({ bucket: "infra", prefix: "drover", region: "eu-west-1" });
 * ```
 */
export function s3Store(options: S3StoreOptions): Store {
  return remoteStore(s3Server(readS3Options(options)));
}
