import type { IncomingMessage } from "node:http";
import type { Duplex } from "node:stream";
import type { Clock } from "../base/clock.js";
import { DroverError, isDroverError, messageOf, throwIfAborted } from "../base/errors.js";
import { printable } from "../base/text.js";
import { parseDuration } from "../base/units.js";
import { withDeadline } from "../base/wait.js";
import type { HttpProbe, Probe } from "./policy.js";

/** Opens a connection for a probe, such as through a tunnel. It resolves once the far end has accepted. */
export type Dial = (host: string, port: number, signal: AbortSignal) => Duplex | Promise<Duplex>;

export interface ProbeContext {
  clock: Clock;
  signal?: AbortSignal | undefined;
  dial?: Dial | undefined;
}

const BODY_LIMIT = 2 ** 20;

const dialDirectly: Dial = async (host, port, signal) => {
  const { connect } = await import("node:net");
  return new Promise((resolve, reject) => {
    const socket = connect({ host, port, signal }, () => resolve(socket)).on("error", reject);
  });
};

async function secure(socket: Duplex, { https, host }: HttpProbe, address: string): Promise<Duplex> {
  const [{ connect }, { isIP }] = await Promise.all([import("node:tls"), import("node:net")]);
  const { ca, insecure = false } = typeof https === "object" ? https : {};
  const name = host?.replace(/^\[(.*)\](:\d+)?$|^([^:]*):\d+$/, "$1$3") ?? address;
  return connect({ socket, host: name, servername: isIP(name) ? undefined : name, ca, rejectUnauthorized: !insecure });
}

async function contains(response: IncomingMessage, text: string): Promise<boolean> {
  let body = "";
  for await (const chunk of response.setEncoding("utf8")) {
    const from = Math.max(0, body.length - text.length);
    body += chunk;
    if (body.includes(text, from)) return true;
    if (body.length >= BODY_LIMIT) break;
  }
  return false;
}

async function get(socket: Duplex, http: HttpProbe, authority: string): Promise<void> {
  const { request } = await import("node:http");
  const headers = { host: http.host ?? authority, connection: "close", ...http.headers };
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    request({ createConnection: () => socket, path: http.path ?? "/", headers }, resolve)
      .on("error", reject)
      .end();
  });
  const status = response.statusCode ?? 0;
  const passes = http.status === undefined ? status >= 200 && status < 300 : [http.status].flat().includes(status);
  if (!passes) throw new Error(`the status was ${status}`);
  if (http.body !== undefined && !(await contains(response, http.body))) {
    throw new Error("the body lacked the expected text");
  }
}

/** The port that a probe connects to. */
export const probePort = ({ http, tcp }: Probe): number => tcp?.port ?? http?.port ?? (http?.https ? 443 : 80);

/**
 * Probes `address` once, on a connection of its own so that an earlier boot cannot answer. It resolves to `true`, or
 * rejects with what was seen, which never quotes the path, headers or body: they may hold a secret.
 */
export async function runProbe(probe: Probe, address: string | null | undefined, context: ProbeContext): Promise<true> {
  if (!address) throw new DroverError("unhealthy", "It has no address to probe.");
  const { clock, dial = dialDirectly } = context;
  const { http } = probe;
  const port = probePort(probe);
  const authority = `${address.includes(":") ? `[${address}]` : address}:${port}`;
  const timeoutMs = parseDuration(probe.timeout ?? "5s");
  const opened: Duplex[] = [];
  let isOver = false;
  const keep = (socket: Duplex): Duplex => {
    opened.push(socket.on("error", () => {}));
    if (isOver) socket.destroy();
    return socket;
  };
  try {
    await withDeadline({ clock, signal: context.signal, timeoutMs, what: "an answer" }, async (signal) => {
      const socket = keep(await dial(address, port, signal));
      throwIfAborted(signal);
      if (http) await get(http.https ? keep(await secure(socket, http, address)) : socket, http, authority);
    });
    return true;
  } catch (cause) {
    throwIfAborted(context.signal);
    const seen = isDroverError(cause) ? cause.message : `${printable(messageOf(cause))}.`;
    throw new DroverError("unhealthy", `The ${http ? "HTTP" : "TCP"} probe of ${authority} failed: ${seen}`, { cause });
  } finally {
    isOver = true;
    for (const socket of opened.reverse()) socket.destroy();
  }
}
