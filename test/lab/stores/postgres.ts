import { randomBytes } from "node:crypto";
import { existsSync, readdirSync } from "node:fs";
import { chown, mkdtemp, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import pg from "pg";
import { installPackages, run } from "../install.js";
import { freePort, startDaemon } from "./daemon.js";

export interface Postgres {
  host: string;
  port: number;
  user: string;
  password: string;
  database: string;
  connectionString: string;
  stop(): Promise<void>;
}

const VERSIONS = "/usr/lib/postgresql";

function findPrograms(): string | undefined {
  const folders = existsSync(VERSIONS) ? readdirSync(VERSIONS).map((version) => join(VERSIONS, version, "bin")) : [];
  return folders.find((folder) => existsSync(join(folder, "initdb")));
}

// PostgreSQL refuses to run as root.
async function account(): Promise<{ uid: number; gid: number } | undefined> {
  if (process.getuid?.() !== 0) return undefined;
  const id = async (flag: string): Promise<number> => Number((await run("id", [flag, "postgres"])).stdout);
  return { uid: await id("-u"), gid: await id("-g") };
}

/** Starts an empty PostgreSQL on a free port of loopback, installing Debian's if there is none. */
export async function startPostgres(): Promise<Postgres> {
  if (!findPrograms()) await installPackages(["postgresql"]);
  const programs = findPrograms()!;
  const [owner, folder] = [await account(), await mkdtemp(join(tmpdir(), "drover-postgres-"))];
  const [user, password, database] = ["drover", randomBytes(12).toString("hex"), "postgres"];
  await writeFile(join(folder, "password"), password);
  if (owner) await chown(folder, owner.uid, owner.gid);
  const setup = [
    "-D",
    "data",
    "-U",
    user,
    "--pwfile=password",
    "-A",
    "scram-sha-256",
    "-E",
    "UTF8",
    "--no-locale",
    "-N",
  ];
  await run(join(programs, "initdb"), setup, { ...owner, cwd: folder });

  const settings = { host: "127.0.0.1", port: await freePort(), user, password, database };
  const stop = await startDaemon({
    ...owner,
    command: join(programs, "postgres"),
    args: ["-D", "data", "-h", settings.host, "-p", String(settings.port), "-k", "", "-N", "200"],
    folder,
    stopWith: "SIGINT",
    async probe() {
      const client = new pg.Client(settings);
      await client.connect();
      await client.end();
    },
  });
  const connectionString = `postgres://${user}:${password}@${settings.host}:${settings.port}/${database}`;
  return { ...settings, connectionString, stop };
}
