import { createInterface } from "node:readline";
import type { Readable, Writable } from "node:stream";
import { DroverError, type PlanFormatOptions, printable } from "drover";

type Output = Writable & { isTTY?: boolean; columns?: number };

/** What the command has of its process. */
export interface Streams {
  stdin: Readable & { isTTY?: boolean };
  stdout: Output;
  stderr: Output;
  /** Fires at the first Ctrl-C. */
  signal: AbortSignal;
}

/** The exit codes. A signal gives 128 and its number. */
export const EXIT = { success: 0, failure: 1, attention: 2 } as const;

/** How a subcommand ends: `data` for `--json`, or else `text`. */
export interface Reply {
  data: unknown;
  text: string;
  exitCode?: number;
  /** Why it did not reach its goal. The exit code is then 1. */
  error?: unknown;
}

/** The library styles text for standard output unless it is told otherwise. */
export function styleFor(stream: Output): PlanFormatOptions {
  const isTerminal = stream.isTTY === true && process.env.TERM !== "dumb";
  return {
    color: isTerminal && !process.env.NO_COLOR,
    width: (isTerminal && stream.columns) || Number.POSITIVE_INFINITY,
  };
}

/** JSON leaves some characters raw that a terminal acts on. Their escapes read back as the same text. */
export const toJson = (data: unknown): string => `${printable(JSON.stringify(data, undefined, 2))}\n`;

/** Resolves only if a person at the terminal agrees. */
export async function confirm({ stdin, stderr, signal }: Streams, question: string): Promise<void> {
  if (!stdin.isTTY || !stderr.isTTY)
    throw new DroverError(
      "aborted",
      "Nothing was changed, since there is no terminal to ask on. Add --yes to go ahead.",
    );
  stderr.write(`${printable(question)} Type yes to go ahead: `);
  // Without line editing of its own, readline leaves Ctrl-C to the terminal.
  const lines = createInterface({ input: stdin, terminal: false, signal });
  const { value: answer = "" } = await lines[Symbol.asyncIterator]().next();
  lines.close();
  stderr.write("\n");
  if (!/^y(es)?$/i.test(answer.trim())) throw new DroverError("aborted", "Nothing was changed.");
}
