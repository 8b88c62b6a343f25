import type { Command } from "commander";
import { formatCluster, formatHistory, formatStatus } from "drover";
import type { App, Project } from "../app.js";
import { fleetOption, single, subcommand } from "../flags.js";
import { EXIT, type Reply } from "../terminal.js";

interface StatusFlags {
  fleet?: string;
  detailedExitcode?: boolean;
}

async function status({ cluster, fleets, signal, style }: Project, flags: StatusFlags): Promise<Reply> {
  const chosen = flags.fleet === undefined ? await fleets.all() : [await fleets.existing(flags)];
  const [hosts, everyVm, statuses] = await Promise.all([
    cluster.hosts({ signal }),
    cluster.vms({ signal }),
    Promise.all(chosen.map((fleet) => cluster.status(fleet, { signal }))),
  ]);
  const vms = statuses.flat();
  const picture = formatCluster(hosts, everyVm, { color: style.color });
  const isPartial = hosts.some(({ state }) => state !== "up") || vms.some(({ state }) => state === "unknown");
  const isAiling = flags.detailedExitcode && vms.some(({ healthy }) => healthy === false);
  return {
    data: { hosts, vms },
    text: [picture, formatStatus(vms, style)].filter(Boolean).join("\n\n"),
    exitCode: isPartial ? EXIT.failure : isAiling ? EXIT.attention : EXIT.success,
  };
}

export function addStatus(program: Command, app: App): void {
  subcommand(program, "status", "Show the hosts, the VMs and their health", "status", "status --fleet shop --json")
    .addOption(fleetOption())
    .option("--detailed-exitcode", "exit with 2 if a VM is not healthy")
    .action((flags: StatusFlags) => app.open((project) => status(project, flags)));

  subcommand(program, "history", "Show who changed what, and how it ended", "history --key web-1 --since 24h")
    .addOption(fleetOption())
    .option("--key <key>", "only what concerns this VM", single)
    .option("--since <time>", "a time in ISO 8601, or how long ago, such as 24h")
    .action((flags: { fleet?: string; key?: string; since?: string }) =>
      app.open(async ({ cluster, signal, style }) => {
        const data = await cluster.history({ ...flags, signal });
        return { data, text: formatHistory(data, style) };
      }),
    );
}
