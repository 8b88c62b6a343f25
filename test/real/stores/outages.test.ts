import { setTimeout as sleep } from "node:timers/promises";
import { createCluster, createRegistry, type Store } from "drover";
import { postgresStore } from "drover/postgres";
import { s3Store } from "drover/s3";
import { memoryDriver } from "drover/testing";
import { describe, expect, inject, it, type TestContext } from "vitest";
import { startPgBouncer } from "../../lab/stores/pgbouncer.js";
import { sql, startPostgres } from "../../lab/stores/postgres.js";
import { pools, webFleet } from "../../support/cluster.js";
import { freshS3 } from "./places.js";
import { startRelay } from "./relay.js";

const OUTAGE_MS = 10_000;

/** Applies six VMs. `fail` runs within the first create, and `recover` ten seconds later while the apply goes on. */
async function applyThroughOutage(store: Store, fail: () => unknown, recover: () => unknown): Promise<void> {
  const lab = memoryDriver({ hosts: [{ name: "a", cpus: 16, memory: "64GiB" }] });
  const cluster = createCluster({ drivers: [lab], store, pools, timeouts: { lease: "2m" } });
  let failed: Promise<unknown> | undefined;
  let recovered: Promise<unknown> | undefined;
  lab.intercept(async (call, next) => {
    if (call.op === "converge") {
      failed ??= Promise.resolve(fail());
      recovered ??= failed.then(() => sleep(OUTAGE_MS)).then(recover);
      await failed;
    }
    return next();
  });
  try {
    const begunAt = Date.now();
    const { vms } = await cluster.apply(webFleet());
    expect(Date.now() - begunAt).toBeGreaterThan(OUTAGE_MS);
    expect([vms.length, lab.truth().length]).toEqual([6, 6]);
    expect(await cluster.registry.list("lan")).toHaveLength(6);
    expect((await cluster.plan(webFleet())).steps).toEqual([]);
    expect(await store.list("locks/")).toEqual([]);
  } finally {
    await recovered;
    await cluster.close();
  }
}

async function kept<Lab extends { stop(): Promise<void> }>({ onTestFinished }: TestContext, starting: Promise<Lab>) {
  const lab = await starting;
  onTestFinished(lab.stop);
  return lab;
}

describe.concurrent("an apply rides out", () => {
  it("a switchover to a standby behind PgBouncer in transaction mode", async (test) => {
    const primary = await kept(test, startPostgres());
    const standby = await kept(test, startPostgres(primary.address));
    const pooler = await kept(test, startPgBouncer(primary.address));
    await applyThroughOutage(postgresStore(pooler.address), primary.halt, async () => {
      await sql(standby.address, "SELECT pg_promote()");
      await pooler.pointAt(standby.address.port);
    });
    expect(await sql(standby.address, "SELECT 1 FROM drover_store WHERE path LIKE 'pools/lan/values/%'")).toHaveLength(
      6,
    );
  });

  it("a restart behind PgBouncer, which then turns clients away for a while", async (test) => {
    const server = await kept(test, startPostgres());
    const pooler = await kept(test, startPgBouncer(server.address));
    await applyThroughOutage(postgresStore(pooler.address), server.halt, server.resume);
  });

  it("a restart of PostgreSQL", async (test) => {
    const server = await kept(test, startPostgres());
    await applyThroughOutage(postgresStore(server.address), server.halt, server.resume);
  });

  it("a time in which PostgreSQL is read-only", async (test) => {
    const { address } = await kept(test, startPostgres());
    const readOnly = (state: string) => async () => {
      await sql(address, `ALTER SYSTEM SET default_transaction_read_only = ${state}`);
      await sql(address, "SELECT pg_reload_conf()");
      while (state === "on" && (await sql(address, "SHOW transaction_read_only"))[0]?.transaction_read_only !== "on");
    };
    await applyThroughOutage(postgresStore(address), readOnly("on"), readOnly("off"));
  });
});

it("an apply rides out a time in which S3 resets every connection", async () => {
  const relay = await startRelay(Number(new URL(inject("minio").endpoint).port));
  const reset = (isDown: boolean) => () => {
    relay.isDown = isDown;
    relay.cutAll();
  };
  await applyThroughOutage(
    s3Store({ ...freshS3(), endpoint: `http://127.0.0.1:${relay.port}` }),
    reset(true),
    reset(false),
  );
});

it("an outage longer than the lease ends the work", async (test) => {
  const server = await kept(test, startPostgres());
  const store = postgresStore(server.address);
  const registry = createRegistry({ store, pools, lease: "5s" });
  const work = registry.withLock("firewall", async ({ signal }) => {
    await server.halt();
    await registry.allocate("lan", "db", { signal });
  });
  await expect(work).rejects.toMatchObject({ code: "lease-lost" });
  await store.close?.();
});
