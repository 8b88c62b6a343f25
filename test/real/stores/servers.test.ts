import { inspect } from "node:util";
import {
  CreateBucketCommand,
  GetObjectCommand,
  ListObjectsV2Command,
  PutObjectCommand,
  PutObjectLockConfigurationCommand,
  type S3Client,
} from "@aws-sdk/client-s3";
import pg from "pg";
import { describe, expect, inject, it, onTestFinished } from "vitest";
import type { Store } from "../../../src/identity/index.js";
import { postgresStore } from "../../../src/identity/stores/postgres/index.js";
import { s3Store } from "../../../src/identity/stores/s3/index.js";
import { keys } from "../../identity/support.js";
import { clientFor } from "../../lab/stores/bucket.js";
import { freshPostgres, freshS3 } from "./places.js";
import { startRelay } from "./relay.js";

const { bucket: Bucket, ...minio } = inject("minio");
const postgres = inject("postgres").address;
const SECRET = "not-the-right-secret";

function closedLater(store: Store): Store {
  onTestFinished(() => store.close?.());
  return store;
}

function s3Client(): S3Client {
  const client = clientFor(inject("minio"));
  onTestFinished(() => client.destroy());
  return client;
}

function pgPool(): pg.Pool {
  const pool = new pg.Pool(postgres);
  onTestFinished(() => pool.end());
  return pool;
}

describe.each([
  {
    type: "s3",
    port: Number(new URL(minio.endpoint).port),
    open: (port: number, timeout?: string) => s3Store({ ...freshS3(), endpoint: `http://127.0.0.1:${port}`, timeout }),
    withWrongSecret: () => s3Store({ ...freshS3(), credentials: { ...minio.credentials, secretAccessKey: SECRET } }),
  },
  {
    type: "postgres",
    port: postgres.port,
    open: (port: number, timeout?: string) => postgresStore({ ...freshPostgres(), port, timeout }),
    withWrongSecret: () => postgresStore({ ...freshPostgres(), password: SECRET }),
  },
])("the $type store", ({ port, open, withWrongSecret }) => {
  it("looks up a create, a replace and a delete whose replies were lost", async () => {
    const relay = await startRelay(port);
    const store = closedLater(open(relay.port));
    await store.compareAndSwap("first", undefined, 0);
    for (const value of [1, 2, undefined]) {
      relay.loseReplyTo = /^PUT |INSERT INTO|UPDATE "/;
      expect(await store.compareAndSwap("k", (await store.get("k"))?.version, value)).toBe(true);
      expect([relay.loseReplyTo, (await store.get("k"))?.value]).toEqual([undefined, value]);
    }
  });

  it("connects again after its connections were cut", async () => {
    const relay = await startRelay(port);
    const store = closedLater(open(relay.port));
    await Promise.all(keys(4).map((key) => store.compareAndSwap(key, undefined, 1)));
    relay.cutAll();
    expect(await store.list("")).toHaveLength(4);
  });

  it("gives up on a server that has gone silent, and can still be closed", async () => {
    const relay = await startRelay(port);
    relay.isSilent = true;
    const store = open(relay.port, "200ms");
    await expect(store.get("k")).rejects.toMatchObject({ code: expect.stringMatching(/timeout|store-failed/) });
    await store.close?.();
  });

  it("reports a wrong secret without quoting it", async () => {
    const error = await closedLater(withWrongSecret())
      .get("k")
      .catch((thrown) => thrown);
    expect(error).toMatchObject({ code: "auth-failed" });
    expect(inspect(error, { depth: 9 })).not.toContain(SECRET);
  });
});

