import { randomBytes } from "node:crypto";
import { inject } from "vitest";
import type { PostgresStoreOptions } from "../../../src/identity/stores/postgres/index.js";
import type { S3StoreOptions } from "../../../src/identity/stores/s3/index.js";
import { temporaryFolder } from "../../identity/support.js";
import type { Place } from "./open-store.js";

const freshName = (): string => `t${randomBytes(6).toString("hex")}`;

export const freshS3 = (): S3StoreOptions & { prefix: string } => ({ ...inject("minio"), prefix: freshName() });

export function freshPostgres(): PostgresStoreOptions & { table: string } {
  const { user, password, host, port, database } = inject("postgres").address;
  return { connectionString: `postgres://${user}:${password}@${host}:${port}/${database}`, table: freshName() };
}

export function freshPlace(type: Place["type"] | "ceph" | "pgbouncer"): Place {
  if (type === "file") return { type, options: temporaryFolder() };
  if (type === "ceph") return { type: "s3", options: { ...inject("ceph"), prefix: freshName() } };
  if (type === "pgbouncer") return { type: "postgres", options: { ...inject("pgbouncer"), table: freshName() } };
  return type === "s3" ? { type, options: freshS3() } : { type, options: freshPostgres() };
}
