import { randomBytes } from "node:crypto";
import { existsSync, readdirSync } from "node:fs";
import { chown, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import pg from "pg";
import { createAuthority } from "../certificates.js";
import { installPackages, run } from "../install.js";
import { freePort, startDaemon } from "./daemon.js";

export interface Address {
  host: string;
  port: number;
  user: string;
  password: string;
  database: string;
}

export interface Postgres {
  address: Address;
  /** The authority of the server's certificate. */
  caFile: string;
  /** Shuts the server down cleanly, and keeps its data for `resume`. */
  halt(): Promise<void>;
  resume(): Promise<void>;
  stop(): Promise<void>;
}

/** A user with the same password, whom the server admits only over TLS. */
export const TLS_ONLY_USER = "tls_only";

const VERSIONS = "/usr/lib/postgresql";

function findPrograms(): string | undefined {
  const folders = existsSync(VERSIONS) ? readdirSync(VERSIONS).map((version) => join(VERSIONS, version, "bin")) : [];
  return folders.find((folder) => existsSync(join(folder, "initdb")));
}

// PostgreSQL refuses to run as root.
export async function account(): Promise<{ uid: number; gid: number } | undefined> {
  if (process.getuid?.() !== 0) return undefined;
  const id = async (flag: string): Promise<number> => Number((await run("id", [flag, "postgres"])).stdout);
  return { uid: await id("-u"), gid: await id("-g") };
}

export async function ownedFolder(stem: string): Promise<string> {
  const [owner, folder] = [await account(), await mkdtemp(join(tmpdir(), stem))];
  if (owner) await chown(folder, owner.uid, owner.gid);
  return folder;
}

/** Runs statements on a connection of their own, and gives the rows. */
export async function sql(address: Address, text: string): Promise<pg.QueryResultRow[]> {
  const client = new pg.Client(address);
  await client.connect();
  return (await client.query(text).finally(() => client.end())).rows;
}

const ADMISSION = `hostnossl all ${TLS_ONLY_USER} all reject
host all all all scram-sha-256
host replication all all scram-sha-256
`;

/** Starts PostgreSQL on a free port of loopback, installing Debian's if there is none: empty, or a standby of `primary`. */
export async function startPostgres(primary?: Address): Promise<Postgres> {
  if (!findPrograms()) await installPackages(["postgresql"]);
  const [programs, owner, folder] = [findPrograms()!, await account(), await ownedFolder("drover-postgres-")];
  const password = primary?.password ?? randomBytes(12).toString("hex");
  const address = { host: "127.0.0.1", port: await freePort(), user: "drover", password, database: "postgres" };
  const tool = (name: string, args: string) =>
    run(join(programs, name), args.split(" "), { ...owner, cwd: folder, env: { PGPASSWORD: password } });
  async function write(name: string, text: string): Promise<string> {
    const path = join(folder, name);
    await writeFile(path, text, { mode: 0o600 });
    if (owner) await chown(path, owner.uid, owner.gid);
    return path;
  }

  await write("password", password);
  if (primary)
    await tool("pg_basebackup", `-D data -R -N -c fast -h ${primary.host} -p ${primary.port} -U ${primary.user}`);
  else await tool("initdb", `-D data -U ${address.user} --pwfile=password -A scram-sha-256 -E UTF8 --no-locale -N`);
  const authority = createAuthority();
  const { cert, key } = authority.issue();
  await Promise.all([
    write("data/server.crt", cert),
    write("data/server.key", key),
    write("data/pg_hba.conf", ADMISSION),
  ]);

  let halt = async (): Promise<void> => {};
  async function resume(): Promise<void> {
    halt = await startDaemon({
      ...owner,
      command: join(programs, "postgres"),
      args: ["-D", "data", "-h", address.host, "-p", String(address.port), "-k", "", "-N", "200", "-l", "-F"],
      folder,
      keepsFolder: true,
      stopWith: "SIGINT",
      probe: () => sql(address, "SELECT 1"),
    });
  }
  await resume();
  if (!primary) await sql(address, `CREATE USER ${TLS_ONLY_USER} PASSWORD '${password}'`);
  const stop = (): Promise<void> => halt().then(() => rm(folder, { recursive: true, force: true }));
  return { address, caFile: await write("ca.pem", authority.ca), halt: () => halt(), resume, stop };
}