describe("a bucket", () => {
  const objectsUnder = async (Prefix: string): Promise<unknown[]> =>
    (await s3Client().send(new ListObjectsV2Command({ Bucket, Prefix }))).Contents?.map(({ Key }) => Key) ?? [];

  it("is not written by reads, and keeps what else it holds", async () => {
    const options = freshS3();
    const [store, neighbour] = [closedLater(s3Store(options)), `${options.prefix}-pulumi/stack.json`];
    await s3Client().send(new PutObjectCommand({ Bucket, Key: neighbour, Body: "theirs" }));
    expect([await store.get("a/b"), await store.list("")]).toEqual([undefined, []]);
    expect(await objectsUnder(options.prefix)).toEqual([neighbour]);
    await store.compareAndSwap("a/b", undefined, 1);
    expect(await objectsUnder(`${options.prefix}/`)).toEqual([
      `${options.prefix}/.conditions`,
      `${options.prefix}/a/b.json`,
    ]);
  });

  async function withObjectLock(lab: "minio" | "ceph") {
    const [settings, client] = [{ ...inject(lab), bucket: "locked" }, clientFor(inject(lab))];
    onTestFinished(() => client.destroy());
    const Rule = { DefaultRetention: { Mode: "COMPLIANCE", Days: 1 } } as const;
    await client.send(new CreateBucketCommand({ Bucket: "locked", ObjectLockEnabledForBucket: true }));
    const ObjectLockConfiguration = { ObjectLockEnabled: "Enabled", Rule } as const;
    await client.send(new PutObjectLockConfigurationCommand({ Bucket: "locked", ObjectLockConfiguration }));
    return { client, store: closedLater(s3Store(settings)) };
  }

  it("with a default Object Lock retention takes updates and deletes", async () => {
    const { store } = await withObjectLock("minio");
    for (const value of [1, 2, undefined, 3]) {
      expect(await store.compareAndSwap("k", (await store.get("k"))?.version, value)).toBe(true);
    }
    const { version } = (await store.get("k"))!;
    const won = await Promise.all(keys(8).map((value) => store.compareAndSwap("k", version, value)));
    expect(won.filter(Boolean)).toHaveLength(1);
  });

  it("with versions is refused on a Ceph that ignores conditions there", async () => {
    const { client, store } = await withObjectLock("ceph");
    const create = () =>
      client.send(new PutObjectCommand({ Bucket: "locked", Key: "twice", Body: "a", IfNoneMatch: "*" }));
    await create();
    await expect(create()).resolves.toBeDefined();
    await expect(store.compareAndSwap("k", undefined, 1)).rejects.toThrow("try a bucket without versioning");
  });

  it("that is missing is not taken for an empty one", async () => {
    const store = closedLater(s3Store({ ...freshS3(), bucket: "missing" }));
    await expect(store.get("k")).rejects.toThrow("Create the bucket");
    await expect(store.list("")).rejects.toThrow("Create the bucket");
  });

  it.each([[["IfMatch", "IfNoneMatch"]], [["IfMatch"]], [["IfNoneMatch"]]])(
    "is refused if %j has no effect",
    async (ignored) => {
      const [client, { prefix }] = [s3Client(), freshS3()];
      client.middlewareStack.add((next) => (call) => {
        for (const condition of ignored) Reflect.deleteProperty(call.input, condition);
        return next(call);
      });
      await expect(s3Store({ bucket: Bucket, prefix, client }).compareAndSwap("k", undefined, 1)).rejects.toMatchObject(
        { code: "unsupported" },
      );
      expect(await objectsUnder(prefix)).toEqual([`${prefix}/.conditions`]);
    },
  );

  it("keeps a damaged object, which the error names, and leaves a given client open", async () => {
    const [client, { prefix }] = [s3Client(), freshS3()];
    const [store, Key] = [s3Store({ bucket: Bucket, prefix, client }), `${prefix}/k.json`];
    await client.send(new PutObjectCommand({ Bucket, Key, Body: "{" }));
    const damage = { code: "damaged-data", message: expect.stringContaining(`s3://${Bucket}/${Key}`) };
    await expect(store.compareAndSwap("k", undefined, 1)).rejects.toMatchObject(damage);
    await expect(store.list("")).rejects.toMatchObject(damage);
    await store.close?.();
    expect(await (await client.send(new GetObjectCommand({ Bucket, Key }))).Body?.transformToString()).toBe("{");
  });
});

describe("a table", () => {
  it("is not created by reads, and is created once by writers that race", async () => {
    const options = freshPostgres();
    const stores = keys(8).map(() => closedLater(postgresStore(options)));
    await Promise.all(stores.flatMap((store) => [store.get("k"), store.list("")]));
    expect((await pgPool().query("SELECT to_regclass($1) AS found", [options.table])).rows).toEqual([{ found: null }]);
    const won = await Promise.all(stores.map((store) => store.compareAndSwap("k", undefined, 1)));
    expect(won.filter(Boolean)).toHaveLength(1);
  });

  it("is listed whole across pages", async () => {
    const store = closedLater(postgresStore(freshPostgres()));
    await Promise.all(keys(5001).map((key) => store.compareAndSwap(`a/${key}`, undefined, 1)));
    expect(await store.list("a/")).toHaveLength(5001);
  });

  it("keeps a newer row, which the error names, and leaves a given pool open", async () => {
    const [pool, { table }] = [pgPool(), freshPostgres()];
    const store = postgresStore({ pool, table: `public.${table}` });
    await store.compareAndSwap("k", undefined, 1);
    await pool.query(`UPDATE ${table} SET document = '{"format":2}'`);
    const newer = { code: "newer-format", message: expect.stringContaining("'k.json'") };
    await expect(store.compareAndSwap("k", undefined, 2)).rejects.toMatchObject(newer);
    await store.close?.();
    expect((await pool.query(`SELECT document FROM ${table}`)).rows).toEqual([{ document: '{"format":2}' }]);
  });

  it("can be read, and not written, by a user who may only select", async () => {
    const options = freshPostgres();
    const user = `${options.table}_reader`;
    await closedLater(postgresStore(options)).compareAndSwap("k", undefined, 1);
    await pgPool().query(`CREATE USER ${user} PASSWORD 'a b+c&d'; GRANT SELECT ON ${options.table} TO ${user}`);
    const store = closedLater(postgresStore({ ...options, user, password: "a b+c&d" }));
    expect(await store.get("k")).toMatchObject({ value: 1 });
    await expect(store.compareAndSwap("j", undefined, 1)).rejects.toMatchObject({ code: "permission-denied" });
  });
});
