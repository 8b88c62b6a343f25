import { type Named, RefusedError, type Request } from "../errors.js";
import { type Channel, SshStream } from "../stream.js";
import { type Field, type Fields, Message } from "./mux.js";

const WINDOW_BYTES = 2 * 1024 * 1024;
const PACKET_BYTES = 32 * 1024;

export interface Carrier {
  hop: Named;
  send(type: number, fields: Field[]): void;
  /** The channel is over, and its number is free. */
  forget(id: number): void;
}

/** One channel of RFC 4254, with its flow control. */
export class MuxChannel implements Channel {
  readonly stream: SshStream;
  readonly opened: Promise<SshStream>;
  #settle: (refusal?: RefusedError) => void = () => {};
  #farId: number | undefined;
  #sendWindow = 0;
  #packetBytes = PACKET_BYTES;
  #unsent: { chunk: Buffer; done: () => void } | undefined;
  #unacknowledged = 0;
  #hasRoom = true;
  #closeSent = false;

  constructor(
    readonly id: number,
    readonly request: Request,
    readonly carrier: Carrier,
  ) {
    this.stream = new SshStream(this, "command" in request);
    this.opened = new Promise((resolve, reject) => {
      this.#settle = (refusal) => (refusal ? reject(refusal) : resolve(this.stream));
    });
    const common = [id, WINDOW_BYTES, PACKET_BYTES];
    if ("command" in request) carrier.send(Message.open, ["session", ...common]);
    else if ("path" in request)
      carrier.send(Message.open, ["direct-streamlocal@openssh.com", ...common, request.path, "", 0]);
    else carrier.send(Message.open, ["direct-tcpip", ...common, request.host, request.port, "127.0.0.1", 0]);
  }

  write(chunk: Buffer, done: () => void): void {
    let sent = 0;
    while (sent < chunk.length && this.#sendWindow > 0) {
      const size = Math.min(chunk.length - sent, this.#sendWindow, this.#packetBytes);
      this.#send(Message.data, chunk.subarray(sent, sent + size));
      this.#sendWindow -= size;
      sent += size;
    }
    this.#unsent = sent < chunk.length ? { chunk: chunk.subarray(sent), done } : undefined;
    if (!this.#unsent) done();
  }

  end(): void {
    this.#send(Message.eof);
  }

  resume(): void {
    this.#hasRoom = true;
    this.#acknowledge(0);
  }

  close(): void {
    this.#send(Message.close);
    this.#closeSent = true;
  }

  receive(type: number, fields: Fields): void {
    switch (type) {
      case Message.opened:
        this.#farId = fields.uint32();
        this.#sendWindow = fields.uint32();
        this.#packetBytes = Math.max(1, Math.min(fields.uint32(), PACKET_BYTES));
        if ("command" in this.request) this.#send(Message.request, "exec", true, this.request.command);
        else this.#settle();
        break;
      case Message.openFailed:
        this.carrier.forget(this.id);
        this.#refuse(fields.uint32(), fields.text());
        break;
      case Message.success:
        this.#settle();
        break;
      case Message.failure:
        this.#refuse(undefined, "it would not run the command");
        break;
      case Message.windowAdjust:
        this.#sendWindow += fields.uint32();
        if (this.#unsent) this.write(this.#unsent.chunk, this.#unsent.done);
        break;
      case Message.data: {
        const data = fields.data();
        this.#hasRoom = this.stream.receive(data);
        this.#acknowledge(data.length);
        break;
      }
      case Message.extendedData: {
        fields.uint32();
        const data = fields.data();
        this.stream.receiveStderr(data);
        this.#acknowledge(data.length);
        break;
      }
      case Message.request:
        this.#answer(fields.text(), fields.byte() !== 0, fields);
        break;
      case Message.eof:
        this.stream.receive(null);
        break;
      case Message.close:
        this.close();
        this.carrier.forget(this.id);
        this.#settle(new RefusedError(this.carrier.hop, this.request, undefined, "it closed the channel"));
        this.stream.receiveClose();
        break;
    }
  }

  #refuse(reason: number | undefined, description: string): void {
    this.#settle(new RefusedError(this.carrier.hop, this.request, reason, description));
    this.stream.destroy();
  }

  #answer(name: string, wantsReply: boolean, fields: Fields): void {
    if (name === "exit-status") this.stream.receiveStatus(fields.uint32(), null);
    else if (name === "exit-signal") this.stream.receiveStatus(null, `SIG${fields.text()}`);
    // sshd's own keepalives come this way, and any reply satisfies them.
    if (wantsReply) this.#send(Message.failure);
  }

  /** The window reopens only while the reader keeps up, which is what holds the far end back. */
  #acknowledge(bytes: number): void {
    this.#unacknowledged += bytes;
    if (!this.#hasRoom || this.#unacknowledged < WINDOW_BYTES / 4) return;
    this.#send(Message.windowAdjust, this.#unacknowledged);
    this.#unacknowledged = 0;
  }

  #send(type: number, ...fields: Field[]): void {
    if (this.#farId !== undefined && !this.#closeSent) this.carrier.send(type, [this.#farId, ...fields]);
  }
}
