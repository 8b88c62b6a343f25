import { spawn } from "node:child_process";
import { once } from "node:events";
import type { Command } from "commander";
import type { HookContext, MaintainOptions } from "drover";
import type { App } from "../app.js";
import { change } from "../change.js";
import { count, single, subcommand } from "../flags.js";
import { type DrainFlags, withDrainFlags } from "./hosts.js";

interface Flags extends DrainFlags, Pick<MaintainOptions, "runId" | "atOnce" | "hostTimeout"> {
  run: string;
  ready?: string;
}

/** Gives the exit code or the signal. The host's name goes in the environment, where no shell reads it as code. */
async function runShell(app: App, command: string, host: string, { signal }: HookContext): Promise<number | string> {
  const env = { ...process.env, DROVER_HOST: host };
  const child = spawn(command, { shell: true, cwd: app.folder, env, signal, stdio: ["ignore", "pipe", "pipe"] });
  for (const output of [child.stdout, child.stderr]) output.on("data", (chunk) => app.streams.stderr.write(chunk));
  // Not "close": a connection that ssh keeps in the background holds the pipes open.
  const [code, killedBy] = await once(child, "exit");
  return code ?? killedBy;
}

export function addMaintain(program: Command, app: App): void {
  const example = `maintain hv1 hv2 --run-id 2030-01 --run './patch.sh "$DROVER_HOST"'`;
  withDrainFlags(
    subcommand(program, "maintain <hosts...>", "Drain hosts in turn, and run your command for each", example),
  )
    .requiredOption("--run <command>", "a shell command for each drained host, whose name is in $DROVER_HOST", single)
    .requiredOption("--run-id <id>", "names this round; a rerun with the same id skips the hosts that are done")
    .option("--ready <command>", "a shell command that succeeds once the host is back", single)
    .option("--at-once <count>", 'how many hosts are out together, or "auto" (default: 1)', (it) =>
      it === "auto" ? it : count(it),
    )
    .option("--host-timeout <duration>", "how long to wait for a host to be back (default: 15m)")
    .action((hosts: string[], { yes, run, ready: readyCommand, ...flags }: Flags) =>
      app.open(async ({ cluster, fleets }) => {
        const work = async (host: string, context: HookContext): Promise<void> => {
          const ending = await runShell(app, run, host, context);
          if (ending !== 0) throw new Error(`The command of --run ended with ${ending}.`);
        };
        const ready: MaintainOptions["ready"] = async (host, context) =>
          readyCommand === undefined || (await runShell(app, readyCommand, host, context)) === 0;
        const request = { ...flags, ready, fleets: await fleets.all() };
        return change(
          app,
          { yes, ...flags },
          {
            question: `Drain ${hosts.join(", ")} in turn, and run the command for each?`,
            run: (options) => cluster.maintain(hosts, work, { ...request, ...options }),
            needsConsent: ({ skipped }) => hosts.some((host) => !skipped.includes(host)),
          },
        );
      }),
    );
}
