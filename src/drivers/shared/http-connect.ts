import { connect as connectTcp, isIP } from "node:net";
import type { Duplex } from "node:stream";
import { connect as connectTls, createSecureContext, type SecureContext, type TLSSocket } from "node:tls";
import { systemClock } from "../../base/clock.js";
import { DroverError, isDroverError, messageOf, throwIfAborted } from "../../base/errors.js";
import { printable } from "../../base/text.js";
import { linkSignals, withDeadline } from "../../base/wait.js";
import type { Dialer } from "../../ssh/dialer.js";
import type { SshOptions } from "../../ssh/options.js";
import { dialThrough, proxyFor } from "./http-proxy.js";

/** How servers are reached, and which of them to trust. */
export interface Route {
  /** PEM text of the authorities to trust in place of the system's. */
  ca?: string | undefined;
  /** SHA-256 fingerprints of acceptable certificates. They stand in for the authority and name checks. */
  fingerprints?: readonly string[] | undefined;
  /** Accepts any certificate. Only for a configuration format that has such a switch of its own. */
  insecure?: boolean | undefined;
  /** A client certificate and its key, as PEM text. */
  cert?: string | undefined;
  key?: string | undefined;
  /** An SSH destination from which to dial. */
  via?: string | undefined;
  ssh?: SshOptions | undefined;
  connectTimeoutMs?: number | undefined;
}

export interface Connector {
  /** A stream on which nothing has been sent, to a server that passed the checks. */
  open(origin: URL): Promise<Duplex>;
  close(): Promise<void>;
}

/** A SHA-256 fingerprint as `AB:CD:…`, from any usual spelling, or `undefined` if it is none. */
export function readFingerprint(text: string): string | undefined {
  const digits = text.replace(/^sha-?256[:=]/i, "").replaceAll(":", "");
  return /^[0-9a-f]{64}$/i.test(digits) ? digits.toUpperCase().replace(/..(?!$)/g, "$&:") : undefined;
}

function whenReady(socket: Duplex, event: string, signal: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    const giveUp = (): void => void socket.destroy();
    signal.addEventListener("abort", giveUp, { once: true });
    socket.on("error", reject).once("close", () => reject(new Error("the connection was closed")));
    socket.once(event, () => {
      signal.removeEventListener("abort", giveUp);
      resolve();
    });
  });
}

function distrust(socket: TLSSocket, route: Route): string | undefined {
  const shown = socket.getPeerCertificate().fingerprint256;
  if (route.fingerprints) {
    if (route.fingerprints.some((pin) => readFingerprint(pin) === shown)) return undefined;
    return `its fingerprint ${shown} is not pinned. If the certificate was renewed, check it and update the pin`;
  }
  if (socket.authorized || route.insecure) return undefined;
  return `${socket.authorizationError}. Give the CA that signed it, and use a name that it lists. Its fingerprint is ${shown}`;
}

function connectError(origin: URL, error: unknown): DroverError {
  if (isDroverError(error) && error.code !== "timeout") return error;
  const code = error instanceof Error && "code" in error ? String(error.code) : "";
  const reason = printable(messageOf(error).trim() || code).replace(/\.$/, "");
  if (/^ERR_(O?SSL|TLS)_/.test(code)) {
    const message = `TLS with ${origin.host} failed (${reason}). Check the scheme, the port and the certificates.`;
    return new DroverError("tls", message, { cause: error });
  }
  const message = `Cannot connect to ${origin.host} (${reason}). Check that it is up and reachable.`;
  return new DroverError("unreachable", message, { cause: error, retryable: true });
}

export function createConnector(route: Route): Connector {
  const { connectTimeoutMs = 10_000 } = route;
  const life = linkSignals();
  let dialer: Promise<Dialer> | undefined;
  let secureContext: SecureContext | undefined;

  async function dial(host: string, port: number, signal: AbortSignal): Promise<Duplex> {
    const { via, ssh } = route;
    if (via !== undefined) {
      dialer ??= import("../../ssh/dialer.js").then(({ createDialer }) => createDialer({ via, ssh }));
      return (await dialer).dial(host, port, signal);
    }
    const socket = connectTcp({ host, port, noDelay: true, keepAlive: true, keepAliveInitialDelay: 30_000 });
    await whenReady(socket, "connect", signal);
    return socket;
  }

  /** Hypervisors are often on a network that the proxy cannot reach and `no_proxy` does not list, so that is tried too. */
  async function dialByProxy(
    proxy: URL,
    origin: URL,
    direct: () => Promise<Duplex>,
    signal: AbortSignal,
  ): Promise<Duplex> {
    const deadline = { clock: systemClock, signal, timeoutMs: connectTimeoutMs, what: "a tunnel" };
    try {
      return await withDeadline(deadline, (limit) => dialThrough(proxy, origin, limit));
    } catch (refusal) {
      throwIfAborted(signal);
      return direct().catch((error: unknown) => {
        throw new Error(`through the proxy ${proxy.host}: ${messageOf(refusal)}; directly: ${messageOf(error)}`);
      });
    }
  }

  async function establish(origin: URL, proxy: URL | undefined, signal: AbortSignal): Promise<Duplex> {
    const host = origin.hostname.replace(/^\[(.*)\]$/, "$1");
    if (origin.protocol === "http:") return dial(host, Number(origin.port || 80), signal);
    secureContext ??= createSecureContext({ ca: route.ca, cert: route.cert, key: route.key });
    const direct = (): Promise<Duplex> => dial(host, Number(origin.port || 443), signal);
    const plain = await (proxy ? dialByProxy(proxy, origin, direct, signal) : direct());
    // Node still checks the chain and the name. Its verdict is read below, where a refusal can show the fingerprint.
    const socket = connectTls({
      socket: plain,
      host,
      ...(isIP(host) === 0 && { servername: host }),
      secureContext,
      rejectUnauthorized: false,
      ALPNProtocols: ["http/1.1"],
    });
    socket.once("close", () => plain.destroy());
    await whenReady(socket, "secureConnect", signal);
    const fault = distrust(socket, route);
    if (fault === undefined) return socket;
    socket.destroy();
    throw new DroverError("tls", `The certificate of ${origin.host} was refused, and nothing was sent: ${fault}.`);
  }

  return {
    async open(origin) {
      const proxy = route.via === undefined ? proxyFor(origin) : undefined;
      // The SSH layer has its own limit for each hop, and names the hop that failed.
      const timeoutMs = connectTimeoutMs * (proxy ? 2 : 1) + (route.via === undefined ? 0 : 60_000);
      const deadline = { clock: systemClock, signal: life.signal, timeoutMs, what: "a connection" };
      try {
        return await withDeadline(deadline, (signal) => establish(origin, proxy, signal));
      } catch (error) {
        throw connectError(origin, error);
      }
    },
    async close() {
      life.abort(new DroverError("closed", "The driver was closed while it was connecting."));
      await dialer?.then(
        (opened) => opened.close(),
        () => undefined,
      );
    },
  };
}
