// The options that several subcommands share.
import { resolve } from "node:path";
import { type Command, InvalidArgumentError, Option } from "commander";
import type { LossPermission } from "drover";
import { loadAllowDataLoss } from "drover/yaml";
import { parseDocument } from "yaml";

export const examples = (...lines: string[]): string =>
  `\nExamples:\n${lines.map((line) => `  drover ${line}`).join("\n")}`;

/** Adds a subcommand whose help ends in examples. */
export const subcommand = (parent: Command, usage: string, description: string, ...lines: string[]): Command =>
  parent
    .command(usage)
    .description(description)
    .addHelpText("after", examples(...lines));

export const repeated = (value: string, earlier: string[] = []): string[] => [...earlier, value];

/** Arguments are parsed before the command moves to the configuration's folder. */
export const filePath = (path: string): string => resolve(path);

/** Commander would keep the last value and drop the others without a word. */
export function single(value: string, earlier: string | undefined): string {
  if (earlier !== undefined) throw new InvalidArgumentError("Give this option once.");
  return value;
}

export function count(text: string): number {
  if (!/^\d+$/.test(text)) throw new InvalidArgumentError("Expected a whole number.");
  return Number(text);
}

export const fleetOption = (): Option =>
  new Option("--fleet <name>", "the fleet, if the configuration has several").argParser(single);

export const noteOption = (): Option => new Option("--note <text>", "why this is done, for the history");

export const yesOption = (): Option => new Option("-y, --yes", "go ahead without asking");

export interface ChangeFlags {
  yes?: boolean;
  dryRun?: boolean;
  note?: string;
}

export const withChangeFlags = (command: Command): Command =>
  command.addOption(yesOption()).option("--dry-run", "only show what it would do").addOption(noteOption());

export interface MemberFlags {
  fleet?: string;
  group?: string;
  key?: string[];
}

export const withMemberFlags = (command: Command): Command =>
  command
    .addOption(fleetOption())
    .option("--group <name>", "only this group", single)
    .option("--key <key>", "only this VM; can be repeated", repeated);

type Permission = string | LossPermission;

export interface LossFlags {
  allowDataLoss?: Permission[];
  allowDataLossFile?: string[];
}

/** It takes the entry that a refusal names, as it is printed there. The library checks its fields. */
function addPermission(text: string, earlier: Permission[] = []): Permission[] {
  if (!/^\s*[{"]/.test(text)) return [...earlier, text];
  const entry = parseDocument(text);
  if (entry.errors.length > 0)
    throw new InvalidArgumentError("Expected a key, or an entry such as '{ group: web, rootDisk: true }'.");
  return [...earlier, entry.toJS()];
}

export const withLossFlags = (command: Command): Command =>
  command
    .option(
      "--allow-data-loss <entry>",
      "a key that may lose anything, or an entry such as '{ key: db, disks: [logs] }'; can be repeated",
      addPermission,
    )
    .option(
      "--allow-data-loss-file <file>",
      "a YAML list of such entries; can be repeated",
      (file, earlier?: string[]) => repeated(filePath(file), earlier),
    );

/** `undefined` if neither option is given. */
export async function permissionsOf(flags: LossFlags): Promise<Permission[] | undefined> {
  const { allowDataLoss: entries, allowDataLossFile: files } = flags;
  if (!entries && !files) return undefined;
  return [entries ?? [], ...(await Promise.all((files ?? []).map((file) => loadAllowDataLoss(file))))].flat();
}
