import { once } from "node:events";
import { connect } from "node:net";
import { Duplex } from "node:stream";
import { messageOf } from "../../base/errors.js";
import { untilAborted } from "../../base/wait.js";
import type { Hop } from "../config/route.js";
import { unreachable } from "../errors.js";
import { startCommand } from "../shell.js";

const STDERR_CHARACTERS = 2000;

function runProxyCommand(command: string): Duplex {
  const { child, stop } = startCommand(process.platform === "win32" ? command : `exec ${command}`, "pipe");
  const { stdin, stdout, stderr } = child;
  let said = "";
  const socket = new Duplex({
    read: () => stdout?.resume(),
    // A failed write is left to the command's exit, which explains it better.
    write: (chunk, _encoding, done) => stdin?.write(chunk, () => done()),
    final: (done) => stdin?.end(() => done()),
    destroy: (error, done) => void stop().then(() => done(error)),
  });
  stdin?.on("error", () => {});
  stdout?.on("data", (chunk: Buffer) => socket.push(chunk) || stdout.pause());
  stderr?.on("data", (chunk: Buffer) => {
    said = (said + chunk.toString()).slice(-STDERR_CHARACTERS);
  });
  child.on("error", (error) => socket.destroy(error));
  child.on("close", (code, signal) => {
    socket.destroy(new Error(`its ProxyCommand ended with ${signal ?? `status ${code}`}${said && `: ${said}`}`));
  });
  return socket;
}

const FAMILIES: Record<string, number> = { inet: 4, inet6: 6 };

/** The byte stream to the first hop: its ProxyCommand, or else TCP. */
export async function dialFirstHop(hop: Hop, signal: AbortSignal): Promise<Duplex> {
  const { settings } = hop;
  const proxy = settings.given("proxycommand");
  if (proxy) return runProxyCommand(settings.expand(proxy.raw, proxy));
  const socket = connect({
    host: settings.hostName,
    port: settings.port,
    family: FAMILIES[settings.choice("addressfamily") ?? ""],
    localAddress: settings.get("bindaddress")?.words[0],
    noDelay: true,
  });
  try {
    await untilAborted(once(socket, "connect"), signal);
    return socket;
  } catch (error) {
    socket.destroy();
    if (signal.aborted) throw error;
    // A name with several addresses fails with one error for each.
    const reasons: unknown[] = error instanceof AggregateError ? error.errors : [error];
    throw unreachable(hop, reasons.map(messageOf).join(", "), error);
  }
}
