import { type ChildProcess, type StdioOptions, spawn } from "node:child_process";
import { atMost, FAREWELL_MS } from "./link.js";

/** One word for a POSIX shell, whatever it holds. */
export const quoteWord = (word: string): string =>
  /^[\w@%+:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;

/** A command line that a POSIX shell splits back into exactly `argv`. */
export const quoteCommand = (argv: readonly string[]): string => argv.map(quoteWord).join(" ");

export interface Started {
  child: ChildProcess;
  /** Ends the process and whatever it started. */
  stop(): Promise<void>;
}

const hasGroups = process.platform !== "win32";

/** Starts a program in a process group of its own and away from the terminal, so that it can never prompt. */
export function startProgram(file: string, args: string[], stdio: StdioOptions, env?: NodeJS.ProcessEnv): Started {
  const child = spawn(file, args, { stdio, env, detached: hasGroups, windowsHide: true });
  const gone = new Promise((resolve) => child.once("exit", resolve).once("error", resolve));
  const signal = (name: NodeJS.Signals): void => {
    // Once the child has been reaped its id may be another's.
    if (child.pid === undefined || child.exitCode !== null || child.signalCode !== null) return;
    try {
      process.kill(hasGroups ? -child.pid : child.pid, name);
    } catch {
      // It has just gone by itself.
    }
  };
  const stop = async (): Promise<void> => {
    for (const name of ["SIGTERM", "SIGKILL"] as const) {
      signal(name);
      await atMost(FAREWELL_MS, gone);
    }
    for (const stream of child.stdio) stream?.destroy();
  };
  return { child, stop };
}

/** Runs shell text from the user's own `ssh_config`, in the user's shell as `ssh` does. */
export function startCommand(command: string, stdio: StdioOptions): Started {
  if (!hasGroups) return startProgram(process.env.COMSPEC ?? "cmd.exe", ["/d", "/s", "/c", command], stdio);
  return startProgram(process.env.SHELL || "/bin/sh", ["-c", command], stdio);
}
