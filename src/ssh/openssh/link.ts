import type { Socket } from "node:net";
import type { DroverError } from "../../base/errors.js";
import { linkSignals, untilAborted } from "../../base/wait.js";
import { Acknowledger } from "../acknowledger.js";
import { batchWrites } from "../batch.js";
import { linkLost, type Named, type Request, released } from "../errors.js";
import { atMost, FAREWELL_MS, type Link, reasonOf } from "../link.js";
import type { SshStream } from "../stream.js";
import { type Carrier, MuxChannel } from "./channel.js";
import type { Master } from "./master.js";
import { type Field, Message, packet, startProxy } from "./mux.js";

/** A connection that the system's `ssh` holds, used through its control socket. */
export class OpenSshLink implements Link, Carrier {
  readonly ready: Promise<void>;
  readonly #ended = linkSignals();
  readonly #channels = new Map<number, MuxChannel>();
  readonly #acknowledger = new Acknowledger(() => this.send(Message.ignore, [""]));
  #lastId = 0;
  #onForget: () => void = () => {};

  constructor(
    readonly hop: Named,
    readonly timeoutMs: number,
    readonly master: Master,
    readonly socket: Socket,
  ) {
    const greeted = new Promise<void>((resolve) =>
      startProxy(socket, resolve, (type, fields) => this.#channels.get(fields.uint32())?.receive(type, fields)),
    );
    this.ready = untilAborted(greeted, this.ended);
    socket.prependListener("data", (chunk: Buffer) => this.#lastId > 0 && this.#acknowledger.heard(chunk.length));
    socket.on("error", () => {});
    socket.on("close", async () => {
      this.#onForget();
      if (this.ended.aborted) return;
      // Its last words say why, and may come a moment after the socket has closed.
      await master.stop();
      this.#end(linkLost(hop, master.log.lastWords() || "ssh ended"));
    });
  }

  get ended(): AbortSignal {
    return this.#ended.signal;
  }

  send(type: number, fields: Field[]): void {
    this.#acknowledger.spoke();
    if (!this.socket.writable) return;
    batchWrites(this.socket);
    this.socket.write(packet(type, fields));
  }

  forget(id: number): void {
    this.#channels.delete(id);
    this.#onForget();
  }

  open(request: Request): Promise<SshStream> {
    if (this.ended.aborted) return Promise.reject(reasonOf(this.ended));
    this.#lastId = (this.#lastId + 1) % 2 ** 31;
    const channel = new MuxChannel(this.#lastId, request, this);
    this.#channels.set(channel.id, channel);
    return untilAborted(channel.opened, this.ended);
  }

  async close(): Promise<void> {
    this.#end(released(this.hop.name));
    // The server closes a forward only when it has passed on all that was written to it.
    const flushed = new Promise<void>((resolve) => {
      this.#onForget = () => {
        if (this.socket.destroyed || [...this.#channels.values()].every(({ request }) => "command" in request))
          resolve();
      };
      this.#onForget();
    });
    await atMost(FAREWELL_MS, flushed);
    this.socket.destroy();
    await this.master.stop();
  }

  #end(reason: DroverError): void {
    if (this.ended.aborted) return;
    for (const { stream } of this.#channels.values()) stream.destroy(reason);
    this.#ended.abort(reason);
  }
}
