import type { Command } from "commander";
import type { App } from "../app.js";
import { change } from "../change.js";
import {
  type ChangeFlags,
  fleetOption,
  type MemberFlags,
  subcommand,
  withChangeFlags,
  withMemberFlags,
} from "../flags.js";
import { nameOf } from "../fleets.js";

interface DestroyFlags extends ChangeFlags {
  fleet?: string;
  deleteKeptDisks?: boolean;
}

export function addLifecycle(program: Command, app: App): void {
  withChangeFlags(subcommand(program, "destroy", "Delete every VM of a fleet", "destroy --fleet shop --dry-run"))
    .addOption(fleetOption())
    .option("--delete-kept-disks", "also delete the disks that are marked keep")
    .action((flags: DestroyFlags) =>
      app.open(async ({ cluster, fleets }) => {
        const fleet = await fleets.existing(flags);
        return change(app, flags, {
          question: `Delete these VMs of the fleet "${nameOf(fleet)}", with their data?`,
          run: (options) => cluster.destroy(fleet, { ...options, deleteKeptDisks: flags.deleteKeptDisks }),
        });
      }),
    );

  const restartExamples = ["restart --group web", "restart --key db-1 --key db-2"];
  const restart = subcommand(program, "restart", "Restart VMs, keeping each group's floor", ...restartExamples);
  withChangeFlags(withMemberFlags(restart)).action((flags: ChangeFlags & MemberFlags) =>
    app.open(async ({ cluster, fleets }) => {
      const { group, key: keys } = flags;
      const fleet = await fleets.one({ ...flags, key: keys?.[0] });
      return change(app, flags, {
        question: "Restart these VMs?",
        run: (options) => cluster.restart(fleet, { ...options, group, keys }),
      });
    }),
  );
}
