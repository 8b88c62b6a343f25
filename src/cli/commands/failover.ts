import { type Command, Option } from "commander";
import { type ClusterResilienceOptions, type FailoverResult, formatCluster } from "drover";
import type { App, Project } from "../app.js";
import { change } from "../change.js";
import { type ChangeFlags, count, subcommand, withChangeFlags } from "../flags.js";
import { EXIT, type Reply } from "../terminal.js";
import { effortOption, relaxSpreadOption } from "./hosts.js";

interface ResilienceFlags extends Pick<ClusterResilienceOptions, "effort"> {
  hosts?: number;
  label?: string;
}

const VERDICT_CODES = { safe: EXIT.success, unsafe: EXIT.attention, undecided: EXIT.failure };

async function checkResilience({ cluster, signal, style }: Project, flags: ResilienceFlags): Promise<Reply> {
  const { hosts: lost, label, effort } = flags;
  const tolerate = label !== undefined ? { label } : lost !== undefined ? { hosts: lost } : undefined;
  const [resilience, hosts, vms] = await Promise.all([
    cluster.resilience({ tolerate, effort, signal }),
    cluster.hosts({ signal }),
    cluster.vms({ signal }),
  ]);
  const text = formatCluster(hosts, vms, { color: style.color, resilience });
  return { data: resilience, text, exitCode: VERDICT_CODES[resilience.verdict] };
}

const needsConsent = ({ steps, fenced }: FailoverResult): boolean => steps.length + fenced.length > 0;

export function addFailover(program: Command, app: App): void {
  subcommand(program, "resilience", "Check that a host can be lost; exit with 2 if not", "resilience --label rack")
    .option("--hosts <count>", "how many hosts are lost together", count)
    .addOption(new Option("--label <name>", "lose the hosts that share a value of this label").conflicts("hosts"))
    .addOption(effortOption())
    .action((flags: ResilienceFlags) => app.open((project) => checkResilience(project, flags)));

  const examples = ["failover hv2 --dry-run", "failover hv2 --fenced"];
  withChangeFlags(subcommand(program, "failover <hosts...>", "Start the VMs of dead hosts elsewhere", ...examples))
    .option("--fenced", "your word that the hosts are off and stay off; if it is wrong, disks are damaged")
    .addOption(relaxSpreadOption())
    .action((hosts: string[], flags: ChangeFlags & { fenced?: boolean; relaxSpread?: boolean }) =>
      app.open(async ({ cluster, fleets }) => {
        const { fenced, relaxSpread } = flags;
        const names = hosts.join(", ");
        return change(app, flags, {
          question: fenced ? `Have you seen that ${names} is powered off?` : `Power ${names} off, and start these VMs?`,
          run: async (options) =>
            cluster.failover(hosts, { ...options, fenced, relaxSpread, fleets: await fleets.all() }),
          needsConsent,
        });
      }),
    );

  withChangeFlags(subcommand(program, "heal", "Fail over the hosts that have been silent; for cron", "heal --yes"))
    .option("--silent-for <duration>", "how long a host must have been silent (default: 2m)")
    .addOption(relaxSpreadOption())
    .action((flags: ChangeFlags & { silentFor?: string; relaxSpread?: boolean }) =>
      app.open(async ({ cluster, fleets }) => {
        const { silentFor, relaxSpread } = flags;
        return change(app, flags, {
          question: "Power the silent hosts off, and start these VMs?",
          run: async (options) => cluster.heal({ ...options, silentFor, relaxSpread, fleets: await fleets.all() }),
          needsConsent,
        });
      }),
    );
}
