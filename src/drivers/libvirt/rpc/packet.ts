import { MalformedError } from "./xdr.js";

export const PROGRAM = { remote: 0x20008086, qemu: 0x20008087, keepalive: 0x6b656570 } as const;
export const TYPE = { call: 0, reply: 1, message: 2, stream: 3 } as const;
export const STATUS = { ok: 0, error: 1, continue: 2 } as const;
export const KEEPALIVE = { ping: 1, pong: 2 } as const;

export interface Header {
  program: number;
  procedure: number;
  type: number;
  serial: number;
  status: number;
}

export interface Packet extends Header {
  body: Buffer;
}

const VERSION = 1;
const HEADER_BYTES = 28;
const LARGEST_PACKET = 32 * 1024 * 1024 + 4;

export function encodePacket({ program, procedure, type, serial, status }: Header, body: Buffer[] = []): Buffer {
  const packet = Buffer.concat([Buffer.allocUnsafe(HEADER_BYTES), ...body]);
  [packet.length, program, VERSION, procedure, type, serial, status].forEach((word, index) => {
    packet.writeUInt32BE(word, index * 4);
  });
  return packet;
}

function lengthAt(buffer: Buffer, at: number): number {
  const length = buffer.readUInt32BE(at);
  if (length >= HEADER_BYTES && length <= LARGEST_PACKET) return length;
  const start = buffer.toString("latin1", at, at + 40);
  // The usual cause is a login script that prints something.
  if (/^[\t-\r -~]+$/.test(start)) throw new MalformedError(`it is text, starting ${JSON.stringify(start)}`);
  throw new MalformedError(`a packet claims to be ${length} bytes long`);
}

function decodePacket(packet: Buffer): Packet {
  const version = packet.readUInt32BE(8);
  if (version !== VERSION) throw new MalformedError(`a packet has protocol version ${version}`);
  return {
    program: packet.readUInt32BE(4),
    procedure: packet.readUInt32BE(12),
    type: packet.readUInt32BE(16),
    serial: packet.readUInt32BE(20),
    status: packet.readUInt32BE(24),
    body: packet.subarray(HEADER_BYTES),
  };
}

/** Cuts a byte stream into packets, however it was split on the way. */
export class PacketParser {
  #chunks: Buffer[] = [];
  #held = 0;
  #needed = 4;

  /** Hands over each packet that `chunk` completes. After a `MalformedError` the stream cannot be read on. */
  push(chunk: Buffer, receive: (packet: Packet) => void): void {
    this.#chunks.push(chunk);
    this.#held += chunk.length;
    if (this.#held < this.#needed) return;

    const buffer = this.#chunks.length === 1 ? chunk : Buffer.concat(this.#chunks, this.#held);
    let at = 0;
    for (;;) {
      this.#needed = buffer.length - at < 4 ? 4 : lengthAt(buffer, at);
      if (buffer.length - at < this.#needed) break;
      receive(decodePacket(buffer.subarray(at, at + this.#needed)));
      at += this.#needed;
    }
    this.#held = buffer.length - at;
    this.#chunks = this.#held > 0 ? [buffer.subarray(at)] : [];
  }
}
