import { type Duplex, Readable } from "node:stream";
import { systemClock } from "../../../base/clock.js";
import { DroverError, isDroverError, messageOf } from "../../../base/errors.js";
import { printable } from "../../../base/text.js";
import { formatDuration } from "../../../base/units.js";
import { daemonError, errorBody } from "./errors.js";
import { encodePacket, KEEPALIVE, type Packet, PacketParser, PROGRAM, STATUS, TYPE } from "./packet.js";
import { CALL, type Procedure, type VolumeRef } from "./procedures.js";
import { type Codec, MalformedError, Reader } from "./xdr.js";

type Subject = Pick<Procedure<[], unknown>, "number" | "action" | "writes">;

/** A call or a stream that is under way. `receive` answers whether it expects more packets. */
interface Exchange {
  subject: Subject;
  receive(packet: Packet): boolean;
  fail(error: DroverError): void;
}

const STREAM_CHUNK_BYTES = 262_120;
const DOWNLOAD_BUFFER_BYTES = 4 * 1024 * 1024;
// Silence is counted in ticks, so that a stall of this process is not blamed on the host.
const TICKS_OF_SILENCE = 5;

/** One conversation with a daemon. Calls are pipelined, and replies are matched by serial. */
export class RpcClient {
  readonly host: string;
  readonly #silenceMs: number;
  readonly #stream: Duplex;
  readonly #parser = new PacketParser();
  readonly #exchanges = new Map<number, Exchange>();
  #outbox: Buffer[] = [];
  #serial = 0;
  #quietTicks = 0;
  #stopWatching: (() => void) | undefined;
  #ended: DroverError | undefined;

