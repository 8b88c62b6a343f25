import type { Duplex } from "node:stream";

const LONGEST_STATUS_LINE = 16 * 1024;

/**
 * Holds back the first line of each answer until all of it has come. undici keeps only the last piece of a reason
 * phrase that it gets in several reads, and Proxmox may put its whole error there.
 */
export function keepStatusLinesWhole(stream: Duplex): Duplex {
  const { push, write } = stream;
  let held: Buffer | undefined;
  stream.write = (...args: unknown[]): boolean => {
    held ??= Buffer.alloc(0);
    return Reflect.apply(write, stream, args);
  };
  stream.push = (chunk: Buffer | null): boolean => {
    if (held === undefined) return push.call(stream, chunk);
    held = chunk ? Buffer.concat([held, chunk]) : held;
    if (chunk && !held.includes("\n") && held.length < LONGEST_STATUS_LINE) return true;
    const wantsMore = push.call(stream, held);
    held = undefined;
    return chunk ? wantsMore : push.call(stream, null);
  };
  return stream;
}
