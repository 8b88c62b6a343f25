import type { Writable } from "node:stream";

/**
 * Holds what is written to `socket` until this turn of the event loop has read all its input, and then sends it in one
 * system call. SSH packets are 32 KiB, and a call for each costs more than encrypting them does.
 */
export function batchWrites(socket: Writable): void {
  if (socket.writableCorked > 0) return;
  socket.cork();
  setImmediate(() => socket.uncork());
}
