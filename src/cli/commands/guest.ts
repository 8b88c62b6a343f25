import { addAbortSignal } from "node:stream";
import { text as readAll } from "node:stream/consumers";
import { stripVTControlCharacters } from "node:util";
import type { Command } from "commander";
import { printable } from "drover";
import type { App, Project } from "../app.js";
import { fleetOption, subcommand } from "../flags.js";
import type { Reply } from "../terminal.js";

interface ExecFlags {
  fleet?: string;
  stdin?: boolean;
  timeout?: string;
  user?: string;
}

/** A console is full of colours and cursor moves, which would only be noise as escapes. */
const plain = (text: string): string => printable(stripVTControlCharacters(text).replace(/\r+\n/g, "\n"));

async function exec(app: App, project: Project, key: string, command: string[], flags: ExecFlags): Promise<Reply> {
  const { cluster, fleets, signal } = project;
  const fleet = await fleets.existing({ ...flags, key });
  const input = flags.stdin ? await readAll(addAbortSignal(signal, app.streams.stdin)) : undefined;
  const ssh = flags.user === undefined ? undefined : { user: flags.user };
  const data = await cluster.exec(fleet, key, command, { input, ssh, timeout: flags.timeout, signal });
  for (const name of app.isJson ? [] : (["stdout", "stderr"] as const)) {
    const stream = app.streams[name];
    stream.write(stream.isTTY ? plain(data[name]) : data[name]);
  }
  // A process keeps 8 bits of its exit code, which would turn a Windows guest's 256 into success.
  return { data, text: "", exitCode: data.exitCode >= 0 && data.exitCode < 256 ? data.exitCode : 255 };
}

export function addGuest(program: Command, app: App): void {
  subcommand(program, "log <key>", "Show the end of a VM's boot log", "log web-1")
    .addOption(fleetOption())
    .action((key: string, flags: { fleet?: string }) =>
      app.open(async ({ cluster, fleets, signal }) => {
        const log = await cluster.bootLog(await fleets.existing({ ...flags, key }), key, { signal });
        return { data: { key, log }, text: plain(log).trimEnd() };
      }),
    );

  const examples = ["exec web-1 -- uname -a", "exec db-1 --stdin -- psql < report.sql"];
  subcommand(program, "exec <key> <command...>", "Run a program in a VM, and exit with its code", ...examples)
    .addOption(fleetOption())
    .option("--stdin", "give it this command's standard input, as text")
    .option("--timeout <duration>", "how long to wait for it (default: 1m)")
    .option("--user <name>", "the SSH user, for a VM without a guest agent")
    .action((key: string, command: string[], flags: ExecFlags) =>
      app.open((project) => exec(app, project, key, command, flags)),
    );
}
