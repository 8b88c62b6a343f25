import type { ConnectionOptions } from "node:tls";
import * as z from "zod/mini";
import { durationSchema, fields, parse } from "../../../base/schema.js";
import type { Duration } from "../../../base/units.js";
import { ownClient } from "../own-client.js";

/** What `postgresStore` takes. Whatever is left out comes from the `PG*` variables. */
export interface PostgresStoreOptions {
  /** Such as `postgres://drover@db.example/infra`. The fields below take precedence over its parts. */
  connectionString?: string | undefined;
  host?: string | undefined;
  port?: number | undefined;
  database?: string | undefined;
  user?: string | undefined;
  password?: string | undefined;
  ssl?: boolean | ConnectionOptions | undefined;
  /** `"drover_store"` by default, and may name a schema. The first write creates it. */
  table?: string | undefined;
  /** The longest wait for one query, 30 seconds by default. */
  timeout?: Duration | undefined;
  /** A `pg.Pool` of your own, instead of the settings above `table`. You close it. */
  pool?: { query(text: string, values: unknown[]): Promise<{ rows: unknown[]; rowCount: number | null }> } | undefined;
}

const CONNECTION_FIELDS = ["connectionString", "host", "port", "database", "user", "password", "ssl"] as const;

export function readPostgresOptions(options: PostgresStoreOptions): PostgresStoreOptions {
  const text = z.optional(z.string().check(z.minLength(1)));
  const url = z.regex(/^postgres(ql)?:\/\//, { error: 'Expected a URL that starts with "postgres://".' });
  const name = z.regex(/^([a-z_]\w{0,62}\.)?[a-z_]\w{0,62}$/i, {
    error: 'Expected "table" or "schema.table", in letters, digits and underscores.',
  });
  const schema = fields({
    connectionString: z.optional(z.string().check(url)),
    host: text,
    port: z.optional(z.int().check(z.gte(1), z.lte(65_535))),
    database: text,
    user: text,
    password: z.optional(z.string()),
    ssl: z.optional(z.union([z.boolean(), z.looseObject({})])),
    table: z.optional(z.string().check(name)),
    timeout: z.optional(durationSchema),
    pool: ownClient<PostgresStoreOptions["pool"]>("a pg.Pool", "query", options, CONNECTION_FIELDS),
  });
  return parse(schema, options, "The PostgreSQL store's configuration");
}
