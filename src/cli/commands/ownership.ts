import type { Command } from "commander";
import { printable } from "drover";
import type { App } from "../app.js";
import { refuse } from "../failure.js";
import { type ChangeFlags, fleetOption, noteOption, single, subcommand, yesOption } from "../flags.js";
import { nameOf } from "../fleets.js";
import { confirm } from "../terminal.js";

interface Flags extends ChangeFlags {
  fleet?: string;
  id?: string;
  host?: string;
}

export function addOwnership(program: Command, app: App): void {
  const add = (usage: string, description: string, example: string): Command =>
    subcommand(program, usage, description, example)
      .addOption(fleetOption())
      .addOption(yesOption())
      .addOption(noteOption());

  add("resolve <key>", "Say which of several copies is the real VM", "resolve web-1 --host hv2")
    .option("--id <id>", "the id of the copy to keep", single)
    .option("--host <host>", "the host of the copy to keep", single)
    .action((key: string, { id, host, note, ...flags }: Flags) =>
      app.open(async ({ cluster, fleets, signal }) => {
        const copy = [id && `with the id ${id}`, host && `on ${host}`].filter(Boolean).join(" ");
        if (!copy) refuse("Name the copy to keep with --id, --host or both. drover plan lists the copies.");
        const fleet = nameOf(await fleets.existing({ ...flags, key }));
        const question = `Keep the copy of ${key} ${copy}? Its twins are stopped and undefined, and clones leave the fleet.`;
        if (!flags.yes) await confirm(app.streams, question);
        const vm = await cluster.resolve(fleet, key, { keep: { id, host }, note, signal });
        return { data: vm, text: printable(`${key} is now VM ${vm.id}${vm.host ? ` on ${vm.host}` : ""}.`) };
      }),
    );

  add("disown <key>", "Stop managing a VM, and leave it as it is", "disown mail").action((key: string, flags: Flags) =>
    app.open(async ({ cluster, fleets, signal }) => {
      const fleet = nameOf(await fleets.existing({ ...flags, key }));
      if (!flags.yes) await confirm(app.streams, `Take ${key} out of the fleet "${fleet}"?`);
      const vm = await cluster.disown(fleet, key, { note: flags.note, signal });
      return { data: vm, text: printable(`${vm.name} has left the fleet. Remove it from the fleet's file too.`) };
    }),
  );
}
