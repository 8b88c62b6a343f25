import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { onTestFinished } from "vitest";

export const checksumOf = (bytes: Uint8Array) => `sha256:${createHash("sha256").update(bytes).digest("hex")}`;

/** Serves `bytes` on loopback, with ranges, until the test ends. `meddle` returns true where it has answered itself. */
export async function serveImage(
  bytes: Buffer,
  meddle?: (request: IncomingMessage, response: ServerResponse, count: number) => unknown,
) {
  const ranges: (string | undefined)[] = [];
  const server = createServer((request, response) => {
    ranges.push(request.headers.range);
    if (meddle?.(request, response, ranges.length)) return;
    const from = Number(/\d+/.exec(request.headers.range ?? "0")![0]);
    const range = from > 0 ? { "content-range": `bytes ${from}-${bytes.length - 1}/${bytes.length}` } : {};
    response
      .writeHead(from > 0 ? 206 : 200, { "content-length": bytes.length - from, ...range })
      .end(bytes.subarray(from));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/disk`,
    checksum: checksumOf(bytes),
    ranges,
  };
}
