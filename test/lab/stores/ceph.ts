import { randomBytes, randomUUID } from "node:crypto";
import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { installPackages, run } from "../install.js";
import { createBucket, type S3Lab } from "./bucket.js";
import { freePort, startDaemon } from "./daemon.js";

const configuration = (folder: string, fsid: string, monitor: string, gateway: string): string => `[global]
fsid = ${fsid}
mon host = v2:${monitor}
public addr = 127.0.0.1
cluster addr = 127.0.0.1
auth cluster required = none
auth service required = none
auth client required = none
ms bind msgr1 = false
ms mon client mode = crc
mon allow pool size one = true
mon data avail crit = 1
paxos propose interval = 0.05
osd pool default size = 1
osd pool default pg num = 1
osd pool default pgp num = 1
osd pool default pg autoscale mode = off
osd crush chooseleaf type = 0
osd objectstore = memstore
run dir = ${folder}
admin socket = ""
log file = ""
log to stderr = false
mon cluster log to file = false
mon data = ${folder}/mon
osd data = ${folder}/osd
rgw data = ${folder}/rgw
rgw frontends = beast endpoint=${gateway}
rgw thread pool size = 16
`;

/** Starts Debian's Ceph, one node in memory, with its S3 gateway on a free port of loopback. */
export async function startCeph(): Promise<S3Lab> {
  await installPackages(["ceph-mon", "ceph-osd", "ceph-common", "radosgw"]);
  const folder = await mkdtemp(join(tmpdir(), "drover-ceph-"));
  const [fsid, osd] = [randomUUID(), randomUUID()];
  const [monitor, gateway] = [`127.0.0.1:${await freePort()}`, `127.0.0.1:${await freePort()}`];
  const credentials = { accessKeyId: "drover", secretAccessKey: randomBytes(12).toString("hex") };
  const settings = { endpoint: `http://${gateway}`, region: "us-east-1", credentials, bucket: "state" };
  const env = { PATH: "/usr/sbin:/usr/bin:/sbin:/bin", CEPH_CONF: join(folder, "ceph.conf") };
  const tool = (command: string, ...args: string[]) => run(command, args, { env, cwd: folder, timeout: 180_000 });
  const stops: (() => Promise<void>)[] = [];
  const stop = async (): Promise<void> => {
    await Promise.all(stops.map((it) => it()));
    await rm(folder, { recursive: true, force: true });
  };
  // Ceph's tools wait for the daemon that they need, so only the gateway has to be probed.
  const start = async (command: string, args: string[], probe = async (): Promise<unknown> => true) => {
    stops.push(await startDaemon({ command, args, env, folder, keepsFolder: true, stopWith: "SIGKILL", probe }));
  };

  try {
    await writeFile(env.CEPH_CONF, configuration(folder, fsid, monitor, gateway));
    for (const part of ["mon", "osd", "rgw"]) await mkdir(join(folder, part));
    await tool("monmaptool", "--create", "--addv", "a", `[v2:${monitor}]`, "--fsid", fsid, "map");
    await tool("ceph-mon", "--mkfs", "-i", "a", "--monmap", "map");
    await start("ceph-mon", ["-f", "-i", "a"]);
    await tool("ceph", "osd", "new", osd);
    await tool("ceph-osd", "-i", "0", "--mkfs", "--osd-uuid", osd);
    await start("ceph-osd", ["-f", "-i", "0"]);
    const keys = [`--access-key=${credentials.accessKeyId}`, `--secret-key=${credentials.secretAccessKey}`];
    await tool("radosgw-admin", "user", "create", "--uid=drover", "--display-name=drover", ...keys);
    await start("radosgw", ["-f", "-n", "client.admin", "--ms_mon_client_mode=crc"], () => createBucket(settings));
  } catch (error) {
    await stop();
    throw error;
  }
  return { ...settings, stop };
}
