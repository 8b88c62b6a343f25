import { spawn } from "node:child_process";
import { once } from "node:events";

export interface Ended {
  status: number | null;
  /** Both streams, with the wrapping of lines undone. */
  output: string;
  stdout: string;
}

export interface Started {
  pid: number;
  ended: Promise<Ended>;
}

const running = new Map<number, Promise<unknown>>();

/** Ends what a failed test left running, so that it does not probe a lab's addresses once the lab is down. */
export async function endCommands(): Promise<void> {
  for (const pid of running.keys()) process.kill(-pid, "SIGKILL");
  await Promise.all(running.values());
}

/** Starts a program with only this environment, as the leader of a process group like one that a shell starts. */
export function startCommand(program: string, args: string[], cwd: string, env: NodeJS.ProcessEnv): Started {
  const child = spawn(program, args, { cwd, env, detached: true, stdio: ["ignore", "pipe", "pipe"] });
  const streams = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"] as const) {
    child[name].setEncoding("utf8").on("data", (chunk) => {
      streams[name] += chunk;
    });
  }
  const ended = once(child, "close").then(([status]) => ({
    status,
    output: `${streams.stdout}${streams.stderr}`.replace(/\s+/g, " "),
    stdout: streams.stdout,
  }));
  running.set(child.pid!, ended);
  child.once("exit", () => running.delete(child.pid!));
  return { pid: child.pid!, ended };
}

/** The end of a command that has to succeed. */
export async function succeeded({ ended }: Started): Promise<Ended> {
  const { status, output } = await ended;
  if (status !== 0) throw new Error(`The command ended with ${status}: ${output}`);
  return ended;
}
