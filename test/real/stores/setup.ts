import type { TestProject } from "vitest/node";
import type { Bucket } from "../../lab/stores/bucket.js";
import { startCeph } from "../../lab/stores/ceph.js";
import { startMinio } from "../../lab/stores/minio.js";
import { startPgBouncer } from "../../lab/stores/pgbouncer.js";
import { type Address, type Postgres, startPostgres } from "../../lab/stores/postgres.js";

declare module "vitest" {
  interface ProvidedContext {
    minio: Bucket;
    ceph: Bucket;
    postgres: Pick<Postgres, "address" | "caFile">;
    pgbouncer: Address;
  }
}

export default async function setup(project: TestProject): Promise<() => Promise<void>> {
  const stops: (() => Promise<void>)[] = [];
  const stopAll = async (): Promise<void> => void (await Promise.all(stops.map((stop) => stop())));
  async function started<Lab extends { stop(): Promise<void> }>(starting: Promise<Lab>): Promise<Omit<Lab, "stop">> {
    const { stop, ...rest } = await starting;
    stops.push(stop);
    return rest;
  }
  try {
    const { address, caFile } = await started(startPostgres());
    project.provide("postgres", { address, caFile });
    project.provide("pgbouncer", (await started(startPgBouncer(address))).address);
    project.provide("minio", await started(startMinio()));
    project.provide("ceph", await started(startCeph()));
  } catch (error) {
    await stopAll();
    throw error;
  }
  return stopAll;
}
