import { systemClock } from "../base/clock.js";
import { DroverError, isDroverError, throwIfAborted } from "../base/errors.js";
import { canonicalJson } from "../base/json.js";
import { fields, parse } from "../base/schema.js";
import { linkSignals, untilAborted, withDeadline } from "../base/wait.js";
import { type Destination, destinationSchema } from "./destination.js";
import { describeRequest, type Request, released } from "./errors.js";
import { type Connect, type Link, reasonOf } from "./link.js";
import { type SshOptions, sshOptionsSchema } from "./options.js";
import { quoteCommand } from "./shell.js";
import type { SshStream } from "./stream.js";

export { RefusedError } from "./errors.js";
export type { Exit, SshStream } from "./stream.js";

/** Hears of the loss of the link with its error, and of each new link with none. */
export type Watcher = (lost: DroverError | undefined) => void;

/**
 * One user's share of a connection. A signal ends the wait for a stream, not the stream. When the link dies its streams
 * are destroyed with an `unreachable` error, and the next call makes a new link.
 */
export interface SshConnection {
  forwardTcp(host: string, port: number, signal?: AbortSignal): Promise<SshStream>;
  forwardUnix(path: string, signal?: AbortSignal): Promise<SshStream>;
  /** Runs `argv`, quoted for the remote shell. The stream is its input and output; see also its `exit`. */
  exec(argv: readonly string[], signal?: AbortSignal): Promise<SshStream>;
  /** Resolves once there is a link, making one if need be. */
  connect(signal?: AbortSignal): Promise<void>;
  watch(watcher: Watcher): void;
  /** Destroys this share's streams, and closes the connection if it was the last share. Safe to repeat. */
  release(): Promise<void>;
}

// Loaded on demand, so that a program that never connects never pays for ssh2.
async function transportFor({ transport }: SshOptions): Promise<Connect> {
  return transport === "openssh"
    ? (await import("./openssh/connect.js")).connectOpenSsh
    : (await import("./ssh2/connect.js")).connectSsh2;
}

const pool = new Map<string, SharedConnection>();

class SharedConnection {
  readonly shares = new Set<Share>();
  readonly #closing = linkSignals();
  #link: Promise<Link> | undefined;
  #cleaning: Promise<unknown> = Promise.resolve();

  constructor(
    readonly key: string,
    readonly destination: Destination,
    readonly options: SshOptions,
  ) {}

  link(): Promise<Link> {
    this.#link ??= this.#connect().catch((error: unknown) => {
      this.#link = undefined;
      throw error;
    });
    return this.#link;
  }

  async #connect(): Promise<Link> {
    const connect = await transportFor(this.options);
    const link = await connect(this.destination, this.options, this.#closing.signal);
    if (link.ended.aborted) {
      await link.close();
      throw reasonOf(link.ended);
    }
    link.ended.addEventListener("abort", () => {
      if (this.#closing.signal.aborted) return;
      this.#link = undefined;
      this.#cleaning = this.#cleaning.then(() => link.close());
      for (const share of this.shares) share.notify(reasonOf(link.ended));
    });
    for (const share of this.shares) share.notify(undefined);
    return link;
  }

  async leave(share: Share): Promise<void> {
    this.shares.delete(share);
    if (this.shares.size > 0) return;
    pool.delete(this.key);
    this.#closing.abort(released(this.destination.host));
    const link = await this.#link?.catch(() => undefined);
    await Promise.all([link?.close(), this.#cleaning]);
  }
}

class Share implements SshConnection {
  readonly #shared: SharedConnection;
  readonly #streams = new Set<SshStream>();
  readonly #watchers: Watcher[] = [];
  readonly #released = linkSignals();
  #releasing: Promise<void> | undefined;

  constructor(shared: SharedConnection) {
    this.#shared = shared;
    shared.shares.add(this);
  }

  forwardTcp(host: string, port: number, signal?: AbortSignal): Promise<SshStream> {
    return this.#open({ host, port }, signal);
  }

  forwardUnix(path: string, signal?: AbortSignal): Promise<SshStream> {
    return this.#open({ path }, signal);
  }

  exec(argv: readonly string[], signal?: AbortSignal): Promise<SshStream> {
    return this.#open({ command: quoteCommand(argv) }, signal);
  }

  async connect(signal?: AbortSignal): Promise<void> {
    await this.#withLink(signal, async () => {});
  }

  watch(watcher: Watcher): void {
    this.#watchers.push(watcher);
  }

  notify(lost: DroverError | undefined): void {
    for (const watcher of this.#watchers) watcher(lost);
  }

  release(): Promise<void> {
    this.#released.abort(released(this.#shared.destination.host));
    for (const stream of this.#streams) stream.destroy();
    this.#releasing ??= this.#shared.leave(this);
    return this.#releasing;
  }

  async #withLink<T>(
    caller: AbortSignal | undefined,
    use: (link: Link, signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    const { signal, release } = linkSignals(caller, this.#released.signal);
    try {
      throwIfAborted(signal);
      return await use(await untilAborted(this.#shared.link(), signal), signal);
    } finally {
      release();
    }
  }

  #open(request: Request, caller: AbortSignal | undefined): Promise<SshStream> {
    const { host } = this.#shared.destination;
    return this.#withLink(caller, async (link, signal) => {
      const what = `${host} to open ${describeRequest(request)}`;
      const opening = link.open(request);
      try {
        const deadline = { clock: systemClock, signal, timeoutMs: link.timeoutMs, what };
        const stream = await withDeadline(deadline, () => opening);
        throwIfAborted(signal);
        this.#streams.add(stream);
        return stream.once("close", () => this.#streams.delete(stream));
      } catch (error) {
        opening.then((late) => late.destroy()).catch(() => {});
        if (signal.aborted || !isDroverError(error, "timeout")) throw error;
        const message = `${error.message} Check for a firewall on the way, or raise connectTimeout.`;
        throw new DroverError("unreachable", message, { host, retryable: true });
      }
    });
  }
}

/** Takes a share of the connection for input that has been checked. Nothing is dialled until its first use. */
export function shareConnection(destination: Destination, options: SshOptions): SshConnection {
  const key = canonicalJson({ destination, options });
  const shared = pool.get(key) ?? new SharedConnection(key, destination, options);
  pool.set(key, shared);
  return new Share(shared);
}

const requestSchema = fields({ destination: destinationSchema, ssh: sshOptionsSchema });

/** Connects to an alias or `[user@]host[:port]`. Callers that give the same destination and options share one link. */
export async function acquireConnection(
  destination: string,
  options: SshOptions = {},
  signal?: AbortSignal,
): Promise<SshConnection> {
  const request = parse(requestSchema, { destination, ssh: options }, "The SSH connection");
  const connection = shareConnection(request.destination, request.ssh);
  try {
    await connection.connect(signal);
    return connection;
  } catch (error) {
    await connection.release();
    throw error;
  }
}
