import type { Store } from "../../store.js";
import { remoteStore } from "../remote.js";
import { type PostgresStoreOptions, readPostgresOptions } from "./options.js";
import { postgresServer } from "./server.js";

export type { PostgresStoreOptions };

/**
 * A store in one table of PostgreSQL, for runners on several machines. It needs `pg`, which is loaded by the first
 * call. A string stands for `connectionString`.
 *
 * @example
 * ```ts
 * import { postgresStore } from "drover/postgres";
 *
 * const store = postgresStore("postgres://drover@db.example/infra");
 * ```
 */
export function postgresStore(options: PostgresStoreOptions | string = {}): Store {
  return remoteStore(
    postgresServer(readPostgresOptions(typeof options === "string" ? { connectionString: options } : options)),
  );
}
