import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { inspect } from "node:util";
import type { SshOptions } from "drover/ssh";
import { describe, expect, it, vi } from "vitest";
import { acquireConnection, RefusedError } from "../../../src/ssh/connection.js";
import { eventually, failureOf } from "../support/clients.js";
import { makeKey } from "../support/keys.js";
import type { Kit } from "../support/kit.js";

/** Logs in, proves it with a command, and leaves. */
export async function logIn(via: string, ssh: SshOptions): Promise<string> {
  const connection = await acquireConnection(via, ssh);
  return connection
    .exec(["echo", "in"])
    .then(text)
    .finally(() => connection.release());
}

const NETCAT = `const [host, port] = process.argv.slice(2);
require("fs").writeFileSync(__filename + ".pid", String(process.pid));
process.stdin.pipe(require("net").connect({ host, port: Number(port), noDelay: true })).pipe(process.stdout);
setInterval(() => {}, 1000);`;

export function isRunning(pid: number): boolean {
  try {
    process.kill(pid, 0);
    return !existsSync("/proc/self") || !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch {
    return false;
  }
}

export function connectionBehaviour(kit: Kit): void {
  const acquire = async (via: string, ssh: SshOptions) => {
    const connection = await acquireConnection(via, ssh);
    kit.defer(() => connection.release());
    return connection;
  };

  describe("a command", () => {
    it("gets each argument as it was written", async () => {
      const { via, ssh } = await kit.bastion();
      const words = ["two words", "it's", "$HOME", "`id`", "a;b|c", "", "*", "line\nbreak", "back\\slash", "~", "é"];
      const command = await (await acquire(via, ssh)).exec(["printf", "<%s>", ...words]);
      expect(await text(command)).toBe(words.map((word) => `<${word}>`).join(""));
    });

    it("has input, output, standard error and a status", async () => {
      const { via, ssh } = await kit.bastion();
      const connection = await acquire(via, ssh);
      const command = await connection.exec(["sh", "-c", "tr a-z A-Z; echo oops >&2; exit 3"]);
      expect(await text(command.end("shout"))).toBe("SHOUT");
      expect(await command.exit).toEqual({ code: 3, signal: null, stderr: "oops\n" });
      expect((await (await connection.exec(["true"])).exit).code).toBe(0);
    });

    it("has a status that comes long after its input and output have ended", async () => {
      const { via, ssh } = await kit.bastion();
      const command = await (await acquire(via, ssh)).exec(["sh", "-c", "cat; exec >&- 2>&-; sleep 0.3; exit 4"]);
      expect(await text(command.end("echo"))).toBe("echo");
      expect((await command.exit).code).toBe(4);
    });
  });

  describe("a connection", () => {
    it("destroys its streams when the link dies, and connects again on the next use", async () => {
      const { via, ssh, server } = await kit.bastion();
      const connection = await acquire(via, ssh);
      const stream = await connection.exec(["cat"]);
      const died = once(stream, "error");
      await server.stop();
      expect(await died).toMatchObject([{ code: "unreachable", retryable: true }]);
      expect((await stream.exit).code).toBeNull();
      expect(await failureOf(connection.exec(["true"]))).not.toBeInstanceOf(RefusedError);
      await server.start();
      expect(await text(await connection.exec(["echo", "back"]))).toBe("back\n");
    });

    it("still runs commands where forwarding is off, and refuses use after release", async () => {
      const { via, ssh } = await kit.bastion({ forbidsForwarding: true });
      const connection = await acquire(via, ssh);
      expect(await failureOf(connection.forwardUnix(join(kit.folder, "socket")))).toBeInstanceOf(RefusedError);
      const stream = await connection.exec(["cat"]);
      await connection.release();
      expect(stream.destroyed).toBe(true);
      expect((await failureOf(connection.exec(["true"]))).code).toBe("closed");
    });

    it("gives up on a server that never speaks, at its timeout or at once on abort", async () => {
      const { via, ssh } = await kit.bastion({ config: [`HostName ${kit.world.here}`] });
      const silent = createServer((socket) => socket.resume());
      const destination = `${via}:${await kit.listen(silent)}`;
      const error = await failureOf(acquireConnection(destination, { ...ssh, connectTimeout: "200ms" }));
      expect(error).toMatchObject({ code: "unreachable", host: "bastion", retryable: true });

      const stop = new AbortController();
      silent.on("connection", () => stop.abort());
      const aborted = await failureOf(acquireConnection(destination, { ...ssh, connectTimeout: "1h" }, stop.signal));
      expect(aborted.code).toBe("aborted");
      await eventually(async () =>
        expect(await new Promise((done) => silent.getConnections((_, n) => done(n)))).toBe(0),
      );
    });
  });

  describe("a route", () => {
    const chain = async () => ({
      outer: await kit.bastion({ name: "outer" }),
      inner: await kit.bastion({ name: "inner" }),
      last: await kit.bastion({ name: "last", config: ["ProxyJump outer,inner"] }),
    });

    it("follows a ProxyJump chain with each hop's own port, user and key, and closes all of it", async () => {
      const { outer, inner, last } = await chain();
      expect(await logIn("last", last.ssh)).toBe("in\n");
      expect(outer.server.forwards).toEqual([`${inner.server.host}:${inner.server.port}`]);
      expect(inner.server.forwards).toEqual([`${last.server.host}:${last.server.port}`]);
      for (const { server } of [outer, inner, last])
        await eventually(async () => expect(await server.sessions()).toBe(0));
    });

    it.each(["outer", "inner", "last"] as const)("names %s when that hop is down or refuses the key", async (name) => {
      const hosts = await chain();
      await hosts[name].server.stop();
      const down = await failureOf(logIn("last", hosts.last.ssh));
      expect(down).toMatchObject({ code: "unreachable", host: name });
      expect(down.message).toContain(`Cannot reach ${name}`);

      await hosts[name].server.start({ authorized: [makeKey()] });
      const refused = await failureOf(logIn("last", hosts.last.ssh));
      expect(refused).toMatchObject({ code: "auth-failed", host: name, retryable: false });
      expect(refused.message).toContain(`:${hosts[name].server.port}`);
      await eventually(async () => expect(await hosts.outer.server.sessions()).toBe(0));
    });

    it("goes through a ProxyCommand, and ends it afterwards", async () => {
      const script = kit.write("netcat.cjs", NETCAT);
      const { via, ssh } = await kit.bastion({ config: [`ProxyCommand "${process.execPath}" ${script} %h %p`] });
      expect(await logIn(via, ssh)).toBe("in\n");
      await eventually(() => expect(isRunning(Number(readFileSync(`${script}.pid`, "utf8")))).toBe(false));
    });

    it("passes on what a failing ProxyCommand said", async () => {
      const { via, ssh } = await kit.bastion({ config: [`ProxyCommand sh -c 'echo token expired >&2; exit 4'`] });
      const error = await failureOf(logIn(via, ssh));
      expect(error).toMatchObject({ code: "unreachable", host: "bastion" });
      expect(error.message).toContain("token expired");
    });

    it("never lets a name become an option or shell text", async () => {
      const mark = join(kit.folder, "ran");
      const configFile = kit.configure("Host *", `ProxyCommand touch ${mark} %h %r`);
      const ssh = { configFile, transport: kit.world.transport };
      const names = [
        "-oProxyCommand=true",
        "a b",
        "a;true",
        "$(true)",
        "`true`",
        "a\ntrue",
        "a'b",
        "%h",
        "-l@a",
        "$x@a",
      ];
      for (const name of names) expect((await failureOf(logIn(name, ssh))).code).toBe("invalid-input");
      expect((await failureOf(logIn("a", { ...ssh, user: "a;true" }))).code).toBe("invalid-input");
      expect(existsSync(mark)).toBe(false);
    });
  });

  describe("logging in", () => {
    it.each(["ed25519", "ecdsa", "rsa"] as const)("works with a key of type %s given as text", async (type) => {
      const { via, ssh, userKey } = await kit.bastion({ authorized: [makeKey(type)], keyless: true });
      expect(await logIn(via, { ...ssh, keys: [userKey.privateKey.replaceAll("\n", "\r\n")] })).toBe("in\n");
    });

    it("unlocks an encrypted key, and keeps a wrong passphrase and the key out of the error", async () => {
      const { via, ssh, userKey } = await kit.bastion({ authorized: [makeKey("ed25519", "open $esame")] });
      expect(await logIn(via, { ...ssh, passphrase: "open $esame" })).toBe("in\n");
      expect((await failureOf(logIn(via, ssh))).message).toContain("passphrase");
      const error = await failureOf(logIn(via, { ...ssh, passphrase: "hunter2", keys: [userKey.privateKey] }));
      expect(error.code).toBe("auth-failed");
      expect(inspect(error)).not.toMatch(/hunter2|PRIVATE KEY/);
    });

    it("uses a password, and keeps a wrong one out of the error", async () => {
      const { via, ssh } = await kit.bastion({ password: "s3cret 'word'", keyless: true });
      expect(await logIn(via, { ...ssh, password: "s3cret 'word'" })).toBe("in\n");
      const error = await failureOf(logIn(via, { ...ssh, password: "hunter2" }));
      expect(error.code).toBe("auth-failed");
      expect(inspect(error)).not.toContain("hunter2");
    });

    it("does not give the destination's password to a jump host", async () => {
      await kit.bastion({ name: "jump", password: "s3cret 'word'", keyless: true });
      const { via, ssh } = await kit.bastion({ config: ["ProxyJump jump"] });
      expect(await failureOf(logIn(via, { ...ssh, password: "s3cret 'word'" }))).toMatchObject({ host: "jump" });
    });

    it("uses the agent, unless told not to or limited by IdentitiesOnly", async () => {
      const { via, ssh, userKey } = await kit.bastion({ authorized: [makeKey("rsa")], keyless: true });
      vi.stubEnv("SSH_AUTH_SOCK", await kit.world.startAgent([makeKey(), userKey], kit.folder, kit.defer));
      expect(await logIn(via, ssh)).toBe("in\n");
      expect((await failureOf(logIn(via, { ...ssh, agent: false }))).code).toBe("auth-failed");
      kit.configure("IdentitiesOnly yes");
      expect((await failureOf(logIn(via, ssh))).code).toBe("auth-failed");
      kit.configure(`IdentityFile ${kit.write("held.pub", userKey.publicKey)}`);
      expect(await logIn(via, ssh)).toBe("in\n");
    });

    it("gives an agent's key and then the password to a server that wants both", async () => {
      const password = "s3cret 'word'";
      const { via, ssh, userKey } = await kit.bastion({ password, twoStep: true, keyless: true });
      const agent = await kit.world.startAgent([userKey], kit.folder, kit.defer);
      expect(await logIn(via, { ...ssh, agent, password })).toBe("in\n");
    });

    it("goes on to key files when the agent has gone", async () => {
      const { via, ssh } = await kit.bastion();
      expect(await logIn(via, { ...ssh, agent: join(kit.folder, "stale") })).toBe("in\n");
    });

    it("names a key file or a configuration that is not there", async () => {
      const { via, ssh } = await kit.bastion();
      for (const wrong of [{ keys: ["~/nothing"] }, { configFile: "~/nothing" }]) {
        const error = await failureOf(logIn(via, { ...ssh, ...wrong }));
        expect([error.code, error.message]).toEqual([
          "invalid-input",
          expect.stringContaining(`${kit.folder}/nothing`),
        ]);
      }
    });
  });
}
