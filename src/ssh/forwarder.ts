import { once } from "node:events";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { EventEmitter } from "eventemitter3";
import { systemClock } from "../base/clock.js";
import { DroverError, isDroverError, messageOf, throwIfAborted } from "../base/errors.js";
import { retry } from "../base/retry.js";
import { parseDuration } from "../base/units.js";
import { linkSignals, withDeadline } from "../base/wait.js";
import { type SshConnection, shareConnection } from "./connection.js";
import type { Destination, Target } from "./destination.js";
import { RefusedError } from "./errors.js";
import { DEFAULT_CONNECT_TIMEOUT_MS, type SshOptions } from "./options.js";
import { drain, type Passage, relay, reset } from "./relay.js";
import { BUFFER_BYTES, type SshStream } from "./stream.js";
import type { Tunnel, TunnelEvents } from "./tunnel-types.js";

interface Route {
  via: Destination;
  to: Target;
  localPort: number;
  ssh: SshOptions;
  signal: AbortSignal | undefined;
}

const LOOPBACK = "127.0.0.1";
const CLIENT_OPTIONS = { allowHalfOpen: true, noDelay: true, highWaterMark: BUFFER_BYTES };
const LONGEST_DRAIN_MS = 2000;
const RETRYING = { clock: systemClock, attempts: Number.POSITIVE_INFINITY, longestDelayMs: 5000 };

const asDroverError = (error: unknown): DroverError =>
  isDroverError(error) ? error : new DroverError("unreachable", messageOf(error), { cause: error });

// A refused key or login is not repeated unasked: that is how addresses get banned.
const isLinkTrouble = (error: unknown): boolean =>
  isDroverError(error) && error.retryable && !(error instanceof RefusedError);

/** Listens on the local port and puts each client through. */
export class Forwarder implements Tunnel {
  readonly host = LOOPBACK;
  port = 0;
  readonly #route: Route;
  readonly #connection: SshConnection;
  readonly #events = new EventEmitter();
  readonly #passages = new Set<Passage>();
  readonly #server = createServer(CLIENT_OPTIONS, (client) => void this.#serve(client));
  readonly #closed = linkSignals();
  /** Fires later than `#closed`, once what clients have sent has left. */
  readonly #cut = linkSignals();
  #closing: Promise<void> | undefined;
  #lostAt: number | undefined;
  #isReconnecting = false;

  private constructor(route: Route) {
    this.#route = route;
    this.#connection = shareConnection(route.via, route.ssh);
  }

