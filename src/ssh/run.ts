import { constants } from "node:os";
import { DroverError } from "../base/errors.js";
import { parse } from "../base/schema.js";
import { untilAborted } from "../base/wait.js";
import { acquireConnection } from "./connection.js";
import { type SshOptions, sshOptionsSchema } from "./options.js";
import { STDERR_BYTES } from "./stream.js";

export interface Command {
  command: readonly string[];
  input?: string | undefined;
  maxOutputBytes: number;
}

export interface Finished {
  exitCode: number;
  stdout: string;
  /** Only its end is kept. */
  stderr: string;
  truncated?: boolean;
}

export const checkSshOptions = (options: unknown): SshOptions => parse(sshOptionsSchema, options, "The SSH options");

/** Logs in, runs one program once, and logs out. `onStart` is called once the program may have started. */
export async function runOverSsh(
  destination: string,
  options: SshOptions,
  { command, input = "", maxOutputBytes }: Command,
  { signal, onStart }: { signal: AbortSignal; onStart(): void },
): Promise<Finished> {
  const connection = await acquireConnection(destination, options, signal);
  try {
    onStart();
    const stream = await connection.exec(command, signal);
    const kept: Buffer[] = [];
    let bytes = 0;
    // The rest is read and dropped, or the program would stall on a full pipe.
    stream.on("data", (chunk: Buffer) => {
      if (bytes < maxOutputBytes) kept.push(chunk);
      bytes += chunk.length;
    });
    await untilAborted(new Promise((resolve) => stream.once("close", resolve).end(input)), signal);
    const { code, signal: name, stderr } = await stream.exit;
    if (code === null && name === null)
      throw new DroverError("unreachable", `The connection to ${destination} ended before the program did.`);
    const number: number = Reflect.get(constants.signals, `SIG${name?.replace(/^SIG/, "")}`) ?? 0;
    const truncated = bytes > maxOutputBytes || Buffer.byteLength(stderr) >= STDERR_BYTES;
    const stdout = Buffer.concat(kept).toString("utf8", 0, maxOutputBytes);
    return { exitCode: code ?? 128 + number, stdout, stderr, ...(truncated && { truncated }) };
  } finally {
    await connection.release();
  }
}
