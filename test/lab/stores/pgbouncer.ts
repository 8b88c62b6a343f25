import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { installPackages } from "../install.js";
import { freePort, startDaemon } from "./daemon.js";
import { type Address, account, ownedFolder, sql } from "./postgres.js";

export interface PgBouncer {
  address: Address;
  /** Sends new connections to another server, as a switchover does. */
  pointAt(port: number): Promise<void>;
  stop(): Promise<void>;
}

/** Starts Debian's PgBouncer in transaction mode in front of `server`. Its timings are the defaults. */
export async function startPgBouncer(server: Address): Promise<PgBouncer> {
  await installPackages(["pgbouncer"]);
  const folder = await ownedFolder("drover-pgbouncer-");
  const address = { ...server, port: await freePort() };
  const configure = (port: number): Promise<void> => {
    const lines = [
      ...["[databases]", `${server.database} = host=${server.host} port=${port}`, "[pgbouncer]"],
      ...[`listen_addr = ${address.host}`, `listen_port = ${address.port}`, "unix_socket_dir ="],
      ...["pool_mode = transaction", "default_pool_size = 3"],
      ...["auth_type = scram-sha-256", "auth_file = users", `admin_users = ${server.user}`],
    ];
    return writeFile(join(folder, "pgbouncer.ini"), `${lines.join("\n")}\n`);
  };
  await writeFile(join(folder, "users"), `"${server.user}" "${server.password}"\n`);
  await configure(server.port);
  const stop = await startDaemon({
    ...(await account()),
    command: "/usr/sbin/pgbouncer",
    args: ["pgbouncer.ini"],
    folder,
    stopWith: "SIGKILL",
    probe: () => sql(address, "SELECT 1"),
  });
  async function pointAt(port: number): Promise<void> {
    await configure(port);
    await sql({ ...address, database: "pgbouncer" }, "RELOAD");
  }
  return { address, pointAt, stop };
}
