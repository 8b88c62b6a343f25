import { type SpawnOptions, spawn } from "node:child_process";
import { once } from "node:events";
import { rm } from "node:fs/promises";
import { type AddressInfo, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

interface Daemon extends SpawnOptions {
  command: string;
  args: string[];
  /** Removed when the daemon has stopped, unless `keepsFolder` is set. */
  folder: string;
  keepsFolder?: boolean;
  stopWith: NodeJS.Signals;
  /** Rejects until the daemon is ready. */
  probe(): Promise<unknown>;
}

/** Starts a server as a child of this process, and resolves with the function that stops it. */
export async function startDaemon({
  command,
  args,
  folder,
  keepsFolder,
  stopWith,
  probe,
  ...options
}: Daemon): Promise<() => Promise<void>> {
  const child = spawn(command, args, { ...options, cwd: folder, stdio: ["ignore", "pipe", "pipe"] });
  let log = "";
  for (const stream of [child.stdout, child.stderr]) {
    stream.on("data", (chunk) => {
      log = (log + chunk).slice(-4000);
    });
  }
  const closed = once(child, "close").catch((error) => {
    log += error;
  });
  const kill = (): void => void child.kill(stopWith);
  process.once("exit", kill);
  const stop = async (): Promise<void> => {
    process.off("exit", kill);
    kill();
    await closed;
    if (!keepsFolder) await rm(folder, { recursive: true, force: true });
  };
  for (const deadline = Date.now() + 180_000; ; await sleep(100)) {
    try {
      await probe();
      return stop;
    } catch (cause) {
      if (child.exitCode === null && child.signalCode === null && Date.now() < deadline) continue;
      await stop();
      throw new Error(`${command} did not start:\n${log}`, { cause });
    }
  }
}
