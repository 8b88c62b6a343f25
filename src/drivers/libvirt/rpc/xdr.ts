/** Bytes that are not what the protocol allows. The client turns it into a `protocol` error that names the host. */
export class MalformedError extends Error {}

const paddingOf = (length: number): number => -length & 3;

/** A cursor over one packet's body that never reads past its end. */
export class Reader {
  #offset = 0;

  constructor(readonly buffer: Buffer) {}

  get remaining(): number {
    return this.buffer.length - this.#offset;
  }

  /** Steps over `length` bytes and their padding, and gives the place where they start. */
  take(length: number): number {
    const padded = length + paddingOf(length);
    if (padded > this.remaining) throw new MalformedError("a field runs past the end of its packet");
    this.#offset += padded;
    return this.#offset - padded;
  }
}

/** How one type is written in XDR (RFC 4506). */
export interface Codec<T> {
  write(output: Buffer[], value: T): void;
  read(input: Reader): T;
}

function scalar<T>(size: number, put: (to: Buffer, value: T) => void, get: (from: Buffer, at: number) => T): Codec<T> {
  return {
    write(output, value) {
      const buffer = Buffer.allocUnsafe(size);
      put(buffer, value);
      output.push(buffer);
    },
    read: (input) => get(input.buffer, input.take(size)),
  };
}

export const int = scalar<number>(
  4,
  (to, value) => to.writeInt32BE(value),
  (from, at) => from.readInt32BE(at),
);

export const uint = scalar<number>(
  4,
  (to, value) => to.writeUInt32BE(value),
  (from, at) => from.readUInt32BE(at),
);

/** Exact up to 2^53, which as a count of bytes is 8 PiB. */
export const u64 = scalar<number>(
  8,
  (to, value) => to.writeBigUInt64BE(BigInt(value)),
  (from, at) => from.readUInt32BE(at) * 2 ** 32 + from.readUInt32BE(at + 4),
);

export const double = scalar<number>(
  8,
  (to, value) => to.writeDoubleBE(value),
  (from, at) => from.readDoubleBE(at),
);

export const bool = scalar<boolean>(
  4,
  (to, value) => to.writeInt32BE(value ? 1 : 0),
  (from, at) => from.readInt32BE(at) !== 0,
);

export const uuid = scalar<string>(
  16,
  (to, value) => to.fill(0).write(value.replaceAll("-", ""), "hex"),
  (from, at) => from.toString("hex", at, at + 16).replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-"),
);

export const nothing: Codec<void> = { write() {}, read() {} };

const ZEROS = Buffer.alloc(3);

export const bytes: Codec<Buffer> = {
  write(output, value) {
    uint.write(output, value.length);
    output.push(value, ZEROS.subarray(0, paddingOf(value.length)));
  },
  read(input) {
    const length = uint.read(input);
    const at = input.take(length);
    return input.buffer.subarray(at, at + length);
  },
};

export const string: Codec<string> = {
  write: (output, value) => bytes.write(output, Buffer.from(value)),
  read(input) {
    const length = uint.read(input);
    const at = input.take(length);
    return input.buffer.toString("utf8", at, at + length);
  },
};

export function optional<T>(codec: Codec<T>): Codec<T | undefined> {
  return {
    write(output, value) {
      bool.write(output, value !== undefined);
      if (value !== undefined) codec.write(output, value);
    },
    read: (input) => (bool.read(input) ? codec.read(input) : undefined),
  };
}

export function list<T>(codec: Codec<T>): Codec<T[]> {
  return {
    write(output, values) {
      uint.write(output, values.length);
      for (const value of values) codec.write(output, value);
    },
    read(input) {
      const count = uint.read(input);
      if (count * 4 > input.remaining) throw new MalformedError(`a list of ${count} does not fit its packet`);
      const values: T[] = [];
      while (values.length < count) values.push(codec.read(input));
      return values;
    },
  };
}

export type Codecs<T> = { [Key in keyof T]: Codec<T[Key]> };

/** Fields in the order in which `shape` lists them. */
export function struct<T extends object>(shape: Codecs<T>): Codec<T> {
  const keys = Object.keys(shape) as (keyof T)[];
  return {
    write(output, value) {
      for (const key of keys) shape[key].write(output, value[key]);
    },
    read(input) {
      const value = {} as T;
      for (const key of keys) value[key] = shape[key].read(input);
      return value;
    },
  };
}
