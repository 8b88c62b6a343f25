import type { Socket } from "node:net";
import { finished } from "node:stream/promises";
import { systemClock } from "../base/clock.js";
import { batchWrites } from "./batch.js";
import type { SshStream } from "./stream.js";

const QUIET_MS = 20;

/** Ends a client with a reset, so that it cannot take a cut-off reply for a whole one. */
export function reset(client: Socket): void {
  if (client.destroyed) return;
  // Node refuses to reset a socket that is already shutting down.
  if (client.writableEnded) client.destroy();
  else client.resetAndDestroy();
}

/** Joins a client to its stream. Each direction ends by itself, and the slower side holds back the faster. */
export function relay(client: Socket, stream: SshStream): void {
  stream.on("data", () => batchWrites(client));
  client.pipe(stream).pipe(client);
  stream.once("close", () => {
    if (stream.readableEnded && !stream.errored) client.resume().destroySoon();
    else reset(client);
  });
  client.once("close", (failed) => {
    // A client that has finished may have left data that still waits for room at the far end.
    if (failed || !client.readableEnded) stream.destroy();
    else
      void finished(stream, { readable: false })
        .catch(() => {})
        .then(() => stream.destroy());
  });
}

/** One client of a tunnel. It has no stream while that is being opened. */
export interface Passage {
  client: Socket;
  stream?: SshStream;
}

/** Resolves when no client has anything left on its way to the far end. */
export async function drain(passages: ReadonlySet<Passage>, signal: AbortSignal): Promise<void> {
  const bytesRead = (): number => [...passages].reduce((sum, { client }) => sum + client.bytesRead, 0);
  const isWaiting = ({ stream }: Passage): boolean => !stream || stream.writableLength > 0;
  while (passages.size > 0) {
    const before = bytesRead();
    await systemClock.sleep(QUIET_MS, signal);
    // Timers run ahead of input, so let sockets be read once more before judging them quiet.
    await new Promise(setImmediate);
    if (bytesRead() === before && ![...passages].some(isWaiting)) return;
  }
}
