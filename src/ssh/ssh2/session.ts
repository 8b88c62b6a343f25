import type { Duplex } from "node:stream";
import ssh2, { type Client, type ClientChannel } from "ssh2";
import type { DroverError } from "../../base/errors.js";
import { formatDuration } from "../../base/units.js";
import { linkSignals, untilAborted } from "../../base/wait.js";
import { Acknowledger } from "../acknowledger.js";
import { batchWrites } from "../batch.js";
import type { Hop } from "../config/route.js";
import { linkLost, RefusedError, type Request, released } from "../errors.js";
import { atMost, FAREWELL_MS, type Link, reasonOf } from "../link.js";
import { type Channel, SshStream } from "../stream.js";
import { rekeying } from "./rekeying.js";

/** The connection to one hop. It owns its socket, and the session that the socket runs through. */
export class Session implements Link {
  readonly client: Client = new ssh2.Client();
  readonly #ended = linkSignals();
  readonly #streams = new Set<SshStream>();
  readonly #forwards = new Set<Promise<void>>();
  readonly #socketClosed: Promise<void>;
  #watchdog: NodeJS.Timeout | undefined;
  #isOpenSsh = false;
  #countForRekeying: ((bytes: number) => void) | undefined;
  // ssh2 cannot send SSH_MSG_IGNORE. Cancelling a forward that was never made does as little, and draws no reply.
  readonly #acknowledger = new Acknowledger(() => this.#isUp && this.client.unforwardIn("localhost", 0));

  constructor(
    readonly hop: Hop,
    readonly socket: Duplex,
    readonly previous: Session | undefined,
  ) {
    this.#socketClosed = new Promise((resolve) => socket.once("close", resolve));
    socket.on("error", () => {});
    socket.once("data", (greeting: Buffer) => {
      this.#isOpenSsh = greeting.includes("-OpenSSH_");
    });
  }

  get timeoutMs(): number {
    return this.hop.timeoutMs;
  }

  get ended(): AbortSignal {
    return this.#ended.signal;
  }

  /** After the socket has ended, ssh2 throws at any attempt to send. */
  get #isUp(): boolean {
    return this.socket.writable && this.socket.readable;
  }

  /** Starts to watch for the loss of the link, once logged in. */
  watch(): void {
    const { client, hop, socket, previous } = this;
    const lose = (reason: string, cause?: unknown): void => {
      this.#end(previous?.ended.aborted ? reasonOf(previous.ended) : linkLost(hop, reason, cause));
      socket.destroy();
    };
    // Ahead of ssh2's own listener, which would end each channel as if its data were complete.
    socket.prependListener("close", () => lose("it was closed"));
    client.on("error", (error) => lose(error.message, error));
    client.on("end", () => lose("the server closed it"));
    if (!this.#isUp) lose("it was closed");
    if (this.ended.aborted) return;

    this.#countForRekeying = rekeying(client, hop.settings, this.ended);

    // Counting ticks, not time, so that a stall of this process is not taken for a dead link.
    let silentTicks = 0;
    this.#watchdog = setInterval(() => {
      if (++silentTicks <= hop.keepaliveCount) return;
      lose(`keepalives went unanswered for ${formatDuration(silentTicks * hop.keepaliveIntervalMs)}`);
    }, hop.keepaliveIntervalMs);
    socket.prependListener("data", (chunk: Buffer) => {
      if (this.#isOpenSsh) this.#acknowledger.heard(chunk.length);
      this.#countForRekeying?.(chunk.length);
      silentTicks = 0;
      if (!this.ended.aborted) this.#watchdog?.refresh();
    });
  }

  open(request: Request): Promise<SshStream> {
    const opening = new Promise<SshStream>((resolve, reject) => {
      const done = (error: (Error & { reason?: number }) | undefined, channel: ClientChannel): void => {
        if (this.ended.aborted) return;
        if (!error) resolve(this.#adopt(channel, "command" in request));
        else reject(new RefusedError(this.hop, request, error.reason, error.message.replace(/^\(SSH\).*?:/, "")));
      };
      if (this.ended.aborted) return;
      if (!this.#isUp) reject(linkLost(this.hop, "the server closed it"));
      else if ("command" in request) this.client.exec(request.command, done);
      else if ("path" in request) this.client.openssh_forwardOutStreamLocal(request.path, done);
      else this.client.forwardOut("127.0.0.1", 0, request.host, request.port, done);
    });
    return untilAborted(opening, this.ended);
  }

  async close(): Promise<void> {
    const wasUp = this.#watchdog !== undefined && !this.ended.aborted;
    this.#end(released(this.hop.name));
    if (wasUp) {
      // sshd drops what it has not yet passed on when the client disconnects, so let it close the channels first.
      await atMost(FAREWELL_MS, Promise.all(this.#forwards));
      this.client.end();
      await atMost(FAREWELL_MS, new Promise((resolve) => this.socket.end(resolve)));
    }
    this.socket.destroy();
    await Promise.all([this.#socketClosed, this.previous?.close()]);
  }

  #end(reason: DroverError): void {
    if (this.ended.aborted) return;
    clearInterval(this.#watchdog);
    for (const stream of this.#streams) stream.destroy(reason);
    this.#ended.abort(reason);
  }

  #adopt(channel: ClientChannel, isCommand: boolean): SshStream {
    const driven: Channel = {
      write: (chunk, done) => {
        batchWrites(this.socket);
        this.#acknowledger.spoke();
        this.#countForRekeying?.(chunk.length);
        if (this.#isUp && channel.writable) channel.write(chunk, done);
        else done();
      },
      end: () => this.#isUp && channel.end(),
      resume: () => this.#isUp && channel.resume(),
      close: () => {
        this.#streams.delete(stream);
        if (this.#isUp) channel.resume().close();
      },
    };
    const stream = new SshStream(driven, isCommand);
    this.#streams.add(stream);
    channel.on("data", (chunk: Buffer) => stream.receive(chunk) || channel.pause());
    channel.on("end", () => stream.receive(null));
    channel.on("error", (error: Error) => stream.destroy(error));
    channel.on("exit", (code: number | null, signal?: string) => stream.receiveStatus(code, signal ?? null));
    channel.stderr.on("data", (chunk: Buffer) => stream.receiveStderr(chunk));
    const closed = new Promise<void>((resolve) => channel.once("close", resolve)).then(() => {
      this.#streams.delete(stream);
      this.#forwards.delete(closed);
      stream.receiveClose();
    });
    // A command's channel stays open for as long as the command chooses to run.
    if (!isCommand) this.#forwards.add(closed);
    return stream;
  }
}
