import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { type AddressInfo, connect, type Socket } from "node:net";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { systemClock } from "../../src/base/clock.js";
import { type Probe, rollout } from "../../src/rollout/index.js";
import { runProbe } from "../../src/rollout/probe.js";
import { createAuthority } from "../lab/certificates.js";

async function serve(handler: RequestListener) {
  const sockets: Socket[] = [];
  const server = createServer(handler).on("connection", (socket) => sockets.push(socket));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return { port: (server.address() as AddressInfo).port, sockets, server };
}

const probe = (spec: Probe, signal?: AbortSignal) =>
  runProbe({ timeout: "30s", ...spec }, "127.0.0.1", { clock: systemClock, signal });

describe("an http probe", () => {
  it("passes any 2xx by default, or the statuses given, and follows no redirect", async () => {
    const { port } = await serve(({ url }, reply) =>
      reply.writeHead(Number(url!.slice(1)), { location: "/200" }).end(),
    );
    await expect(probe({ http: { port, path: "/204" } })).resolves.toBe(true);
    await expect(probe({ http: { port, path: "/401", status: [200, 401] } })).resolves.toBe(true);
    await expect(probe({ http: { port, path: "/302" } })).rejects.toThrow(/status was 302/);
    await expect(probe({ http: { port, path: "/200", status: 204 } })).rejects.toThrow(/status was 200/);
  });

  it("finds the body across chunks, and quotes no part of the exchange", async () => {
    const { port } = await serve((_, reply) => reply.write("secret rea", () => setTimeout(() => reply.end("dy"), 5)));
    await expect(probe({ http: { port, body: "ready" } })).resolves.toBe(true);
    const error = await probe({ http: { port, path: "/?key=secret", body: "absent" } }).catch((reason) => reason);
    expect(error.message).toBe(`The HTTP probe of 127.0.0.1:${port} failed: the body lacked the expected text.`);
  });

  it("stops reading a body that never ends", async () => {
    const { port } = await serve((_, reply) => reply.write("x".repeat(2 ** 21)));
    await expect(probe({ http: { port, body: "ready" } })).rejects.toThrow(/lacked/);
  });

  it("sends the host and headers, on a new connection each time, and closes it", async () => {
    const { port, sockets } = await serve(({ headers }, reply) => reply.write(`${headers.host} ${headers["x-key"]}`));
    const http = { port, host: "shop.test", headers: { "X-Key": "k" }, body: "shop.test k" };
    await probe({ http });
    await probe({ http });
    await vi.waitFor(() => expect(sockets.map(({ closed }) => closed)).toEqual([true, true]), 30_000);
  });

  it("ends at its timeout or signal", async () => {
    const controller = new AbortController();
    const { port } = await serve(({ url }) => url === "/abort" && controller.abort());
    await expect(probe({ http: { port }, timeout: "50ms" })).rejects.toThrow(/Timed out after 50ms/);
    await expect(probe({ http: { port, path: "/abort" } }, controller.signal)).rejects.toMatchObject({
      code: "aborted",
    });
  });
});

describe("an https probe", () => {
  it("verifies the certificate and its name, unless told not to", async () => {
    const { ca, issue } = createAuthority();
    const server = createTlsServer(issue(["shop.test"]), (_, reply) => reply.end());
    await once(server.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => server.close().closeAllConnections());
    const { port } = server.address() as AddressInfo;
    await expect(probe({ http: { port, https: { ca }, host: "shop.test:8443" } })).resolves.toBe(true);
    await expect(probe({ http: { port, https: { ca } } })).rejects.toThrow(/altnames/);
    await expect(probe({ http: { port, https: true, host: "shop.test" } })).rejects.toThrow(/certificate/);
    await expect(probe({ http: { port, https: { insecure: true } } })).resolves.toBe(true);
  });
});

describe("a tcp probe", () => {
  it("passes while the port is open", async () => {
    const { port, server } = await serve(() => {});
    await expect(probe({ tcp: { port } })).resolves.toBe(true);
    server.close().closeAllConnections();
    await expect(probe({ tcp: { port } })).rejects.toThrow(/ECONNREFUSED/);
  });

  it("fails without an address, and dials nothing", async () => {
    const dial = vi.fn();
    await expect(runProbe({ tcp: { port: 1 } }, null, { clock: systemClock, dial })).rejects.toThrow(/no address/);
    expect(dial).not.toHaveBeenCalled();
  });
});

describe("a rollout with a probe", () => {
  it("aims at each item's address, through dial", async () => {
    const { port } = await serve(({ headers }, reply) => reply.end(headers.host));
    const dial = vi.fn((_host: string, _port: number) => connect(port, "127.0.0.1"));
    const health = { http: { body: "[::1]:80" }, via: "bastion" };
    expect((await rollout([{ address: "::1" }], () => {}, { health, dial })).done).toHaveLength(1);
    expect(dial).toHaveBeenCalledWith("::1", 80, expect.any(AbortSignal));
  });
});
