import { connect } from "node:net";
import { Duplex } from "node:stream";
import { DroverError, isDroverError, messageOf, throwIfAborted } from "../../../base/errors.js";
import { printable } from "../../../base/text.js";
import { untilAborted } from "../../../base/wait.js";
import { acquireConnection, RefusedError, type SshConnection, type SshStream } from "../../../ssh/connection.js";
import type { HostSettings } from "../options.js";
import { RpcClient } from "../rpc/client.js";
import { AUTH } from "../rpc/constants.js";
import { CALL } from "../rpc/procedures.js";

const SYSTEM_URI = "qemu:///system";
const SOCKET = "/run/libvirt/libvirt-sock";
const MODULAR_SOCKET = "/run/libvirt/virtqemud-sock";

/** One way to the daemon: its socket, here or forwarded, or a command that relays to it. */
type Route = { socket: string } | { command: string[] };

function routesOf({ destination, socket }: HostSettings): Route[] {
  if (destination === undefined) return (socket ? [socket] : [SOCKET, MODULAR_SOCKET]).map((socket) => ({ socket }));
  const helper = socket ? [] : [{ command: ["virt-ssh-helper", SYSTEM_URI] }];
  return [{ socket: socket ?? SOCKET }, ...helper, { command: ["nc", "-U", socket ?? SOCKET] }];
}

/** A route that does not work, where another may. */
class DeadEnd extends Error {}

/** Opens conversations with one host's daemon, all over one SSH connection. */
export class Dialer {
  #routes: Route[];
  #ssh: SshConnection | undefined;

  constructor(readonly settings: HostSettings) {
    this.#routes = routesOf(settings);
  }

  async dial(signal: AbortSignal): Promise<RpcClient> {
    const reasons: string[] = [];
    for (const route of this.#routes) {
      try {
        const client = await this.#follow(route, signal);
        this.#routes = [route, ...this.#routes.filter((other) => other !== route)];
        return client;
      } catch (error) {
        if (!(error instanceof DeadEnd)) throw error;
        reasons.push(`${"socket" in route ? route.socket : route.command[0]}: ${error.message}`);
      }
    }
    const { name: host } = this.settings;
    const tried = printable(reasons.join("; "));
    if (/permission denied|EACCES/i.test(tried)) {
      const message = `This user may not use libvirt on ${host} (${tried}). Add it to the libvirt group there.`;
      throw new DroverError("permission-denied", message, { host });
    }
    const message = `Cannot reach libvirt on ${host} (${tried}). Check that its daemon is running.`;
    throw new DroverError("unreachable", message, { host, retryable: true });
  }

  async close(): Promise<void> {
    const ssh = this.#ssh;
    this.#ssh = undefined;
    await ssh?.release();
  }

  async #follow(route: Route, signal: AbortSignal): Promise<RpcClient> {
    const stream = await this.#open(route, signal);
    const client = new RpcClient("command" in route ? endingAtExit(stream as SshStream) : stream, this.settings);
    try {
      await untilAborted(logIn(client), signal);
      return client;
    } catch (error) {
      client.close();
      const exit = "command" in route && isDroverError(error, "unreachable") ? await (stream as SshStream).exit : null;
      if (typeof exit?.code !== "number") throw error;
      throw new DeadEnd(exit.stderr.trim() || `it exited with status ${exit.code}`);
    }
  }

  async #open(route: Route, signal: AbortSignal): Promise<Duplex> {
    const { destination, ssh: options } = this.settings;
    if (destination === undefined) return openLocal("socket" in route ? route.socket : SOCKET);
    if (!this.#ssh) {
      const acquired = await acquireConnection(destination, options, signal);
      if (this.#ssh || signal.aborted) await acquired.release();
      else this.#ssh = acquired;
    }
    throwIfAborted(signal);
    const ssh = this.#ssh as SshConnection;
    try {
      return await ("socket" in route ? ssh.forwardUnix(route.socket, signal) : ssh.exec(route.command, signal));
    } catch (error) {
      throw error instanceof RefusedError ? new DeadEnd("sshd would not open it") : error;
    }
  }
}

/** A command's output may end before its status and its complaint arrive. This stream ends after them. */
function endingAtExit(command: SshStream): Duplex {
  const stream = new Duplex({
    read: () => void command.resume(),
    write: (chunk: Buffer, _encoding, done) => void command.write(chunk, done),
    destroy(error, done) {
      command.destroy();
      done(error);
    },
  });
  command.on("data", (chunk: Buffer) => stream.push(chunk) || command.pause());
  command.on("end", () => void command.end());
  command.on("error", (error) => stream.destroy(error));
  command.on("close", () => stream.push(null));
  return stream;
}

function openLocal(path: string): Promise<Duplex> {
  return new Promise((resolve, reject) => {
    const socket = connect(path, () => resolve(socket));
    socket.once("error", (error: NodeJS.ErrnoException) => reject(new DeadEnd(error.code ?? messageOf(error))));
  });
}

async function logIn(client: RpcClient): Promise<void> {
  const methods = await client.call(CALL.authList);
  if (methods.includes(AUTH.polkit)) await client.call(CALL.authPolkit);
  else if (methods.length > 0 && !methods.includes(AUTH.none)) {
    const message = `libvirt on ${client.host} asks for SASL, which Drover does not speak. Set auth_unix_rw to "polkit" or "none".`;
    throw new DroverError("auth-failed", message, { host: client.host });
  }
  await client.call(CALL.open, SYSTEM_URI, 0);
}
