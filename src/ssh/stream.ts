import { Duplex } from "node:stream";

/** How a remote command ended. `code` is null if a signal ended it, or if the stream closed first. */
export interface Exit {
  code: number | null;
  signal: string | null;
  /** The end of what it wrote to standard error. */
  stderr: string;
}

/** One SSH channel, as a transport drives it. */
export interface Channel {
  write(chunk: Buffer, done: () => void): void;
  /** Says that nothing more will be written. */
  end(): void;
  /** Lets data flow again after `receive` has answered false. */
  resume(): void;
  close(): void;
}

/** Enough that a steady transfer moves in large batches. Only a stalled one holds this much. */
export const BUFFER_BYTES = 1024 * 1024;
export const STDERR_BYTES = 16 * 1024;

/** An SSH channel with the manners of a `net.Socket`, so that TLS and HTTP clients can run on it. */
export class SshStream extends Duplex {
  readonly connecting = false;
  /** Settles when the stream closes, and never rejects. Only a command has a status. */
  readonly exit: Promise<Exit>;
  timeout: number | undefined;
  readonly #channel: Channel;
  #status: Pick<Exit, "code" | "signal"> = { code: null, signal: null };
  #stderr = Buffer.alloc(0);
  #settleExit: (exit: Exit) => void = () => {};
  #idleTimer: NodeJS.Timeout | undefined;
  #pendingWrite: (() => void) | undefined;
  #farEndClosed = false;

  constructor(channel: Channel, isCommand: boolean) {
    // A command's status may follow the end of its input and output, so its stream stays until the far end closes.
    super({ allowHalfOpen: true, autoDestroy: !isCommand, highWaterMark: BUFFER_BYTES });
    this.#channel = channel;
    this.exit = new Promise((resolve) => {
      this.#settleExit = resolve;
    });
    // A link can die before the stream's user has attached a listener, and that must not end the process.
    this.on("error", () => {});
  }

  /** What a command has written to standard error so far. */
  get stderr(): string {
    return this.#stderr.toString();
  }

  /** Takes data, or `null` for its end, and answers whether there is room for more. */
  receive(chunk: Buffer | null): boolean {
    this.#idleTimer?.refresh();
    return this.destroyed || this.push(chunk);
  }

  receiveStderr(chunk: Buffer): void {
    this.#stderr = Buffer.concat([this.#stderr, chunk]).subarray(-STDERR_BYTES);
  }

  receiveStatus(code: number | null, signal: string | null): void {
    this.#status = { code, signal };
  }

  /** The far end has gone. What it sent can still be read, and what is written from now on is dropped. */
  receiveClose(): void {
    this.#farEndClosed = true;
    this.#settleExit({ ...this.#status, stderr: this.stderr });
    this.#finishWrite();
    if (this.readableEnded) this.destroy();
    else this.once("end", () => this.destroy()).receive(null);
  }

  override _read(): void {
    this.#channel.resume();
  }

  override _write(chunk: Buffer, _encoding: BufferEncoding, done: () => void): void {
    this.#idleTimer?.refresh();
    this.#pendingWrite = done;
    if (this.#farEndClosed) this.#finishWrite();
    else this.#channel.write(chunk, () => this.#finishWrite());
  }

  override _final(done: () => void): void {
    if (!this.#farEndClosed) this.#channel.end();
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.setTimeout(0);
    this.#channel.close();
    this.#settleExit({ ...this.#status, stderr: this.stderr });
    this.#finishWrite(error ?? new Error("The stream was closed before this write was sent."));
    done(error);
  }

  #finishWrite(error?: Error): void {
    const done: ((error?: Error) => void) | undefined = this.#pendingWrite;
    this.#pendingWrite = undefined;
    done?.(error);
  }

  setTimeout(ms: number, listener?: () => void): this {
    clearTimeout(this.#idleTimer);
    this.timeout = ms;
    this.#idleTimer = ms > 0 && !this.destroyed ? setTimeout(() => this.emit("timeout"), ms).unref() : undefined;
    if (listener && ms > 0) this.once("timeout", listener);
    else if (listener) this.off("timeout", listener);
    return this;
  }

  destroySoon(): void {
    this.end(() => this.destroy());
  }

  // These four belong to the connection underneath, which has no delay, sends keepalives and lives until released.
  setNoDelay(): this {
    return this;
  }

  setKeepAlive(): this {
    return this;
  }

  ref(): this {
    return this;
  }

  unref(): this {
    return this;
  }
}
