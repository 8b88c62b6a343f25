#!/usr/bin/env node
// The only file that touches the process: its arguments, streams, signals and exit code.
import { constants } from "node:os";
import { formatFailure } from "./failure.js";
import { run } from "./run.js";

// npx passes on the Ctrl-C that the terminal has already sent to this process too.
const ECHO_MS = 500;

const { stdin, stdout, stderr } = process;
const stopping = new AbortController();
let firstSignalAt = 0;
let forcedCode: number | undefined;

for (const name of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
  process.on(name, () => {
    forcedCode = 128 + constants.signals[name];
    if (!stopping.signal.aborted) {
      firstSignalAt = Date.now();
      stopping.abort();
    } else if (Date.now() - firstSignalAt > ECHO_MS) {
      stderr.write("\nQuit at once. A step may be half done: run the same command again to finish it.\n");
      process.exit(forcedCode);
    }
  });
}

// A driver or store of the user's own may throw where nothing awaits it.
process.on("uncaughtException", (error) => {
  stderr.write(formatFailure(error));
  process.exit(1);
});

// A reader that has left, as `head` does, must not stop a rollout halfway.
stderr.on("error", () => {});
stdout.on("error", (error: NodeJS.ErrnoException) => {
  if (error.code === "EPIPE") return;
  stderr.write(`Error: The output cannot be written: ${error.message}\n`);
  forcedCode ??= 1;
});

const code = await run(process.argv.slice(2), { stdin, stdout, stderr, signal: stopping.signal });
await Promise.all(
  [stdout, stderr].map((stream) => new Promise((flushed) => stream.write("", () => setImmediate(flushed)))),
);
// A module of the user's own may have left a connection open.
process.exit(forcedCode ?? code);
