import { spawn } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, connect, createServer, type NetConnectOpts, type Socket } from "node:net";
import { join } from "node:path";
import ssh2, { type AuthContext, type AuthenticationType, type Connection, type ServerChannel } from "ssh2";
import type { TestKey } from "./keys.js";
import type { Defer, ServerSpec, TestServer, World } from "./world.js";

const USER = "tester";

function bridge(target: NetConnectOpts, accept: () => ServerChannel, reject: () => void, client: Connection): void {
  const socket = connect({ ...target, allowHalfOpen: true, noDelay: true });
  const drop = (): void => void socket.destroy();
  client.setMaxListeners(0).once("close", drop);
  socket.once("close", () => client.off("close", drop));
  socket.once("error", reject).once("connect", () => {
    const channel = accept();
    socket.off("error", reject).on("error", () => channel.close());
    // Ending one of ssh2's server channels would close it both ways.
    channel.pipe(socket).pipe(channel, { end: false });
    socket.on("end", () => channel.write("", () => channel.eof()));
    socket.on("close", () => channel.writable && channel.write("", () => channel.close()));
    channel.on("close", () => socket.destroySoon());
  });
}

function runCommand(channel: ServerChannel, command: string): void {
  const child = spawn("/bin/sh", ["-c", command]);
  channel.pipe(child.stdin.on("error", () => {}));
  child.stdout.pipe(channel, { end: false });
  child.stderr.pipe(channel.stderr, { end: false });
  child.on("close", (code, signal) => {
    if (signal) channel.exit(signal.slice(3));
    else channel.exit(code ?? 0);
    channel.end();
  });
}

function authenticator(spec: ServerSpec): (context: AuthContext) => void {
  let allowed: AuthenticationType[] = spec.password && !spec.twoStep ? ["publickey", "password"] : ["publickey"];
  return (context) => {
    if (context.username !== USER || !allowed.includes(context.method)) return context.reject(allowed);
    if (context.method === "password" && context.password === spec.password) return context.accept();
    if (context.method !== "publickey") return context.reject(allowed);
    const key = spec.authorized.find(({ parsed }) => parsed.getPublicSSH().equals(context.key.data));
    if (key && !context.signature) return context.accept();
    if (key?.parsed.verify(context.blob!, context.signature!, context.hashAlgo) !== true)
      return context.reject(allowed);
    if (!spec.twoStep) return context.accept();
    allowed = ["password"];
    context.reject(allowed, true);
  };
}

async function startServer(initial: ServerSpec, _folder: string, defer: Defer): Promise<TestServer> {
  let spec = initial;
  let logins = 0;
  const sockets = new Set<Socket>();
  const forwards: string[] = [];

  const serve = (client: Connection): void => {
    client.on("error", () => {}).on("authentication", authenticator(spec));
    client.on("ready", () => logins++);
    client.on("session", (accept) => accept().on("exec", (run, _reject, { command }) => runCommand(run(), command)));
    // With no listener, ssh2 answers that forwarding is prohibited.
    if (spec.forbidsForwarding) return;
    client.on("tcpip", (accept, reject, { destIP, destPort }) => {
      forwards.push(`${destIP}:${destPort}`);
      if (destIP !== "127.0.0.1" && !destIP.endsWith(".internal")) reject();
      else bridge({ host: "127.0.0.1", port: destPort }, accept, reject, client);
    });
    client.on("openssh.streamlocal", (accept, reject, info) =>
      bridge({ path: info.socketPath }, accept, reject, client),
    );
  };
  const listener = createServer({ noDelay: true }, (socket) => {
    sockets.add(socket.on("close", () => sockets.delete(socket)));
    new ssh2.Server({ hostKeys: spec.hostKeys.map((key) => key.privateKey) }, serve).injectSocket(socket);
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  const { port } = listener.address() as AddressInfo;

  const stop = async (): Promise<void> => {
    for (const socket of sockets) socket.destroy();
    await new Promise((resolve) => listener.close(resolve));
  };
  defer(stop);
  return {
    host: "127.0.0.1",
    port,
    user: USER,
    forwards,
    logins: () => logins,
    sessions: async () => sockets.size,
    stop,
    async start(changes) {
      spec = { ...spec, ...changes };
      await once(listener.listen(port, "127.0.0.1"), "listening");
    },
  };
}

async function startAgent(keys: TestKey[], folder: string, defer: Defer): Promise<string> {
  const listener = createServer((socket) => {
    const agent = new ssh2.AgentProtocol(false);
    socket
      .on("error", () => {})
      .pipe(agent)
      .pipe(socket);
    agent.on("identities", (request) =>
      agent.getIdentitiesReply(
        request,
        keys.map((key) => key.parsed),
      ),
    );
    agent.on("sign", (request, wanted, data, { hash }) => {
      const key = keys.find(({ parsed }) => parsed.getPublicSSH().equals(wanted.getPublicSSH()))!;
      agent.signReply(request, key.parsed.sign(data, hash));
    });
  });
  const path = join(folder, "agent");
  await once(listener.listen(path), "listening");
  defer(() => listener.close());
  return path;
}

/** ssh2's own server, on loopback. It dials only 127.0.0.1, which any name under `.internal` also means. */
export const inProcess: World = { transport: "ssh2", here: "127.0.0.1", startServer, startAgent };
