import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { run } from "../../lab/install.js";
import { Lab } from "../../lab/libvirt/index.js";
import type { TestKey } from "../../ssh/support/keys.js";
import type { Defer, ServerSpec, TestServer, World } from "../../ssh/support/world.js";

/** A lab of this suite's own, since its tests cut links and set passwords. */
export const SSH_LAB = join(tmpdir(), "drover-lab-ssh");
export const TRANSPORTS = ["ssh2", "openssh"] as const;

let started = 0;

/** Runs a program inside a host without SSH, and gives its output. */
export async function inside(lab: Lab, host: string, ...argv: string[]): Promise<string> {
  const [pid = ""] = readFileSync(join(lab.folder, "hosts", host, "pid"), "utf8").split(" ");
  const env = { PATH: "/usr/sbin:/usr/bin:/sbin:/bin" };
  return (
    await run("nsenter", ["--target", pid, "--mount", "--net", "--uts", "--pid", ...argv], { env })
  ).stdout.trim();
}

/** The processes that serve the clients of the sshd whose id is in a file. */
const sessionsOf = async (lab: Lab, host: string, pidFile: string): Promise<string[]> =>
  (await inside(lab, host, "sh", "-c", 'pgrep -P "$(cat "$0")" || true', pidFile)).split("\n").filter(Boolean);

/** Ends that sshd and its sessions, as a reboot would. */
export async function killSshd(lab: Lab, host: string, pidFile: string): Promise<void> {
  const script = `pid=$(cat "$0") || exit 0; kill -STOP $pid; kill -KILL $(pgrep -P $pid) $pid; rm -f "$0"
    while [ -e /proc/$pid/fd/0 ]; do sleep 0.01; done`;
  await inside(lab, host, "sh", "-c", script, pidFile);
}

function configure(spec: ServerSpec, folder: string, port: number, hostFolder: string): string {
  const write = (name: string, lines: string[]): string => {
    writeFileSync(join(folder, name), `${lines.join("\n")}\n`, { mode: 0o600 });
    return join(folder, name);
  };
  if (spec.password) {
    const hash = execFileSync("openssl", ["passwd", "-6", "-stdin"], { input: spec.password }).toString().trim();
    const shadow = join(hostFolder, "etc", "shadow");
    writeFileSync(
      shadow,
      readFileSync(shadow, "utf8").replace(/^root:[^:]*/, () => `root:${hash}`),
    );
  }
  return write("sshd_config", [
    ...(spec.extra ?? []),
    `Port ${port}`,
    ...spec.hostKeys.map((key, index) => `HostKey ${write(`host-key-${index}`, [key.privateKey.trim()])}`),
    `AuthorizedKeysFile ${write(
      "authorized",
      spec.authorized.map((key) => key.publicKey),
    )}`,
    `PidFile ${join(folder, "pid")}`,
    `PasswordAuthentication ${spec.password ? "yes" : "no"}`,
    `AuthenticationMethods ${spec.twoStep ? "publickey,password" : "any"}`,
    `AllowTcpForwarding ${spec.forbidsForwarding ? "no" : "yes"}`,
    ...["PermitRootLogin yes", "StrictModes no", "KbdInteractiveAuthentication no", "UsePAM no", "LogLevel DEBUG1"],
    "KexAlgorithms curve25519-sha256",
  ]);
}

/** Starts one more sshd, on a port of its own, on each of the lab's hosts in turn. */
async function startServer(initial: ServerSpec, folder: string, defer: Defer): Promise<TestServer> {
  const lab = new Lab(SSH_LAB);
  const host = lab.hosts[started % lab.hosts.length]!;
  const port = 2200 + started++;
  const [logFile, pidFile] = [join(folder, "log"), join(folder, "pid")];
  const log = (): string => readFileSync(logFile, "utf8");
  let spec = initial;
  mkdirSync(folder);

  const server: TestServer = {
    host: host.address,
    port,
    user: "root",
    get forwards() {
      return [...log().matchAll(/direct_tcpip: .* target (\S+) port (\d+)/g)].map(([, to, at]) => `${to}:${at}`);
    },
    logins: () => log().match(/^Accepted \w+ for/gm)?.length ?? 0,
    sessions: async () => (await sessionsOf(lab, host.name, pidFile)).length,
    stop: () => killSshd(lab, host.name, pidFile),
    async start(changes) {
      spec = { ...spec, ...changes };
      appendFileSync(logFile, "");
      // sshd writes its id once it is listening.
      const script = '/usr/sbin/sshd -f "$0" -E "$1" && timeout 30 sh -c "until [ -s $2 ]; do sleep 0.01; done"';
      await inside(lab, host.name, "sh", "-c", script, configure(spec, folder, port, host.folder), logFile, pidFile);
    },
  };
  defer(server.stop);
  await server.start();
  return server;
}

async function startAgent(keys: TestKey[], folder: string, defer: Defer): Promise<string> {
  const socket = join(folder, "agent");
  const agent = spawn("ssh-agent", ["-D", "-a", socket], { stdio: ["ignore", "pipe", "ignore"] });
  defer(() => agent.kill());
  await once(agent.stdout, "data");
  const env = { ...process.env, SSH_AUTH_SOCK: socket };
  for (const key of keys) execFileSync("ssh-add", ["-q", "-"], { input: key.privateKey, env });
  return socket;
}

/** Real OpenSSH servers and agents. */
export function labWorld(transport: World["transport"]): World {
  return { transport, here: `${new Lab(SSH_LAB).net}.1`, startServer, startAgent };
}
