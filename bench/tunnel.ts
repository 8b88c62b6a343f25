/** Tunnels beside `ssh -L`, through one OpenSSH server on loopback. The server runs as this user. */

import { type ChildProcess, execFileSync, fork, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { openTunnel, type TunnelOptions, withTunnel } from "drover/ssh";
import { installPackages } from "../test/lab/install.js";
import { median, medianOf, wallMs } from "./measure.js";
import { type Figure, report } from "./report.js";

const MIB = 2 ** 20;
const BULK_MIB = 1024;
const ROUNDS = 3;
const CHUNK = Buffer.alloc(MIB);

interface Memory {
  /** The highest resident size in MiB, in each quarter of the time since the last report. */
  quarters: number[];
}

/** Holds a tunnel in a process of its own, as `ssh -L` is, and reports its memory when asked. */
async function hold(options: TunnelOptions): Promise<void> {
  const tunnel = await openTunnel(options);
  let samples: number[] = [];
  setInterval(() => samples.push(process.memoryUsage.rss() / MIB), 100).unref();
  process.on("message", () => {
    const quarter = (index: number): number[] =>
      samples.slice((samples.length * index) / 4, (samples.length * (index + 1)) / 4);
    process.send?.({ quarters: [0, 1, 2, 3].map((index) => Math.round(Math.max(0, ...quarter(index)))) });
    samples = [];
  });
  process.once("disconnect", tunnel.close).send?.(tunnel.port);
}

async function pour(socket: Socket, mib: number): Promise<void> {
  for (let sent = 0; sent < mib; sent++) if (!socket.write(CHUNK)) await once(socket, "drain");
  socket.end();
}

/** The far end: after "d" it sends, and after anything else it reads to the end and answers with the count. */
const farEnd = createServer({ allowHalfOpen: true, noDelay: true }, (socket) => {
  let sends = false;
  socket.on("error", () => {}).on("end", () => sends || socket.end(String(socket.bytesRead - 1)));
  socket.once("data", (chunk) => {
    sends = chunk[0] === "d".charCodeAt(0);
    if (sends) void pour(socket, BULK_MIB);
  });
});

async function upload(port: number, mib: number): Promise<void> {
  const socket = connect({ port, host: "127.0.0.1", noDelay: true });
  socket.write("u");
  const [[count]] = await Promise.all([once(socket, "data"), pour(socket, mib)]);
  if (Number(count) !== mib * MIB) throw new Error(`The far end received ${count} bytes.`);
}

async function download(port: number): Promise<void> {
  const socket = connect(port, "127.0.0.1").resume();
  socket.write("d");
  await once(socket, "end");
  if (socket.bytesRead !== BULK_MIB * MIB) throw new Error(`Received ${socket.bytesRead} bytes.`);
}

async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await new Promise((resolve) => server.close(resolve));
  return port;
}

async function untilListening(port: number, owner: ChildProcess): Promise<void> {
  for (const giveUpAt = Date.now() + 30_000; owner.exitCode === null && Date.now() < giveUpAt; await sleep(2)) {
    const socket = connect(port, "127.0.0.1");
    const isUp = await once(socket, "connect").then(Boolean, () => false);
    socket.destroy();
    if (isUp) return;
  }
  throw new Error(`${owner.spawnfile} did not start.`);
}

async function startSshd(folder: string, children: ChildProcess[]): Promise<string> {
  const [hostKey, userKey, port] = [join(folder, "host"), join(folder, "user"), await freePort()];
  for (const key of [hostKey, userKey]) execFileSync("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-f", key]);
  const write = (name: string, ...lines: string[]): string => {
    writeFileSync(join(folder, name), `${lines.join("\n")}\n`);
    return join(folder, name);
  };
  const server = [`ListenAddress 127.0.0.1:${port}`, `HostKey ${hostKey}`, `AuthorizedKeysFile ${userKey}.pub`];
  const config = write("sshd_config", ...server, "StrictModes no", "PidFile none", "PasswordAuthentication no");
  if (process.getuid?.() === 0) mkdirSync("/run/sshd", { recursive: true });
  const sshd = spawn("/usr/sbin/sshd", ["-D", "-e", "-f", config], { stdio: "ignore" });
  children.push(sshd);
  await untilListening(port, sshd);
  const known = write("known_hosts", `[127.0.0.1]:${port} ${readFileSync(`${hostKey}.pub`)}`);
  const client = [
    "HostName 127.0.0.1",
    `Port ${port}`,
    `IdentityFile ${userKey}`,
    "IdentityAgent none",
    "BatchMode yes",
  ];
  return write("ssh_config", ...client, `UserKnownHostsFile ${known}`);
}

