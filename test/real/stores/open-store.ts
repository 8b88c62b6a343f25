import { fileStore, type Store } from "../../../src/identity/index.js";
import { type PostgresStoreOptions, postgresStore } from "../../../src/identity/stores/postgres/index.js";
import { type S3StoreOptions, s3Store } from "../../../src/identity/stores/s3/index.js";

/** Where a store is, as JSON that can be handed to another process. */
export type Place =
  | { type: "file"; options: string }
  | { type: "s3"; options: S3StoreOptions }
  | { type: "postgres"; options: PostgresStoreOptions };

export function openStore({ type, options }: Place): Store {
  return type === "file" ? fileStore(options) : type === "s3" ? s3Store(options) : postgresStore(options);
}
