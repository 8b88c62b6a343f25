import { once } from "node:events";
import { Agent, createServer, get, type IncomingMessage } from "node:http";
import { createServer as createHttpsServer } from "node:https";
import type { Socket } from "node:net";
import { text } from "node:stream/consumers";
import { connect as connectTls } from "node:tls";
import { Client } from "undici";
import { describe, expect, it } from "vitest";
import { createDialer } from "../../../src/ssh/dialer.js";
import { createAuthority } from "../../lab/certificates.js";
import { eventually, failureOf, say } from "../support/clients.js";
import type { Kit } from "../support/kit.js";

export function dialerBehaviour(kit: Kit): void {
  const { here } = kit.world;
  const start = async () => {
    const { via, ssh, server } = await kit.bastion();
    const dialer = createDialer({ via, ssh });
    kit.defer(() => dialer.close());
    return { dialer, server };
  };

  describe("a dialer", () => {
    it("connects at its first use, and closes with its streams", async () => {
      const { dialer, server } = await start();
      const port = Number((await kit.service()).split(":")[1]);
      expect(await server.sessions()).toBe(0);
      const streams = await Promise.all([dialer.dial(here, port), dialer.dial(here, port)]);
      expect([await say(streams[1], "x"), server.logins()]).toEqual(["x", 1]);
      await dialer.close();
      expect(streams.map((stream) => stream.destroyed)).toEqual([true, true]);
      expect((await failureOf(dialer.dial(here, port))).code).toBe("closed");
      await eventually(async () => expect(await server.sessions()).toBe(0));
    });

    it("carries TLS that is checked against the real name, and undici on top", async () => {
      const { dialer } = await start();
      const authority = createAuthority();
      const body = "x".repeat(3_000_000);
      const port = await kit.listen(
        createHttpsServer(authority.issue(["api.internal"]), (_, reply) => reply.end(body)),
      );
      const secure = async (servername: string) => {
        const socket = connectTls({ socket: await dialer.dial(here, port), servername, ca: authority.ca });
        await once(socket, "secureConnect");
        return socket;
      };
      await expect(secure("other.internal")).rejects.toMatchObject({ code: "ERR_TLS_CERT_ALTNAME_INVALID" });
      const client = new Client("https://api.internal", {
        connect: (_, done) => void secure("api.internal").then((socket) => done(null, socket)),
      });
      for (const path of ["/1", "/2"]) {
        expect((await (await client.request({ method: "GET", path })).body.text()).length).toBe(body.length);
      }
      await client.close();
    });

    it("serves node:http with reuse, a server that hangs up, and timeouts", async () => {
      const { dialer, server } = await start();
      const web = createServer((request, reply) => request.url === "/hang" || reply.end("ok"));
      const port = await kit.listen(web);
      const agent = Object.assign(new Agent({ keepAlive: true }), {
        createConnection: (_: unknown, done: (error: null, socket: Socket) => void) =>
          void dialer.dial(here, port).then((stream) => done(null, stream as Socket)),
      });
      const fetchText = async (): Promise<string> =>
        text((await once(get({ agent, host: here, port }), "response"))[0] as IncomingMessage);
      expect([await fetchText(), await fetchText()]).toEqual(["ok", "ok"]);
      expect(server.forwards).toHaveLength(1);

      web.closeIdleConnections();
      await eventually(() => expect(Object.keys(agent.freeSockets)).toEqual([]));
      const hanging = get({ agent, host: here, port, path: "/hang" }).setTimeout(50);
      await once(hanging, "timeout");
      hanging.on("error", () => {}).destroy();
    });
  });
}
