import type { TestProject } from "vitest/node";
import { type Minio, startMinio } from "../../lab/stores/minio.js";
import { type Postgres, startPostgres } from "../../lab/stores/postgres.js";

declare module "vitest" {
  interface ProvidedContext {
    minio: Omit<Minio, "stop">;
    postgres: Omit<Postgres, "stop">;
  }
}

export default async function setup(project: TestProject): Promise<() => Promise<void>> {
  const { stop: stopPostgres, ...postgres } = await startPostgres();
  const { stop: stopMinio, ...minio } = await startMinio().catch(async (error) => {
    await stopPostgres();
    throw error;
  });
  project.provide("postgres", postgres);
  project.provide("minio", minio);
  return async () => {
    await Promise.all([stopPostgres(), stopMinio()]);
  };
}
