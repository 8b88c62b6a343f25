import { existsSync } from "node:fs";
import { relative, resolve } from "node:path";
import type { Command } from "commander";
import { type DiscoveredGuest, formatDiscovery, printable } from "drover";
import { formatFleet } from "drover/yaml";
import type { App, Project } from "../app.js";
import { refuse } from "../failure.js";
import { filePath, repeated, subcommand } from "../flags.js";
import { createYamlFile } from "../new-file.js";
import { EXIT, type Reply } from "../terminal.js";

interface Flags {
  out?: string;
  match?: string[];
  host?: string[];
  tag?: string[];
}

const toPattern = (glob: string): RegExp =>
  new RegExp(`^${glob.replace(/[\\^$.+?()[\]{}|]/g, "\\$&").replace(/\*+/g, ".*")}$`, "s");

function filterOf({ match, host: hosts, tag: wanted }: Flags): (guest: DiscoveredGuest) => boolean {
  const patterns = match?.map(toPattern);
  return ({ name, host, tags }) =>
    (patterns?.some((pattern) => pattern.test(name)) ?? true) &&
    (hosts?.some((it) => it === host) ?? true) &&
    (wanted?.some((tag) => tags.includes(tag)) ?? true);
}

async function importFleet(app: App, project: Project, name: string, flags: Flags): Promise<Reply> {
  const { cluster, fleets, signal, style } = project;
  const listed = fleets.paths.flat().map((path) => resolve(path));
  const discovery = await cluster.discover({ name, filter: filterOf(flags), signal });
  if ((flags.match ?? flags.host ?? flags.tag) && !discovery.fleet.vms?.length && discovery.skipped.length === 0)
    refuse(["No guest matches, so no file was written.", ...discovery.warnings].join(" "));
  const missing = listed.find((path) => /\.ya?ml$/i.test(path) && !existsSync(path));
  const file = flags.out ?? missing ?? resolve(`${name}.yaml`);
  await createYamlFile(file, "fleet", formatFleet(discovery.fleet));
  const next = listed.includes(file) ? "Next," : `Next, add ${relative(".", file)} to fleets in ${app.configFile}, and`;
  const advice = printable(`Wrote ${relative(app.folder, file)}. ${next} run drover apply to adopt them.`);
  return {
    data: { file, ...discovery },
    text: `${formatDiscovery(discovery, style)}\n${advice}`,
    exitCode: discovery.warnings.length > 0 ? EXIT.failure : EXIT.success,
  };
}

export function addImport(program: Command, app: App): void {
  const examples = ["import", "import shop --match 'web-*' --match db --out shop.yaml"];
  subcommand(program, "import", "Write a fleet file that adopts the VMs you have", ...examples)
    .argument("[name]", "the new fleet's name", "estate")
    .option("--out <file>", "by default the first missing file of fleets, or else NAME.yaml", filePath)
    .option("--match <pattern>", "only guests with this name, where * is any text; can be repeated", repeated)
    .option("--host <host>", "only guests on this host; can be repeated", repeated)
    .option("--tag <tag>", "only guests with this tag; can be repeated", repeated)
    .action((name: string, flags: Flags) => app.open((project) => importFleet(app, project, name, flags)));
}
