import { createHash } from "node:crypto";
import { readFileSync, readlinkSync } from "node:fs";
import { hostname, networkInterfaces } from "node:os";

/** A process, described so that another on its machine can tell whether it is still there. */
export interface Runner {
  host: string;
  pid: number;
  /** Equal for two processes only if a pid means the same to both. Absent where that cannot be told. */
  machine?: string | undefined;
  /** Tells a process from a later one with its pid. */
  started?: string | undefined;
}

function orUndefined<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

function readStat(pid: number): { state: string | undefined; started: string | undefined } | undefined {
  const text = orUndefined(() => readFileSync(`/proc/${pid}/stat`, "utf8"));
  // The command's name comes second, and may itself hold spaces and brackets.
  const columns = text?.slice(text.lastIndexOf(")") + 2).split(" ");
  return columns && { state: columns[0], started: columns[19] };
}

// A host name alone will not do: containers share theirs with the host, and machines share "localhost".
function machineFacts(): unknown[] | undefined {
  if (process.platform !== "linux") {
    const cards = Object.values(networkInterfaces()).flatMap((addresses) => addresses ?? []);
    const macs = cards.map(({ mac }) => mac).filter((mac) => /[1-9a-f]/.test(mac));
    return macs.length > 0 ? [...new Set(macs)].sort() : undefined;
  }
  if (readlinkSync("/proc/self") !== String(process.pid)) return undefined;
  const boot = readFileSync("/proc/sys/kernel/random/boot_id", "utf8");
  return [boot, readlinkSync("/proc/self/ns/pid"), orUndefined(() => readlinkSync("/proc/self/ns/time"))];
}

let self: Runner | undefined;

export function thisRunner(): Runner {
  if (self) return self;
  const [host, facts] = [hostname(), orUndefined(machineFacts)];
  const digest = createHash("sha256").update(JSON.stringify([host, facts]));
  const machine = facts && digest.digest("hex").slice(0, 32);
  self = { host, pid: process.pid, machine, started: readStat(process.pid)?.started };
  return self;
}

/** `false` whenever there is any doubt. */
export function isSeenDead(runner: Runner): boolean {
  const { machine, pid, started } = thisRunner();
  if (machine === undefined || runner.machine !== machine) return false;
  if (runner.pid === pid) return runner.started !== started;
  try {
    // Signal 0 sends nothing: it only asks whether the process exists.
    process.kill(runner.pid, 0);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ESRCH") return true;
  }
  const stat = readStat(runner.pid);
  if (!stat) return false;
  return stat.state === "Z" || (runner.started !== undefined && stat.started !== runner.started);
}
