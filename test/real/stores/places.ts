import { randomBytes } from "node:crypto";
import { inject } from "vitest";
import type { PostgresStoreOptions } from "../../../src/identity/stores/postgres/index.js";
import type { S3StoreOptions } from "../../../src/identity/stores/s3/index.js";
import { temporaryFolder } from "../../identity/support.js";
import type { Place } from "./open-store.js";

const freshName = (): string => `t${randomBytes(6).toString("hex")}`;

export const freshS3 = (): S3StoreOptions & { prefix: string } => ({ ...inject("minio"), prefix: freshName() });

export const freshPostgres = (): PostgresStoreOptions & { table: string } => ({
  connectionString: inject("postgres").connectionString,
  table: freshName(),
});

export function freshPlace(type: Place["type"]): Place {
  if (type === "file") return { type, options: temporaryFolder() };
  return type === "s3" ? { type, options: freshS3() } : { type, options: freshPostgres() };
}
