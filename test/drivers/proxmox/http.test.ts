import { once } from "node:events";
import { createServer as createPlainServer, type RequestListener } from "node:http";
import { createServer } from "node:https";
import { type AddressInfo, connect } from "node:net";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { createServer as createTlsServer } from "node:tls";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { createHttpClient, type HttpOptions } from "../../../src/drivers/shared/http.js";
import { createAuthority } from "../../lab/certificates.js";

const authority = createAuthority();

async function serve(listener: RequestListener, certificate = authority.issue()) {
  const seen = { requests: 0, connections: 0 };
  const server = createServer(certificate, (request, response) => {
    seen.requests++;
    listener(request, response);
  }).on("connection", () => seen.connections++);
  await once(server.listen(0, "127.0.0.1"), "listening");
  const stop = (): void => server.close().closeAllConnections();
  onTestFinished(stop);
  return { url: `https://127.0.0.1:${(server.address() as AddressInfo).port}/`, seen, stop, ...certificate };
}

function client(options: HttpOptions = { ca: authority.ca }) {
  const http = createHttpClient(options);
  onTestFinished(() => http.close());
  return http;
}

const greet: RequestListener = (_request, response) => response.writeHead(500, "no such VM").end("hello");

describe("the HTTP client", () => {
  it("gives the status, reason phrase and body, over a reused connection", async () => {
    const { url, seen } = await serve(greet);
    const http = client({ ca: authority.ca, connections: 1 });
    for (const method of ["GET", "POST", "DELETE"] as const) {
      expect(await http.request({ method, url })).toMatchObject({ status: 500, reason: "no such VM", body: "hello" });
    }
    expect(seen.connections).toBe(1);
  });

  it.each([
    ["another authority", createAuthority("Other").issue()],
    ["another name", authority.issue(["pve.example"])],
    ["an expired certificate", authority.issue(undefined, { expired: true })],
  ])("sends nothing to a server with %s, unless it is pinned", async (_what, certificate) => {
    const { url, seen, fingerprint } = await serve(greet, certificate);
    const refusal = { code: "tls", outcomeUnknown: false, message: expect.stringContaining(fingerprint) };
    await expect(client().request({ method: "POST", url })).rejects.toMatchObject(refusal);
    const wrongPin = client({ fingerprints: [authority.issue().fingerprint] });
    await expect(wrongPin.request({ method: "POST", url })).rejects.toMatchObject(refusal);
    expect(seen.requests).toBe(0);
    const pinned = client({ fingerprints: [fingerprint.replaceAll(":", "").toLowerCase()] });
    expect((await pinned.request({ method: "GET", url })).body).toBe("hello");
  });

  it.each<[string, RequestListener]>([
    ["a reset", (request) => request.socket.destroy()],
    [
      "a short body",
      (request) => request.socket.end("HTTP/1.1 200 OK\r\nContent-Length: 9\r\nConnection: close\r\n\r\n{"),
    ],
    [
      "a missing last chunk",
      (request) =>
        request.socket.end("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n1\r\n{\r\n"),
    ],
  ])("after %s, repeats a read once and a write never", async (_what, listener) => {
    const { url, seen } = await serve(listener);
    const http = client();
    await expect(http.request({ method: "PUT", url })).rejects.toMatchObject({
      outcomeUnknown: true,
      retryable: false,
    });
    expect(seen.requests).toBe(1);
    await expect(http.request({ method: "GET", url })).rejects.toMatchObject({
      outcomeUnknown: false,
      retryable: true,
    });
    expect(seen.requests).toBe(3);
  });

  it("gives the whole of a reason phrase that arrives in pieces, on a reused connection too", async () => {
    let connections = 0;
    const server = createTlsServer(authority.issue(), (socket) => {
      connections++;
      socket
        .on("error", () => {})
        .on("data", async () => {
          for (const piece of ["HTTP/1.1 403 Permi", "ssion check", " failed\r\nContent-Length: 2\r\n\r\n{", "}"]) {
            await sleep(20);
            socket.write(piece);
          }
        });
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => void server.close());
    const url = `https://127.0.0.1:${(server.address() as AddressInfo).port}/`;
    const http = client({ ca: authority.ca, connections: 1 });
    for (const method of ["GET", "POST"] as const) {
      expect(await http.request({ method, url })).toMatchObject({ reason: "Permission check failed", body: "{}" });
    }
    expect(connections).toBe(1);
  });

  it("streams a body under its length", async () => {
    const { url } = await serve(async (request, response) =>
      response.end(`${request.headers["content-length"]} ${await text(request)}`),
    );
    const body = { bytes: 6, open: () => Readable.from([Buffer.from("abc"), Buffer.from("def")]) };
    expect((await client().request({ method: "PUT", url, body })).body).toBe("6 abcdef");
  });

  it("knows that a write was not sent when it could not connect", async () => {
    const { url, stop } = await serve(greet);
    stop();
    const notSent = { code: "unreachable", retryable: true, outcomeUnknown: false };
    await expect(client().request({ method: "POST", url })).rejects.toMatchObject(notSent);
  });

  it("ends a stalled body at the deadline, and refuses one that is too large", async () => {
    const { url } = await serve((_request, response) => response.write("12345"));
    await expect(client().request({ method: "GET", url, timeoutMs: 100 })).rejects.toMatchObject({ code: "timeout" });
    const small = client({ ca: authority.ca, maxBodyBytes: 4 });
    await expect(small.request({ method: "GET", url })).rejects.toMatchObject({ code: "protocol" });
  });

  it("tells an aborted write that was sent from one that was still queued, and never sends the second", async () => {
    const abort = new AbortController();
    const { url, seen } = await serve((request, response) =>
      request.method === "GET" ? response.end() : abort.abort(),
    );
    const http = client({ ca: authority.ca, connections: 1 });
    const writes = [1, 2].map(() =>
      http.request({ method: "POST", url, signal: abort.signal }).catch((error) => error),
    );
    expect(await Promise.all(writes)).toMatchObject([
      { code: "aborted", outcomeUnknown: true },
      { code: "aborted", outcomeUnknown: false },
    ]);
    await http.request({ method: "GET", url });
    expect(seen.requests).toBe(2);
  });

  it("ends a waiting request on close, and opens again afterwards", async () => {
    const http = client();
    const { url } = await serve((request, response) => (request.method === "GET" ? response.end("up") : http.close()));
    await expect(http.request({ method: "POST", url })).rejects.toMatchObject({ code: "closed", outcomeUnknown: true });
    expect((await http.request({ method: "GET", url })).body).toBe("up");
  });
});

describe("with https_proxy", () => {
  async function startProxy(refuses = false) {
    const tunnels: unknown[] = [];
    const server = createPlainServer().on("connect", ({ url = "", headers }, socket) => {
      tunnels.push([url, headers["proxy-authorization"]]);
      if (refuses) return void socket.end("HTTP/1.1 403 Forbidden\r\n\r\n");
      const onward = connect(Number(url.split(":")[1]), "127.0.0.1", () => socket.write("HTTP/1.1 200 OK\r\n\r\n"));
      for (const end of [socket, onward]) end.on("error", () => {});
      socket.pipe(onward).pipe(socket);
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    vi.stubEnv("https_proxy", `http://ops:s%40cret@127.0.0.1:${(server.address() as AddressInfo).port}`);
    vi.stubEnv("no_proxy", "none.invalid");
    onTestFinished(() => {
      vi.unstubAllEnvs();
      server.close();
    });
    return tunnels;
  }

  it("the client tunnels, still checks the certificate, and spares the hosts of no_proxy", async () => {
    const [{ url }, tunnels] = [await serve(greet), await startProxy()];
    expect((await client().request({ method: "GET", url })).body).toBe("hello");
    expect(tunnels).toEqual([[new URL(url).host, `Basic ${btoa("ops:s@cret")}`]]);
    await expect(client({}).request({ method: "GET", url })).rejects.toMatchObject({ code: "tls" });
    vi.stubEnv("no_proxy", "127.0.0.1");
    await client().request({ method: "GET", url });
    expect(tunnels).toHaveLength(2);
  });

  it("the client dials directly if the proxy refuses, and names both failures without the password", async () => {
    const [{ url, stop }] = [await serve(greet), await startProxy(true)];
    expect((await client().request({ method: "GET", url })).body).toBe("hello");
    stop();
    const { message } = await client()
      .request({ method: "GET", url })
      .catch((error) => error);
    expect(message).toMatch(/through the proxy 127.0.0.1:\d+: it answered 403; directly: .*ECONNREFUSED/);
    expect(message).not.toMatch(/cret/);
  });
});
