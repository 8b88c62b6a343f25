import { join } from "node:path";
import { createRegistry, type Store } from "drover";
import { type PostgresStoreOptions, postgresStore } from "drover/postgres";
import { afterEach, describe, expect, inject, it, onTestFinished, vi } from "vitest";
import { run } from "../../lab/install.js";
import { sql, TLS_ONLY_USER } from "../../lab/stores/postgres.js";
import { pools } from "../../support/cluster.js";
import { freshPostgres } from "./places.js";

const { address, caFile } = inject("postgres");
const { host, port, password } = address;

function open(options: PostgresStoreOptions | string): Store {
  const store = postgresStore(options);
  onTestFinished(() => store.close?.());
  return store;
}

afterEach(() => void vi.unstubAllEnvs());

describe("settings that psql takes", () => {
  const url = (query = "", server = `${host}:${port}`): string =>
    `postgres://${TLS_ONLY_USER}:${password}@${server}/postgres${query}`;
  const variables = {
    PGHOST: host,
    PGPORT: `${port}`,
    PGUSER: TLS_ONLY_USER,
    PGPASSWORD: password,
    PGDATABASE: "postgres",
  };
  const verified = { PGSSLMODE: "verify-full", PGSSLROOTCERT: caFile };

  async function tryBoth(connectionString: string | undefined, env: Record<string, string> = {}): Promise<unknown> {
    for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
    await run("psql", ["-XAwtc", "SELECT 1", ...(connectionString ? [connectionString] : [])]);
    return open({ connectionString }).get("k");
  }

  it.each<[string, string | undefined, Record<string, string>?]>([
    ["sslrootcert", url(`?sslmode=verify-full&sslrootcert=${caFile}`)],
    ["sslmode=require with sslrootcert", url(`?sslmode=require&sslrootcert=${caFile}`)],
    ["PGSSLROOTCERT beside a URL", url(), verified],
    ["PGSSLROOTCERT beside the URL's sslmode", url("?sslmode=verify-ca"), { PGSSLROOTCERT: caFile }],
    ["the variables alone", undefined, { ...variables, ...verified }],
    ["channel binding", url("?channel_binding=require"), verified],
  ])("work, and print nothing: %s", async (_name, ...settings) => {
    const warn = vi.spyOn(process, "emitWarning");
    onTestFinished(() => warn.mockRestore());
    await expect(tryBoth(...settings)).resolves.toBeUndefined();
    expect(warn).not.toHaveBeenCalled();
  });

  it.each<[string, string, string | undefined, Record<string, string>?]>([
    ["tls", "Add sslmode=verify-full", url()],
    ["tls", "sslrootcert, or add uselibpqcompat=true", url("?sslmode=require")],
    ["tls", "Check the files", url("?sslmode=require&sslrootcert=/no/such/file")],
    ["unsupported", "one host", url("", `${host}:${port},${host}:${port}`)],
    ["unsupported", "one host", undefined, { ...variables, PGHOST: `${host},${host}` }],
    ["unsupported", "Give the address as the host", url(`?hostaddr=${host}&port=${port}`, "")],
    ["unsupported", "the URL's path", url("?dbname=template1")],
  ])("or get %s and the advice %j", async (code, advice, ...settings) => {
    await expect(tryBoth(...settings)).rejects.toMatchObject({ code, message: expect.stringContaining(advice) });
  });

  it("include the remedy that the advice gives", async () => {
    await expect(open(url("?sslmode=require&uselibpqcompat=true")).get("k")).resolves.toBeUndefined();
  });

  it("do not include a service file, which is refused and not passed over", async () => {
    vi.stubEnv("PGSERVICE", "infra").stubEnv("PGSERVICEFILE", join(caFile, "none"));
    await expect(open({}).get("k")).rejects.toMatchObject({ code: "unsupported" });
  });

  it("behind PgBouncer, tell a wrong password or database from an outage", async () => {
    const pooled = inject("pgbouncer");
    await expect(open({ ...pooled, password: "wrong" }).get("k")).rejects.toMatchObject({ code: "auth-failed" });
    await expect(open({ ...pooled, database: "other" }).get("k")).rejects.toThrow("Create the database");
  });
});

describe("roles that each have a schema", () => {
  async function twoRoles() {
    const { table } = freshPostgres();
    const roles = [`${table}_a`, `${table}_b`] as const;
    for (const role of roles)
      await sql(address, `CREATE USER ${role} PASSWORD '${password}'; CREATE SCHEMA AUTHORIZATION ${role}`);
    const as = (user: string, name = table) =>
      createRegistry({ store: open({ ...address, user, table: name }), pools });
    const schemas = async () =>
      (await sql(address, `SELECT schemaname FROM pg_tables WHERE tablename = '${table}'`)).map(
        (row) => row.schemaname,
      );
    return { table, roles, as, schemas };
  }

  it("cannot each make a table, and share one once it is named", async () => {
    const { table, roles, as, schemas } = await twoRoles();
    const [[a, b], named] = [roles, `${roles[0]}.${table}`];
    const early = as(b);
    expect(await early.list("lan")).toEqual([]);
    expect(await as(a).allocate("lan", "db")).toBe("192.0.2.100");
    const refusal = { code: "conflict", message: expect.stringContaining(`table: "${named}"`) };
    await expect(early.allocate("lan", "web")).rejects.toMatchObject(refusal);
    await expect(as(b).lookup("lan", "db")).rejects.toMatchObject(refusal);
    expect(await schemas()).toEqual([a]);
    await sql(address, `GRANT USAGE ON SCHEMA ${a} TO ${b}; GRANT SELECT, INSERT, UPDATE ON ${named} TO ${b}`);
    expect(await as(b, named).allocate("lan", "web")).toBe("192.0.2.101");
  });

  it("make one table when they race", async () => {
    for (let round = 0; round < 5; round++) {
      const { roles, as, schemas } = await twoRoles();
      const endings = await Promise.allSettled(roles.map((role) => as(role).allocate("lan", role)));
      expect(endings.map(({ status }) => status).sort()).toEqual(["fulfilled", "rejected"]);
      expect(await schemas()).toHaveLength(1);
    }
  });

  it("are both refused if each has a table already", async () => {
    const { table, roles, as } = await twoRoles();
    for (const role of roles) await as(role, `${role}.${table}`).allocate("lan", role);
    const both = roles.map((role) => `${role}.${table}`).join(" and ");
    for (const role of roles) await expect(as(role).allocate("lan", "new")).rejects.toThrow(both);
  });

  it("may each choose one by the connection's search_path", async () => {
    const { table, roles, schemas } = await twoRoles();
    for (const schema of roles) {
      const connectionString = `${freshPostgres().connectionString}?options=-c%20search_path%3D${schema}`;
      expect(await open({ connectionString, table }).compareAndSwap("k", undefined, 1)).toBe(true);
    }
    expect(await schemas()).toHaveLength(2);
  });
});
