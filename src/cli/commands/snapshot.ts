import type { Command } from "commander";
import { assertLossAllowed, formatTable, type Result } from "drover";
import type { App, Project } from "../app.js";
import { change } from "../change.js";
import {
  type ChangeFlags,
  type LossFlags,
  type MemberFlags,
  permissionsOf,
  subcommand,
  withChangeFlags,
  withLossFlags,
  withMemberFlags,
} from "../flags.js";
import type { Reply } from "../terminal.js";

type Flags = ChangeFlags & MemberFlags & LossFlags;

async function list({ cluster, fleets, signal, style }: Project, flags: MemberFlags): Promise<Reply> {
  const { group, key: keys } = flags;
  const data = await cluster.snapshots.list(await fleets.existing({ ...flags, key: keys?.[0] }), {
    group,
    keys,
    signal,
  });
  const rows = data.map(({ key, name, createdAt, consistency }) => ({ key, name, taken: createdAt, consistency }));
  return { data, text: formatTable(rows, style) || "No snapshots." };
}

async function write(
  app: App,
  { cluster, fleets }: Project,
  { action, name }: { action: "take" | "restore" | "delete"; name: string },
  flags: Flags,
): Promise<Reply> {
  const { group, key: keys } = flags;
  const fleet = await fleets.existing({ ...flags, key: keys?.[0] });
  const allowDataLoss = await permissionsOf(flags);
  const request = { name, group, keys, ...(allowDataLoss && { allowDataLoss }) };
  const needsConsent = ({ steps }: Result): boolean => {
    if (action === "restore") assertLossAllowed({ steps }, allowDataLoss);
    return steps.some(({ downtime }) => action !== "take" || downtime === "restart" || downtime === "stop");
  };
  return change(app, flags, {
    question: `Go on to ${action} the snapshot "${name}"?`,
    run: (options) => cluster.snapshots[action](fleet, { ...options, ...request }),
    needsConsent,
  });
}

const WRITES = [
  ["take", "Take a snapshot of each VM", "snapshot take before-upgrade --group db"],
  ["restore", "Take the VMs' disks back", "snapshot restore before-upgrade --key db-1 --allow-data-loss db-1"],
  ["delete", "Delete the snapshot from each VM that has it", "snapshot delete before-upgrade"],
] as const;

export function addSnapshot(program: Command, app: App): void {
  const description = "Take, list, restore and delete snapshots";
  const snapshot = subcommand(program, "snapshot", description, ...WRITES.map(([, , example]) => example));
  withMemberFlags(subcommand(snapshot, "list", "List each VM's snapshots", "snapshot list --key db-1")).action(
    (flags: MemberFlags) => app.open((project) => list(project, flags)),
  );
  for (const [action, summary, example] of WRITES) {
    const command = withChangeFlags(withMemberFlags(subcommand(snapshot, `${action} <name>`, summary, example)));
    if (action !== "take") withLossFlags(command);
    command.action((name: string, flags: Flags) => app.open((project) => write(app, project, { action, name }, flags)));
  }
}
