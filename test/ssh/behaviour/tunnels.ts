import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { connect, createServer, type Socket } from "node:net";
import { join } from "node:path";
import { buffer, text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { openTunnel, withTunnel } from "drover/ssh";
import { describe, expect, it } from "vitest";
import { ask, dial, eventually, failureOf, isFree, nextEvent, say, startScript } from "../support/clients.js";
import { makeKey } from "../support/keys.js";
import type { Kit } from "../support/kit.js";

export const PROGRAM = new URL("../support/program.ts", import.meta.url);
const MIB = 2 ** 20;
const sha = (bytes: Buffer): string => createHash("sha256").update(bytes).digest("hex");

/** Writes until the writer has been held back for a while, and gives how many MiB went in. */
async function fill(socket: Socket, mostMiB: number): Promise<number> {
  for (let sent = 1; sent <= mostMiB; sent++) {
    const written = new Promise((resolve) => socket.write(Buffer.alloc(MIB), () => resolve(true)));
    if (!(await Promise.race([written, sleep(300, false)]))) return sent;
  }
  return mostMiB;
}

export function tunnelBehaviour(kit: Kit): void {
  const route = async (serve?: (socket: Socket) => void) => {
    const { via, ssh, server } = await kit.bastion();
    return { server, options: { via, ssh, to: await kit.service(serve) } };
  };
  const open = async (options: Parameters<typeof openTunnel>[0]) => {
    const tunnel = await openTunnel(options);
    kit.defer(tunnel.close);
    return tunnel;
  };

  describe("a tunnel", () => {
    it("carries data unchanged both ways, and gives the scope's result", async () => {
      const { options } = await route();
      const sent = randomBytes(9 * MIB);
      const echoed = await withTunnel(options, async (tunnel) => buffer((await dial(tunnel)).end(sent)));
      expect(sha(echoed)).toBe(sha(sent));
    });

    it("reaches a Unix socket", async () => {
      const { via, ssh } = await kit.bastion();
      const to = join(kit.folder, "echo socket");
      await kit.listen(
        createServer({ allowHalfOpen: true }, (socket) => socket.pipe(socket)),
        to,
      );
      expect(await withTunnel({ via, ssh, to }, (tunnel) => ask(tunnel))).toBe("hello");
    });

    it("listens on 127.0.0.1 alone", async () => {
      const tunnel = await open((await route()).options);
      expect(tunnel.host).toBe("127.0.0.1");
      await expect(once(connect({ host: "127.0.0.2", port: tunnel.port, timeout: 1000 }), "connect")).rejects.toThrow();
    });

    it("fails at the call when the far end refuses, and leaves no connection", async () => {
      const { server, options } = await route();
      for (const to of [kit.closedPort, join(kit.folder, "no-socket")]) {
        const error = await failureOf(withTunnel({ ...options, to }, () => expect.unreachable()));
        expect(error).toMatchObject({ code: "unreachable", host: "bastion" });
        expect(error.message).toContain(`could not open ${to}`);
      }
      await eventually(async () => expect(await server.sessions()).toBe(0));
    });

    it("says so when the server forbids forwarding", async () => {
      const { via, ssh } = await kit.bastion({ forbidsForwarding: true });
      const error = await failureOf(openTunnel({ via, ssh, to: await kit.service() }));
      expect(error).toMatchObject({ code: "permission-denied", retryable: false });
      expect(error.message).toContain("AllowTcpForwarding");
    });

    it("takes the local port it is given, and refuses one that is in use", async () => {
      const { options } = await route();
      const first = await open(options);
      expect((await failureOf(openTunnel({ ...options, localPort: first.port }))).code).toBe("busy");
      await first.close();
      expect((await open({ ...options, localPort: first.port })).port).toBe(first.port);
    });

    it("lets the server finish speaking first while the client goes on", async () => {
      let heard = "";
      const { options } = await route((socket) => socket.end("bye").on("data", (chunk) => (heard += chunk)));
      const client = await dial(await open(options));
      await once(client.resume(), "end");
      client.end("still here");
      await eventually(() => expect(heard).toBe("still here"));
    });

    it("holds back a writer whose reader has stalled, each way, without stalling other clients", async () => {
      const accepted: Socket[] = [];
      const { options } = await route((socket) => accepted.push(socket));
      const tunnel = await open(options);
      const client = await dial(tunnel);
      await eventually(() => expect(accepted).toHaveLength(2));
      const far = accepted[1]!;
      const [up, down] = await Promise.all([fill(client, 200), fill(far, 200)]);
      expect(Math.max(up, down)).toBeLessThan(100);

      expect(await withTunnel({ ...options, to: await kit.service() }, (other) => ask(other))).toBe("hello");
      const count = async (socket: Socket): Promise<number> => {
        await once(socket.end().resume(), "end");
        return socket.bytesRead / MIB;
      };
      expect(await Promise.all([count(far), count(client)])).toEqual([up, down]);
    });

    it("delivers what a client wrote just before the scope ended", async () => {
      let received = 0;
      const { options } = await route((socket) => socket.on("data", (chunk) => (received += chunk.length)));
      await withTunnel(options, async (tunnel) => {
        await once((await dial(tunnel)).end(Buffer.alloc(MIB)), "finish");
      });
      await eventually(() => expect(received).toBe(MIB));
    });

    it("resets a client that cannot be put through, says why, and serves the next", async () => {
      const { via, ssh } = await kit.bastion();
      const to = join(kit.folder, "comes-and-goes");
      const service = createServer({ allowHalfOpen: true }, (socket) => socket.pipe(socket));
      await kit.listen(service, to);
      const tunnel = await open({ via, ssh, to });
      service.close();
      const failed = nextEvent(tunnel, "forward-failed");
      await expect(dial(tunnel).then(text)).rejects.toMatchObject({ code: "ECONNRESET" });
      expect((await failed).error.message).toContain(to);
      await once(service.listen(to), "listening");
      expect(await ask(tunnel)).toBe("hello");
    });
  });

  describe("scopes", () => {
    it("share one login, and the end of one does not cut another", async () => {
      const { server, options } = await route();
      const [first, second] = await Promise.all([open(options), open(options)]);
      const [leaving, staying] = await Promise.all([dial(first), dial(second)]);
      expect([await say(leaving, "a"), await say(staying, "b")]).toEqual(["a", "b"]);
      await first.close();
      await expect(withTunnel(options, () => Promise.reject(new Error("mine")))).rejects.toThrow("mine");

      expect([first.signal.aborted, second.signal.aborted, await isFree(first.port)]).toEqual([true, false, true]);
      expect(await say(staying, "c")).toBe("c");
      expect(server.logins()).toBe(1);
      await second[Symbol.asyncDispose]();
      await eventually(async () => expect(await server.sessions()).toBe(0));
    });

    it("go on connecting when another that shares the attempt is aborted", async () => {
      const { options } = await route();
      const stop = new AbortController();
      const [aborted, kept] = [failureOf(openTunnel({ ...options, signal: stop.signal })), open(options)];
      stop.abort();
      expect((await aborted).code).toBe("aborted");
      expect(await ask(await kept)).toBe("hello");
    });

    it("free the port on abort, even if the work ignores it", async () => {
      const { options } = await route();
      const stop = new AbortController();
      let port = 0;
      const scope = withTunnel({ ...options, signal: stop.signal }, async (tunnel) => {
        port = tunnel.port;
        await say(await dial(tunnel), "x");
        await new Promise(() => stop.abort());
      });
      expect((await failureOf(scope)).code).toBe("aborted");
      expect(await isFree(port)).toBe(true);
    });

    it("let Node exit by itself after a return, a throw, an abort and a refusal, with clients connected", async () => {
      await kit.bastion({ name: "jump" });
      const { via, ssh } = await kit.bastion({ config: ["ProxyJump jump"] });
      const { child, finished } = startScript(PROGRAM, [
        "endings",
        JSON.stringify({ via, ssh, to: await kit.service() }),
      ]);
      kit.defer(() => child.kill());
      expect(await finished).toEqual({ code: 0, stdout: "returned thrown aborted unreachable\n", stderr: "" });
    });
  });

  describe("a lost link", () => {
    it("is made again behind the same port after the server restarts", async () => {
      const { server, options } = await route();
      const tunnel = await open(options);
      const before = await dial(tunnel);
      await say(before, "x");
      const [cut, lost] = [once(before, "error"), nextEvent(tunnel, "disconnected")];
      const [failed, back] = [nextEvent(tunnel, "reconnect-failed"), nextEvent(tunnel, "reconnected")];

      await server.stop();
      expect((await lost).error).toMatchObject({ code: "unreachable", host: "bastion", retryable: true });
      expect(await cut).toMatchObject([{ code: "ECONNRESET" }]);
      expect(await failed).toMatchObject({ retrying: true });
      const waiting = ask(tunnel, "came during the outage");
      await server.start();
      await back;
      expect(await waiting).toBe("came during the outage");
    });

    it("is noticed by keepalives when it goes silent", async () => {
      const { via, ssh, server, hostKey } = await kit.bastion({ config: [`HostName ${kit.world.here}`] });
      const wire = await kit.unreliable(server);
      const watchful = { ...ssh, keepaliveInterval: "300ms", keepaliveCount: 2, hostKey: hostKey.fingerprint };
      const tunnel = await open({ via: `${via}:${wire.port}`, ssh: watchful, to: await kit.service() });
      const [lost, back] = [nextEvent(tunnel, "disconnected"), nextEvent(tunnel, "reconnected")];
      wire.cut();
      expect((await lost).error.message).toMatch(/keepalives went unanswered|not responding/);
      await back;
      expect(await ask(tunnel)).toBe("hello");
    });

    it("is not made again to a server whose key has changed", async () => {
      const { server, options } = await route();
      const tunnel = await open(options);
      const gaveUp = new Promise((resolve) =>
        tunnel.on("reconnect-failed", (event) => event.retrying || resolve(event)),
      );
      await server.stop();
      await server.start({ hostKeys: [makeKey()] });
      expect(await gaveUp).toMatchObject({ error: { code: "host-key" } });
      await expect(ask(tunnel)).rejects.toThrow();
      expect(server.logins()).toBe(1);
    });
  });
}