  static async open(route: Route): Promise<Tunnel> {
    const tunnel = new Forwarder(route);
    try {
      (await tunnel.#forward(route.signal)).destroy();
      await tunnel.#listen();
      throwIfAborted(route.signal);
    } catch (error) {
      await tunnel.close();
      throw error;
    }
    route.signal?.addEventListener("abort", tunnel.#abort);
    tunnel.#connection.watch((lost) => tunnel.#linkChanged(lost));
    return tunnel;
  }

  get signal(): AbortSignal {
    return this.#closed.signal;
  }

  // Arrow functions, because callers destructure a tunnel.
  readonly on: Tunnel["on"] = (name, listener) => {
    this.#events.on(name, listener);
    return () => void this.#events.off(name, listener);
  };

  readonly close = (): Promise<void> => {
    this.#closing ??= this.#close();
    this.#closed.abort(new DroverError("closed", "The tunnel was closed."));
    return this.#closing;
  };

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  readonly #abort = (): void => {
    this.#cut.abort();
    this.#closed.abort(this.#route.signal?.reason);
    void this.close();
  };

  async #close(): Promise<void> {
    // A client that connected in this very turn is still in the kernel's queue, where closing would reset it.
    if (!this.#cut.signal.aborted) for (let turn = 0; turn < 2; turn++) await new Promise(setImmediate);
    const freed = new Promise((resolve) => this.#server.close(resolve));
    const deadline = { clock: systemClock, signal: this.#cut.signal, timeoutMs: LONGEST_DRAIN_MS, what: "clients" };
    await withDeadline(deadline, (signal) => drain(this.#passages, signal)).catch(() => {});
    this.#route.signal?.removeEventListener("abort", this.#abort);
    this.#cut.abort();
    // Not a reset: an idle client with no error listener would take its process down just as the scope ends.
    for (const { client } of this.#passages) client.destroy();
    await Promise.all([freed, this.#connection.release()]);
  }

  async #listen(): Promise<void> {
    const port = this.#route.localPort;
    try {
      await once(this.#server.listen({ host: LOOPBACK, port, exclusive: true }), "listening");
    } catch (error) {
      const code = (error as NodeJS.ErrnoException).code === "EACCES" ? "permission-denied" : "busy";
      const message = `Cannot listen on ${LOOPBACK}:${port}: ${messageOf(error)}. Choose another localPort, or leave it out.`;
      throw new DroverError(code, message, { cause: error });
    }
    this.port = (this.#server.address() as AddressInfo).port;
    this.#server.on("error", (error) => this.#emit("forward-failed", { error: asDroverError(error) }));
  }

  #forward(signal: AbortSignal | undefined): Promise<SshStream> {
    const { to } = this.#route;
    return "path" in to
      ? this.#connection.forwardUnix(to.path, signal)
      : this.#connection.forwardTcp(to.host, to.port, signal);
  }

  /** A client that arrives while the link is down waits for it, up to the connect timeout. */
  #forwardPatiently(signal: AbortSignal): Promise<SshStream> {
    const { connectTimeout } = this.#route.ssh;
    const giveUpAt = performance.now() + (connectTimeout ? parseDuration(connectTimeout) : DEFAULT_CONNECT_TIMEOUT_MS);
    const shouldRetry = (error: unknown): boolean => isLinkTrouble(error) && performance.now() < giveUpAt;
    return retry({ ...RETRYING, longestDelayMs: 1000, signal, shouldRetry }, () => this.#forward(signal));
  }

  async #serve(client: Socket): Promise<void> {
    const passage: Passage = { client };
    const waiting = linkSignals(this.#cut.signal);
    const clientClosed = new Promise((resolve) => client.once("close", resolve));
    client.on("error", () => waiting.abort());
    this.#passages.add(passage);
    try {
      const stream = await this.#forwardPatiently(waiting.signal).finally(waiting.release);
      passage.stream = stream;
      if (client.destroyed) stream.destroy();
      else if (stream.destroyed) reset(client);
      else relay(client, stream);
      await Promise.all([clientClosed, stream.closed || new Promise((resolve) => stream.once("close", resolve))]);
    } catch (error) {
      if (!waiting.signal.aborted) this.#emit("forward-failed", { error: asDroverError(error) });
      reset(client);
    } finally {
      this.#passages.delete(passage);
    }
  }

  #linkChanged(lost: DroverError | undefined): void {
    if (lost) {
      this.#lostAt = performance.now();
      this.#emit("disconnected", { error: lost });
      if (!this.#isReconnecting) void this.#reconnect();
    } else if (this.#lostAt !== undefined) {
      this.#emit("reconnected", { downtimeMs: Math.round(performance.now() - this.#lostAt) });
      this.#lostAt = undefined;
    }
  }

  async #reconnect(): Promise<void> {
    const { signal } = this;
    const shouldRetry = (error: unknown): boolean => {
      this.#emit("reconnect-failed", { error: asDroverError(error), retrying: isLinkTrouble(error) });
      return isLinkTrouble(error);
    };
    this.#isReconnecting = true;
    try {
      while (this.#lostAt !== undefined) {
        // The pause keeps a server that hangs up after each login from being dialled in a tight loop.
        await systemClock.sleep(100, signal);
        await retry({ ...RETRYING, signal, shouldRetry }, () => this.#connection.connect(signal));
      }
    } catch {
      // Reported above, or the tunnel has closed.
    } finally {
      this.#isReconnecting = false;
    }
  }

  /** Outside the caller's stack, so that a listener that throws cannot leave a shared connection half updated. */
  #emit<Name extends keyof TunnelEvents>(name: Name, event: TunnelEvents[Name]): void {
    queueMicrotask(() => this.#events.emit(name, event));
  }
}
