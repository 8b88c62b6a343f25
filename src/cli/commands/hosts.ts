import { type Command, Option } from "commander";
import { type ClusterRebalanceOptions, type DrainOptions, printable } from "drover";
import type { App } from "../app.js";
import { change } from "../change.js";
import { type ChangeFlags, count, fleetOption, noteOption, subcommand, withChangeFlags } from "../flags.js";

export type DrainFlags = ChangeFlags & Pick<DrainOptions, "unmovable" | "relaxSpread" | "movesPerHost">;
type RebalanceFlags = ChangeFlags &
  Pick<ClusterRebalanceOptions, "maxMoves" | "allowRestart" | "effort" | "movesPerHost">;

export const relaxSpreadOption = (): Option => new Option("--relax-spread", "treat a required spread as preferred");

export const effortOption = (): Option =>
  new Option("--effort <level>", "how hard to search").choices(["quick", "thorough"]);

const withMoveFlags = (command: Command): Command =>
  withChangeFlags(command).option(
    "--moves-per-host <count>",
    "the most migrations of one host at once (default: 2)",
    count,
  );

export const withDrainFlags = (command: Command): Command =>
  withMoveFlags(command)
    .addOption(
      new Option("--unmovable <action>", "what to do about a guest that cannot move").choices([
        "refuse",
        "stop",
        "leave",
      ]),
    )
    .addOption(relaxSpreadOption());

const CORDONS = [
  ["cordon", "Keep new VMs off a host", "takes no new VMs"],
  ["uncordon", "Let a drained or cordoned host take VMs again", "takes VMs again"],
] as const;

export function addHosts(program: Command, app: App): void {
  withChangeFlags(subcommand(program, "migrate <key> <host>", "Move a VM to another host", "migrate web-1 hv3"))
    .addOption(fleetOption())
    .action((key: string, host: string, flags: ChangeFlags & { fleet?: string }) =>
      app.open(async ({ cluster, fleets }) => {
        const fleet = await fleets.existing({ ...flags, key });
        return change(app, flags, {
          question: "Move it?",
          run: (options) => cluster.migrate(fleet, key, host, options),
        });
      }),
    );

  const drainExamples = ["drain hv2 --dry-run", "drain hv2 --unmovable stop"];
  withDrainFlags(
    subcommand(program, "drain <hosts...>", "Cordon hosts and move their VMs away", ...drainExamples),
  ).action((hosts: string[], { yes, ...flags }: DrainFlags) =>
    app.open(async ({ cluster, fleets }) =>
      change(
        app,
        { yes, ...flags },
        {
          question: `Drain ${hosts.join(", ")}?`,
          run: async (options) => cluster.drain(hosts, { ...flags, ...options, fleets: await fleets.all() }),
          needsConsent: () => true,
        },
      ),
    ),
  );

  for (const [name, description, effect] of CORDONS) {
    subcommand(program, `${name} <host>`, description, `${name} hv2`)
      .addOption(noteOption())
      .action((host: string, { note }: ChangeFlags) =>
        app.open(async ({ cluster, signal }) => {
          await cluster[name](host, { note, signal });
          return { data: { host, cordoned: name === "cordon" }, text: printable(`${host} ${effect}.`) };
        }),
      );
  }

  withMoveFlags(subcommand(program, "rebalance", "Repair placement rules and even the load", "rebalance --max-moves 5"))
    .option("--max-moves <count>", "the most migrations to make", count)
    .option("--allow-restart", "also move the VMs that need a restart for it")
    .option("--repair-only", "only repair broken rules")
    .addOption(effortOption())
    .action(({ yes, repairOnly, ...flags }: RebalanceFlags & { repairOnly?: boolean }) =>
      app.open(async ({ cluster, fleets }) => {
        const request = { ...flags, balance: repairOnly ? false : undefined, fleets: await fleets.all() };
        return change(
          app,
          { yes, ...flags },
          {
            question: "Make these moves?",
            run: (options) => cluster.rebalance({ ...request, ...options }),
            isPartial: ({ breaches }) => breaches.length > 0,
          },
        );
      }),
    );
}
