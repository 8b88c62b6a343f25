/**
 * The control socket of an `ssh` master in proxy mode (PROTOCOL.mux in OpenSSH). After a short greeting it carries the
 * channel messages of RFC 4254 in the clear, so one process serves every stream and each refusal keeps its reason.
 */
import type { Socket } from "node:net";

export const Message = {
  ignore: 2,
  open: 90,
  opened: 91,
  openFailed: 92,
  windowAdjust: 93,
  data: 94,
  extendedData: 95,
  eof: 96,
  close: 97,
  request: 98,
  success: 99,
  failure: 100,
} as const;

const MUX_HELLO = 0x00000001;
const MUX_VERSION = 4;
const MUX_PROXY = 0x1000000f;
const MUX_PROXY_ACCEPTED = 0x8000000f;

/** A number is a uint32, a boolean one byte, and text or bytes go behind their length. */
export type Field = number | boolean | string | Buffer;

function uint32(value: number): Buffer {
  const bytes = Buffer.allocUnsafe(4);
  bytes.writeUInt32BE(value);
  return bytes;
}

function encode(field: Field): Buffer[] {
  if (typeof field === "number") return [uint32(field)];
  if (typeof field === "boolean") return [Buffer.of(Number(field))];
  const bytes = typeof field === "string" ? Buffer.from(field) : field;
  return [uint32(bytes.length), bytes];
}

function frame(parts: Buffer[]): Buffer {
  return Buffer.concat([uint32(parts.reduce((sum, part) => sum + part.length, 0)), ...parts]);
}

/** The leading zero is the length of the padding, of which there is none. */
export const packet = (type: number, fields: Field[]): Buffer => frame([Buffer.of(0, type), ...fields.flatMap(encode)]);

/** Reads the fields of one message in order. It throws if the message is too short. */
export class Fields {
  #at = 0;

  constructor(readonly bytes: Buffer) {}

  byte(): number {
    return this.bytes.readUInt8(this.#at++);
  }

  uint32(): number {
    this.#at += 4;
    return this.bytes.readUInt32BE(this.#at - 4);
  }

  data(): Buffer {
    const length = this.uint32();
    this.#at += length;
    return this.bytes.subarray(this.#at - length, this.#at);
  }

  text(): string {
    return this.data().toString();
  }
}

/** Cuts chunks into frames, copying only a frame that spans chunks. */
function frameSplitter(onFrame: (body: Buffer) => void): (chunk: Buffer) => void {
  let parts: Buffer[] = [];
  let missing = 4;
  let isBody = false;
  return (chunk) => {
    for (let at = 0; at < chunk.length; ) {
      const part = chunk.subarray(at, at + missing);
      parts.push(part);
      at += part.length;
      missing -= part.length;
      if (missing > 0) return;
      const whole = parts.length === 1 ? part : Buffer.concat(parts);
      [parts, missing, isBody] = [[], isBody ? 4 : whole.readUInt32BE(0), !isBody];
      if (!isBody) onFrame(whole);
    }
  };
}

/** Switches a control socket to proxy mode, calls `onReady`, and from then on passes each message to `onMessage`. */
export function startProxy(
  socket: Socket,
  onReady: () => void,
  onMessage: (type: number, fields: Fields) => void,
): void {
  let isProxy = false;
  const take = (fields: Fields): void => {
    if (isProxy) {
      fields.byte();
      onMessage(fields.byte(), fields);
      return;
    }
    const type = fields.uint32();
    if (type === MUX_HELLO) return;
    if (type !== MUX_PROXY_ACCEPTED) throw new Error("ssh refused to share its connection");
    isProxy = true;
    onReady();
  };

  const split = frameSplitter((body) => take(new Fields(body)));
  socket.on("data", (chunk: Buffer) => {
    try {
      split(chunk);
    } catch (error) {
      // A fault in a listener of the caller's is not a fault of the link.
      if (isProxy && !(error instanceof RangeError)) throw error;
      socket.destroy(error as Error);
    }
  });
  socket.write(Buffer.concat([frame([MUX_HELLO, MUX_VERSION].map(uint32)), frame([MUX_PROXY, 0].map(uint32))]));
}
