import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { onTestFinished } from "vitest";

export interface Relay {
  port: number;
  /** The next request that matches reaches the server, but its connection is cut instead of its reply. */
  loseReplyTo: RegExp | undefined;
  /** Passes nothing on. */
  isSilent: boolean;
  /** Resets every new connection. */
  isDown: boolean;
  cutAll(): void;
}

/** Stands between a client and a server on loopback, for the length of one test. */
export async function startRelay(serverPort: number): Promise<Relay> {
  const sockets = new Set<Socket>();
  const server = createServer((near) => {
    if (relay.isDown) return void near.resetAndDestroy();
    const far = connect(serverPort, "127.0.0.1");
    let isDoomed = false;
    for (const socket of [near, far]) {
      sockets.add(socket);
      socket.on("error", () => undefined).on("close", () => [near.destroy(), far.destroy()]);
    }
    near.on("data", (chunk) => {
      if (relay.loseReplyTo?.test(String(chunk))) [isDoomed, relay.loseReplyTo] = [true, undefined];
      if (!relay.isSilent) far.write(chunk);
    });
    far.on("data", (chunk) => (isDoomed ? near.destroy() : near.write(chunk)));
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const relay: Relay = {
    port: (server.address() as AddressInfo).port,
    loseReplyTo: undefined,
    isSilent: false,
    isDown: false,
    cutAll() {
      for (const socket of sockets) socket.destroy();
    },
  };
  onTestFinished(() => {
    relay.cutAll();
    server.close();
  });
  return relay;
}
