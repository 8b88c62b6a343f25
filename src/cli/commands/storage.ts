import type { Command } from "commander";
import { formatResult, formatTable, type StoredImage, type TableOptions } from "drover";
import type { App } from "../app.js";
import { change } from "../change.js";
import {
  type ChangeFlags,
  fleetOption,
  type LossFlags,
  permissionsOf,
  subcommand,
  withChangeFlags,
  withLossFlags,
} from "../flags.js";
import { nameOf } from "../fleets.js";

const showImages = (images: readonly StoredImage[], style: TableOptions): string =>
  formatTable(
    images.map(({ id, host, sizeMiB, neededBy }) => ({
      image: id,
      host,
      size: `${sizeMiB}MiB`,
      "needed by": neededBy,
    })),
    style,
  ) || "No images.";

function addDisks(program: Command, app: App): void {
  const example = "disks delete db-1 data";
  const disks = subcommand(
    program,
    "disks",
    "List and delete the disks that outlived their VMs",
    "disks list",
    example,
  );
  subcommand(disks, "list", "List the kept disks of every fleet", "disks list").action(() =>
    app.open(async ({ cluster, signal, style }) => {
      const data = await cluster.keptDisks({ signal });
      const rows = data.map(({ key, name, fleet, host, sizeMiB, id }) => ({
        key,
        disk: name,
        fleet,
        host,
        size: `${sizeMiB}MiB`,
        id,
      }));
      return { data, text: formatTable(rows, style) || "No kept disks." };
    }),
  );
  withLossFlags(withChangeFlags(subcommand(disks, "delete <key> <disk>", "Delete a kept disk, by name or id", example)))
    .addOption(fleetOption())
    .action((key: string, disk: string, flags: ChangeFlags & LossFlags & { fleet?: string }) =>
      app.open(async ({ cluster, fleets }) => {
        const fleet = nameOf(await fleets.existing(flags));
        const allowDataLoss = await permissionsOf(flags);
        return change(app, flags, {
          question: "Delete this disk, with its data?",
          run: (options) => cluster.deleteKeptDisk(fleet, key, disk, { ...options, allowDataLoss }),
        });
      }),
    );
}

function addImages(program: Command, app: App): void {
  const images = subcommand(
    program,
    "images",
    "List and prune the images fetched by URL",
    "images list",
    "images prune",
  );
  subcommand(images, "list", "List each copy of each image", "images list").action(() =>
    app.open(async ({ cluster, signal, style }) => {
      const data = await cluster.images.list({ signal });
      return { data, text: showImages(data, style) };
    }),
  );
  subcommand(images, "prune", "Remove the copies that no disk or snapshot needs", "images prune --dry-run")
    .option("--dry-run", "only show what it would do")
    .action(({ dryRun }: ChangeFlags) =>
      app.open(async ({ cluster, signal, style }) => {
        const data = await cluster.images.prune({ dryRun, signal });
        return { data, text: formatResult(data, style) };
      }),
    );
}

export function addStorage(program: Command, app: App): void {
  addDisks(program, app);
  addImages(program, app);
}
