import { createReadStream } from "node:fs";
import { open } from "node:fs/promises";
import { pipeline, Readable } from "node:stream";
import { createGunzip } from "node:zlib";
import { Decompress } from "fzstd";
import xz from "xz-decompress";
import { messageOf, throwIfAborted } from "../base/errors.js";
import { pause } from "../base/pause.js";
import { type Transfer, tooLarge } from "./download.js";
import { imageFault } from "./faults.js";

export type Unpacker = (packed: Readable) => AsyncIterable<Uint8Array>;

// A few bytes of zstd can stand for 128 KiB, and the library hands over all that it is given at once.
const ZSTD_SLICE_BYTES = 512;
const BLOCK = Buffer.alloc(2 ** 16);

async function* unzstd(packed: Readable): AsyncIterable<Uint8Array> {
  const ready: Uint8Array[] = [];
  const decoder = new Decompress((chunk) => ready.push(chunk));
  for await (const chunk of packed as AsyncIterable<Buffer>) {
    for (let at = 0; at < chunk.length; at += ZSTD_SLICE_BYTES) {
      decoder.push(chunk.subarray(at, at + ZSTD_SLICE_BYTES));
      if (ready.length > 0) yield* ready.splice(0);
    }
  }
  decoder.push(new Uint8Array(), true);
  yield* ready;
}

const UNPACKERS: Record<string, Unpacker> = {
  "\x1f\x8b": (packed) => pipeline(packed, createGunzip({ chunkSize: BLOCK.length }), () => {}),
  "\xfd7zXZ": (packed) => new xz.XzReadableStream(Readable.toWeb(packed, { strategy: { highWaterMark: 1 } })),
  "(\xb5/\xfd": unzstd,
};

/** By how the file starts, since a URL's ending says little. */
export const unpackerFor = (start: Buffer): Unpacker | undefined =>
  Object.entries(UNPACKERS).find(([magic]) => start.toString("latin1").startsWith(magic))?.[1];

async function* unpacked(transfer: Transfer, unpacker: Unpacker, path: string): AsyncIterable<Uint8Array> {
  const packed = createReadStream(path);
  try {
    yield* unpacker(packed);
  } catch (cause) {
    throw imageFault(transfer.source, "damaged-data", `cannot be unpacked (${messageOf(cause)}).`, { cause });
  } finally {
    packed.destroy();
  }
}

/** Blocks of zeros become holes, as most of a raw image is empty. */
export async function unpack(transfer: Transfer, unpacker: Unpacker, from: string, to: string): Promise<void> {
  const file = await open(to, "w");
  try {
    let size = 0;
    for await (const chunk of unpacked(transfer, unpacker, from)) {
      throwIfAborted(transfer.signal);
      if (size + chunk.length > transfer.mostBytes) throw tooLarge(transfer, "unpacks to more than");
      for (let at = 0; at < chunk.length; ) {
        const block = chunk.subarray(at, at + BLOCK.length);
        const isEmpty = BLOCK.subarray(0, block.length).equals(block);
        at += isEmpty ? block.length : (await file.write(block, 0, block.length, size + at)).bytesWritten;
      }
      size += chunk.length;
      await pause();
    }
    await file.truncate(size);
    await file.sync();
  } finally {
    await file.close();
  }
}