const failed = new AbortController();

async function compare(folder: string, children: ChildProcess[]): Promise<void> {
  const configFile = await startSshd(folder, children);
  await once(farEnd.listen(0, "127.0.0.1"), "listening");
  const to = `127.0.0.1:${(farEnd.address() as AddressInfo).port}`;
  const startSsh = async (): Promise<{ port: number; ssh: ChildProcess }> => {
    const port = await freePort();
    const ssh = spawn("ssh", ["-F", configFile, "-N", "-L", `127.0.0.1:${port}:${to}`, "bench"], { stdio: "ignore" });
    children.push(ssh);
    await untilListening(port, ssh);
    return { port, ssh };
  };
  const peer = await startSsh();
  const newSshMs = await medianOf(9, () =>
    wallMs(async () => {
      const { port, ssh } = await startSsh();
      await upload(port, 0);
      ssh.kill();
    }),
  );

  const directions = { up: (port: number) => upload(port, BULK_MIB), down: download };
  const figures: Figure[] = [];
  for (const transport of ["ssh2", "openssh"] as const) {
    const options = { via: "bench", to, ssh: { configFile, transport } };
    const holder = fork(fileURLToPath(import.meta.url), [JSON.stringify(options)]);
    children.push(holder);
    holder.once("exit", (code) => code && failed.abort(new Error("The process that holds the tunnel failed.")));
    const [port] = (await once(holder, "message", failed)) as [number];
    const memory = async (): Promise<Memory> => {
      holder.send("memory");
      return (await once(holder, "message", failed))[0];
    };
    for (const [direction, transfer] of Object.entries(directions)) {
      const runs: { ms: number; peerMs: number; quarters: number[] }[] = [];
      while (runs.length < ROUNDS) {
        const peerMs = await wallMs(() => transfer(peer.port));
        await memory();
        runs.push({ peerMs, ms: await wallMs(() => transfer(port)), ...(await memory()) });
      }
      const [ms, peerMs] = [median(runs.map((run) => run.ms)), median(runs.map((run) => run.peerMs))];
      const [rate, peerRate] = [ms, peerMs].map((time) => Math.round((BULK_MIB * 1000) / time));
      const quarters = runs.flatMap((run) => run.quarters);
      const growth = Math.max(...quarters) - Math.max(...quarters.slice(0, 2));
      figures.push(
        {
          figure: `${transport}, 1 GiB ${direction}`,
          measured: `${(peerMs / ms).toFixed(2)}× (${rate} MiB/s against ${peerRate} for ssh -L)`,
          target: "at least 0.7×",
          met: peerMs / ms >= 0.7,
        },
        {
          figure: `${transport}, memory over ${ROUNDS} GiB ${direction}`,
          measured: `peak ${Math.max(...quarters)} MiB, ${growth} MiB more than in the first half GiB`,
          target: "at most 32 MiB more",
          met: growth <= 32,
        },
      );
    }
    holder.disconnect();

    const scope = (): Promise<number> => wallMs(() => withTunnel(options, (tunnel) => upload(tunnel.port, 0)));
    const ms = await withTunnel(options, () => medianOf(51, scope));
    figures.push({
      figure: `${transport}, a second scope`,
      measured: `${(newSshMs / ms).toFixed(0)}× (${ms.toFixed(1)} ms against ${newSshMs.toFixed(0)} ms for a new ssh)`,
      target: "at least 10×",
      met: newSshMs / ms >= 10,
    });
  }
  report(figures);
}

if (process.send && process.argv[2]) {
  await hold(JSON.parse(process.argv[2]));
} else {
  await installPackages(["openssh-server", "openssh-client"]);
  const folder = mkdtempSync(join(tmpdir(), "drover-bench-"));
  const children: ChildProcess[] = [];
  await compare(folder, children).finally(() => {
    for (const child of children) child.kill();
    farEnd.close();
    rmSync(folder, { recursive: true });
  });
}
