import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { connect, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { systemClock } from "../../base/clock.js";
import { DroverError } from "../../base/errors.js";
import { formatDuration, parseDuration } from "../../base/units.js";
import { untilAborted, withDeadline } from "../../base/wait.js";
import { type Destination, formatTarget } from "../destination.js";
import { clause, labelOf } from "../errors.js";
import { expandHome, readyForAppending } from "../files.js";
import type { Connect, Link } from "../link.js";
import { DEFAULT_CONNECT_TIMEOUT_MS, DEFAULT_KEEPALIVE_INTERVAL_MS, type SshOptions } from "../options.js";
import { startProgram } from "../shell.js";
import { CONFIG_COPY, type Invocation, prepareInvocation } from "./invocation.js";
import { OpenSshLink } from "./link.js";
import { type Master, startMaster } from "./master.js";

const POLL_MS = 10;
// A socket's path holds about 100 bytes, to which ssh adds a suffix; and ssh passes the -F path to a shell unquoted.
const FIT_FOR_SOCKETS = /^[\w./-]{1,56}$/;

interface Attempt {
  destination: Destination;
  options: SshOptions;
  folder: string;
  signal: AbortSignal;
}

/** What `ssh -G` makes of the configuration. */
async function askSettings({ args, env }: Invocation, attempt: Attempt): Promise<Map<string, string>> {
  const { destination, options, folder, signal } = attempt;
  const { child, stop } = startProgram("ssh", ["-G", "-N", ...args], ["ignore", "pipe", "pipe"], env);
  const [output, complaints]: [string[], string[]] = [[], []];
  child.stdout?.setEncoding("utf8").on("data", (text: string) => output.push(text));
  child.stderr?.setEncoding("utf8").on("data", (text: string) => complaints.push(text));
  const closed = once(child, "close").catch((cause: unknown) => {
    const message = 'Cannot run ssh. Install the OpenSSH client, or remove the SSH option transport: "openssh".';
    throw new DroverError("missing-dependency", message, { cause });
  });
  const deadline = {
    clock: systemClock,
    signal,
    timeoutMs: DEFAULT_CONNECT_TIMEOUT_MS,
    what: "ssh to read its configuration",
  };
  const [code] = await withDeadline(deadline, () => closed).finally(stop);
  if (code !== 0) {
    const said = complaints.join("").replaceAll(join(folder, CONFIG_COPY), String(options.configFile));
    const message = `ssh refused its configuration: ${clause(said.replace(/^debug\d:.*$/gm, ""))}. Correct it and try again.`;
    throw new DroverError("invalid-input", message, { host: destination.host });
  }
  return new Map([...output.join("").matchAll(/^(\S+) (.*)$/gm)].map(([, key = "", value = ""]) => [key, value]));
}

/** `ssh` makes no folder for a new key, and before 9.3 it joins the key to an unfinished last line, which spoils both. */
async function prepareKnownHosts(settings: Map<string, string>, { knownHostsFile }: SshOptions): Promise<void> {
  if (!["accept-new", "false"].includes(settings.get("stricthostkeychecking") ?? "")) return;
  const file = knownHostsFile ?? settings.get("userknownhostsfile")?.split(" ")[0] ?? "none";
  // If this fails so will ssh, whose complaint names the key.
  if (file !== "none") await readyForAppending(expandHome(file)).catch(() => {});
}

function tryConnect(path: string): Promise<Socket | undefined> {
  return new Promise((resolve) => {
    const socket = connect(path, () => resolve(socket)).once("error", () => resolve(undefined));
  });
}

/** The control socket appears once `ssh` has logged in. Each hop has the whole timeout to itself. */
async function awaitLogin(master: Master, path: string, timeoutMs: number, attempt: Attempt): Promise<Socket> {
  let [logins, since] = [0, performance.now()];
  for (;;) {
    const wasSettled = master.isSettled();
    const socket = await tryConnect(path);
    if (socket) return socket;
    if (master.log.logins > logins) [logins, since] = [master.log.logins, performance.now()];
    if (wasSettled || performance.now() - since > timeoutMs) {
      await master.stop();
      throw master.log.failure(
        attempt.destination,
        wasSettled ? undefined : `no answer within ${formatDuration(timeoutMs)}`,
      );
    }
    await systemClock.sleep(POLL_MS, attempt.signal);
  }
}

async function connectIn(attempt: Attempt): Promise<Link> {
  const { destination, options, folder, signal } = attempt;
  const invocation = await prepareInvocation(destination, options, folder);
  const settings = await askSettings(invocation, attempt);
  const timeoutMs = options.connectTimeout
    ? parseDuration(options.connectTimeout)
    : Number(settings.get("connecttimeout")) * 1000 || DEFAULT_CONNECT_TIMEOUT_MS;
  const address = formatTarget({ host: settings.get("hostname") ?? "", port: Number(settings.get("port")) });
  const hop = {
    name: destination.host,
    label: labelOf(destination.host, `${settings.get("user")}@${address}`, undefined),
  };

  await prepareKnownHosts(settings, options);
  const path = join(folder, "control");
  const args = ["-N", "-S", path, "-o", "ControlMaster yes"];
  if (settings.get("forkafterauthentication") === "yes") args.push("-o", "ForkAfterAuthentication no");
  if (settings.get("serveraliveinterval") === "0")
    args.push("-o", `ServerAliveInterval ${DEFAULT_KEEPALIVE_INTERVAL_MS / 1000}`);
  const master = startMaster(folder, [...args, ...invocation.args], invocation.env);
  let link: OpenSshLink | undefined;
  try {
    link = new OpenSshLink(hop, timeoutMs, master, await awaitLogin(master, path, timeoutMs, attempt));
    const { ready } = link;
    await withDeadline({ clock: systemClock, timeoutMs, what: "ssh to share its connection" }, () =>
      untilAborted(ready, signal),
    );
    const refusal = master.log.wavedThrough(destination);
    if (refusal) throw refusal;
    return link;
  } catch (error) {
    await (link ? link.close() : master.stop());
    throw error;
  }
}

export const connectOpenSsh: Connect = async (destination, options, signal) => {
  if (process.platform === "win32") {
    const message =
      'OpenSSH for Windows cannot share a connection. Remove the SSH option transport: "openssh", or use WSL.';
    throw new DroverError("unsupported", message);
  }
  const folder = await mkdtemp(join(FIT_FOR_SOCKETS.test(tmpdir()) ? tmpdir() : "/tmp", "drover-ssh-"));
  try {
    return await connectIn({ destination, options, folder, signal });
  } finally {
    // ssh has read what it needs, and with the socket's name gone nobody else can borrow the connection.
    await rm(folder, { recursive: true, force: true });
  }
};
