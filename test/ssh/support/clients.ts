import { spawn } from "node:child_process";
import { once } from "node:events";
import { connect, createServer, type Socket } from "node:net";
import type { Duplex } from "node:stream";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import type { Tunnel, TunnelEvents } from "drover/ssh";
import { vi } from "vitest";
import { type DroverError, isDroverError } from "../../../src/base/errors.js";

export async function dial({ host, port }: { host: string; port: number }): Promise<Socket> {
  const socket = connect({ host, port, allowHalfOpen: true });
  await once(socket, "connect");
  return socket.on("error", () => {});
}

/** Sends a word and gives the first reply, leaving the connection open. */
export async function say(socket: Duplex, word: string): Promise<string> {
  socket.write(word);
  return String((await once(socket, "data"))[0]);
}

/** Connects, sends a word, half-closes, and gives the whole reply. */
export async function ask(tunnel: { host: string; port: number }, word = "hello"): Promise<string> {
  return text((await dial(tunnel)).end(word));
}

export async function isFree(port: number): Promise<boolean> {
  const server = createServer().listen(port, "127.0.0.1");
  return once(server, "listening").then(
    () => new Promise((resolve) => server.close(() => resolve(true))),
    () => false,
  );
}

export async function failureOf(work: Promise<unknown>): Promise<DroverError> {
  const error = await work.then(
    () => new Error("It did not fail."),
    (reason: unknown) => reason,
  );
  if (isDroverError(error)) return error;
  throw error;
}

export function nextEvent<Name extends keyof TunnelEvents>(tunnel: Tunnel, name: Name): Promise<TunnelEvents[Name]> {
  return new Promise((resolve) => tunnel.on(name, resolve));
}

export const eventually = <T>(check: () => T | Promise<T>): Promise<T> =>
  vi.waitFor(check, { timeout: 40_000, interval: 20 });

/** Starts a TypeScript file as a program of its own. `finished` settles only if it exits by itself. */
export function startScript(file: URL, args: string[]) {
  const child = spawn(process.execPath, ["--expose-gc", "--import", "tsx", fileURLToPath(file), ...args]);
  const said = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"] as const) {
    child[name].on("data", (chunk) => {
      said[name] += chunk;
    });
  }
  return { child, finished: once(child, "close").then(([code]) => ({ code: code as number | null, ...said })) };
}