  constructor(stream: Duplex, { name, timeoutMs }: { name: string; timeoutMs: number }) {
    this.host = name;
    this.#silenceMs = timeoutMs;
    this.#stream = stream;
    stream.on("data", (chunk: Buffer) => this.#receive(chunk));
    stream.on("error", (error) => this.close(isDroverError(error) ? error : this.#lost(messageOf(error), error)));
    for (const event of ["end", "close"]) stream.on(event, () => this.close(this.#lost("the daemon hung up")));
  }

  get isOpen(): boolean {
    return this.#ended === undefined;
  }

  call<Args extends unknown[], Result>(procedure: Procedure<Args, Result>, ...args: Args): Promise<Result> {
    return new Promise((resolve, fail) => {
      this.#begin(procedure, args, fail, ({ type, body }) => {
        if (type !== TYPE.reply) throw new MalformedError("a call was answered with something other than a reply");
        resolve(procedure.result.read(new Reader(body)));
        return false;
      });
    });
  }

  /** Writes over the start of a volume. After a failure the client must be closed. */
  async upload(volume: VolumeRef, source: AsyncIterable<Buffer> | Iterable<Buffer>): Promise<void> {
    let serial = 0;
    let wake = (): void => {};
    let isAccepted = false;
    let isOver = false;
    const finished = new Promise<void>((resolve, fail) => {
      serial = this.#begin(CALL.upload, [volume, 0, 0, 0], fail, ({ type }) => {
        isAccepted = true;
        wake();
        if (type === TYPE.stream) resolve();
        return type !== TYPE.stream;
      });
    });
    const over = (): void => {
      isOver = true;
      wake();
    };
    finished.then(over, over);
    const until = async (isReady: () => boolean): Promise<void> => {
      while (!isOver && !isReady()) await new Promise<void>((resolve) => (wake = resolve));
    };

    await until(() => isAccepted);
    for await (const chunk of source) {
      for (let at = 0; at < chunk.length && !isOver; at += STREAM_CHUNK_BYTES) {
        let isSent = false;
        const piece = chunk.subarray(at, at + STREAM_CHUNK_BYTES);
        this.#stream.write(streamPacket(CALL.upload, serial, STATUS.continue, [piece]), () => {
          // A ping would wait behind the data, so data that leaves counts as a sign of life.
          this.#quietTicks = 0;
          isSent = true;
          wake();
        });
        await until(() => isSent);
      }
      if (isOver) break;
    }
    if (!isOver) this.#send(streamPacket(CALL.upload, serial, STATUS.ok));
    return finished;
  }

  /** Reads `length` bytes of a volume's file, or all for 0. Unless it is read to its end, close the client. */
  download(volume: VolumeRef, length = 0, offset = 0): AsyncIterable<Buffer> {
    const data = new Readable({ highWaterMark: DOWNLOAD_BUFFER_BYTES, read: () => void this.#stream.resume() });
    data.on("error", () => {});
    const fail = (error: DroverError): void => void data.destroy(error);
    this.#begin(CALL.download, [volume, offset, length, 0], fail, ({ type, status, serial, body }) => {
      if (type === TYPE.reply) return true;
      if (status === STATUS.ok) data.push(null);
      else if (body.length > 0 && !data.push(body)) this.#stream.pause();
      else if (body.length === 0) this.#send(streamPacket(CALL.download, serial, STATUS.ok));
      if (status === STATUS.ok) this.#stream.resume();
      return status !== STATUS.ok;
    });
    return data;
  }

  /** Ends the conversation, and fails whatever is under way with `reason`. */
  close(reason = new DroverError("closed", `The connection to libvirt on ${this.host} was closed.`)): void {
    if (this.#ended) return;
    this.#ended = reason;
    this.#stopWatching?.();
    this.#stream.destroy();
    const { code, message, retryable, cause } = reason;
    for (const { subject, fail } of this.#exchanges.values()) {
      fail(new DroverError(code, message, { host: this.host, retryable, cause, outcomeUnknown: subject.writes }));
    }
    this.#exchanges.clear();
  }

  #begin<Args extends unknown[]>(
    subject: Procedure<Args, unknown>,
    args: Args,
    fail: Exchange["fail"],
    receive: Exchange["receive"],
  ): number {
    if (this.#ended) {
      fail(this.#ended);
      return 0;
    }
    const body: Buffer[] = [];
    for (const [index, codec] of (subject.args as Codec<unknown>[]).entries()) codec.write(body, args[index]);
    this.#serial = (this.#serial + 1) >>> 0;
    const serial = this.#serial;
    this.#exchanges.set(serial, { subject, receive, fail });
    const { program = PROGRAM.remote } = subject;
    const header = { program, procedure: subject.number, type: TYPE.call, serial, status: STATUS.ok };
    this.#send(encodePacket(header, body));
    this.#watch();
    return serial;
  }

  // Calls made together leave in one write, and so in one SSH packet.
  #send(packet: Buffer): void {
    if (this.#outbox.push(packet) > 1) return;
    process.nextTick(() => {
      if (this.isOpen) this.#stream.write(Buffer.concat(this.#outbox));
      this.#outbox = [];
    });
  }

  #receive(chunk: Buffer): void {
    this.#quietTicks = 0;
    try {
      this.#parser.push(chunk, (packet) => this.#dispatch(packet));
    } catch (cause) {
      const message = `What ${this.host} sent is not libvirt's protocol: ${printable(messageOf(cause))}. Check that the socket is libvirt's, and that logging in prints nothing.`;
      this.close(new DroverError("protocol", message, { host: this.host, cause }));
    }
  }

  #dispatch(packet: Packet): void {
    if (this.#ended) return;
    if (packet.program === PROGRAM.keepalive) {
      if (packet.procedure === KEEPALIVE.ping) this.#send(keepalive(KEEPALIVE.pong));
      return;
    }
    if (packet.program !== PROGRAM.remote && packet.program !== PROGRAM.qemu)
      throw new MalformedError("a packet belongs to an unknown program");
    if (packet.type === TYPE.message) return;
    const exchange = this.#exchanges.get(packet.serial);
    // After a stream has failed, the daemon reports each piece that was already on its way.
    if (!exchange && packet.type === TYPE.stream) return;
    if (exchange?.subject.number !== packet.procedure) throw new MalformedError("a reply matches no call");

    if (packet.status === STATUS.error) {
      const { code, message } = errorBody.read(new Reader(packet.body));
      exchange.fail(daemonError(this.host, exchange.subject.action, code, message));
    } else if (packet.status !== STATUS.ok && !(packet.status === STATUS.continue && packet.type === TYPE.stream)) {
      throw new MalformedError(`a reply has status ${packet.status}`);
    } else if (exchange.receive(packet)) return;
    this.#exchanges.delete(packet.serial);
  }

  // The daemon answers a ping even while it works on a call, which tells a slow call from a dead host.
  #watch(): void {
    this.#stopWatching ??= systemClock.setTimer(this.#silenceMs / TICKS_OF_SILENCE, () => {
      this.#stopWatching = undefined;
      const isWaiting = this.#exchanges.size > 0 && !this.#stream.isPaused();
      this.#quietTicks = isWaiting ? this.#quietTicks + 1 : 0;
      if (this.#quietTicks >= TICKS_OF_SILENCE) {
        this.close(this.#lost(`it was silent for ${formatDuration(this.#silenceMs)}`));
      } else if (this.#exchanges.size > 0) {
        this.#send(keepalive(KEEPALIVE.ping));
        this.#watch();
      }
    });
  }

  #lost(reason: string, cause?: unknown): DroverError {
    const message = `The connection to libvirt on ${this.host} was lost: ${reason}. Check the host and its daemon.`;
    return new DroverError("unreachable", message, { host: this.host, retryable: true, cause });
  }
}

const keepalive = (procedure: number): Buffer =>
  encodePacket({ program: PROGRAM.keepalive, procedure, type: TYPE.message, serial: 0, status: STATUS.ok });

const streamPacket = ({ number }: Subject, serial: number, status: number, body?: Buffer[]): Buffer =>
  encodePacket({ program: PROGRAM.remote, procedure: number, type: TYPE.stream, serial, status }, body);
