import { Command, CommanderError } from "commander";
import { DroverError, printable } from "drover";
import { version } from "../../package.json";
import { App } from "./app.js";
import { addApply } from "./commands/apply.js";
import { addFailover } from "./commands/failover.js";
import { addGuest } from "./commands/guest.js";
import { addHosts } from "./commands/hosts.js";
import { addImport } from "./commands/import.js";
import { addInit } from "./commands/init.js";
import { addLifecycle } from "./commands/lifecycle.js";
import { addMaintain } from "./commands/maintain.js";
import { addOwnership } from "./commands/ownership.js";
import { addSnapshot } from "./commands/snapshot.js";
import { addStatus } from "./commands/status.js";
import { addStorage } from "./commands/storage.js";
import { describeFailure, formatFailure } from "./failure.js";
import { examples } from "./flags.js";
import { EXIT, type Reply, type Streams, toJson } from "./terminal.js";

const SECTIONS = {
  "Getting started:": [addInit, addImport],
  "Changing a fleet:": [addApply, addLifecycle, addSnapshot, addOwnership, addStorage],
  "Looking:": [addStatus, addGuest],
  "Working on hosts:": [addHosts, addMaintain, addFailover],
};

function createProgram({ stdout, stderr }: Streams): Command {
  return new Command("drover")
    .description("Runs fleets of VMs on libvirt, Proxmox VE and OpenStack.")
    .version(version)
    .option("--config <file>", "the configuration", "drover.yaml")
    .option("--json", "print the result as JSON")
    .configureHelp({ showGlobalOptions: true, minWidthToWrap: 12, subcommandTerm: (command) => command.name() })
    .configureOutput({
      writeOut: (text) => stdout.write(text),
      writeErr: (text) => stderr.write(text),
      outputError: () => {},
    })
    .helpCommand("help [command]", "Show a command's options and examples")
    .exitOverride()
    .addHelpText("after", examples("init hv1 hv2 hv3", "import", "apply", "status", "help drain"));
}

function replyTo(error: unknown): Reply | undefined {
  if (!(error instanceof CommanderError)) return { data: {}, text: "", error };
  // Commander has printed the help or the version.
  if (error.exitCode === 0) return undefined;
  const fault = error.code === "commander.help" ? "Name a command." : error.message.replace(/^error: /, "");
  return replyTo(new DroverError("invalid-input", `${printable(fault)}\nSee --help.`));
}

/** Runs the command, and gives its exit code. It never rejects. */
export async function run(args: readonly string[], streams: Streams): Promise<number> {
  const program = createProgram(streams);
  const app = new App(streams, () => program.opts());
  for (const [heading, parts] of Object.entries(SECTIONS)) {
    program.commandsGroup(heading);
    for (const add of parts) add(program, app);
  }
  const reply = await program.parseAsync(args, { from: "user" }).then(() => app.reply, replyTo);
  if (!reply) return EXIT.success;

  const { data, text, error, exitCode = EXIT.success } = reply;
  if (app.isJson) streams.stdout.write(toJson(error ? { ...Object(data), error: describeFailure(error) } : data));
  else if (text) streams.stdout.write(`${text}\n`);
  if (error) streams.stderr.write(formatFailure(error));
  return error ? EXIT.failure : exitCode;
}
