import { atMost, FAREWELL_MS } from "../link.js";
import { startProgram } from "../shell.js";
import { Log } from "./log.js";

/** A running `ssh`. */
export interface Master {
  log: Log;
  /** True once `ssh` has closed its output, which it does when it has logged in and when it exits. */
  isSettled(): boolean;
  /** Ends it, and resolves when its log is complete. */
  stop(): Promise<void>;
}

// The shell waits on a pipe from this process, so ssh and its proxies end even if this process is killed outright.
// The script is fixed: every variable part is an argument.
const GUARD = `folder=$1; shift
ssh "$@" </dev/null &
exec >&- 2>&-
trap '' TERM
read -r _
kill 0
rm -rf -- "$folder"
wait`;

export function startMaster(folder: string, args: string[], env: NodeJS.ProcessEnv): Master {
  const { child, stop } = startProgram("/bin/sh", ["-c", GUARD, "drover-ssh", folder, ...args], "pipe", env);
  const log = new Log();
  let settled = false;
  const settle = (): void => {
    settled = true;
  };
  const closed = new Promise((resolve) => child.once("close", resolve));
  child.on("error", settle);
  child.stdin?.on("error", () => {});
  child.stdout?.on("close", settle).resume();
  child.stderr?.setEncoding("utf8").on("data", (text: string) => log.add(text));

  let stopping: Promise<void> | undefined;
  const end = async (): Promise<void> => {
    child.stdin?.end();
    await atMost(FAREWELL_MS, closed);
    await stop();
  };
  return { log, isSettled: () => settled, stop: () => (stopping ??= end()) };
}
