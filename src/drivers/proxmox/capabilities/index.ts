import { DroverError } from "../../../base/errors.js";
import type { Capabilities } from "../../capabilities.js";
import type { DriverContext } from "../../driver.js";
import { assessRemoval } from "../decide/holdings.js";
import type { Resolved } from "../decide/resolved.js";
import type { Operation } from "../operation.js";
import { type FoundGuest, type Guest, toFound } from "../read/guest.js";
import { snapshotNames } from "../read/snapshots.js";
import { OwnedVm } from "../write/owned-vm.js";
import { describeGuest } from "./discovery.js";
import { exec } from "./exec.js";
import { assessTakeover, listPrepared, takeOver } from "./failover.js";
import { ensureImage, listImages, removeImage } from "./images.js";
import { assessSnapshot, listSnapshots, removeSnapshot, restoreSnapshot, takeSnapshot, thaw } from "./snapshots.js";

export function capabilitiesOf(
  begin: (context: DriverContext) => Promise<Operation>,
): Capabilities<Guest | undefined, Resolved> {
  const own = async (have: FoundGuest, context: DriverContext): Promise<OwnedVm> =>
    new OwnedVm(await begin(context), have);

  /** Reads from the node that has the VM by now. */
  async function read<T>(
    have: FoundGuest,
    context: DriverContext,
    look: (operation: Operation, guest: Guest) => Promise<T>,
  ): Promise<T> {
    const vm = await own(have, context);
    await vm.look();
    return look(vm.operation, vm.guest);
  }

  return {
    removal: {
      async assess(have, keep, context) {
        if (have.phase === "remnant") return { losses: [] };
        return read(have, context, async (operation, guest) =>
          assessRemoval(guest, keep, await snapshotNames(operation, guest)),
        );
      },
    },
    snapshots: {
      assess: (have, intent, context) =>
        read(have, context, (operation, guest) => assessSnapshot(operation, guest, intent)),
      list: (have, context) => read(have, context, listSnapshots),
      take: async (have, name, context) => (await own(have, context)).run((vm) => takeSnapshot(vm, name)),
      thaw: async (have, context) => thaw(await own(have, context)),
      async restore(have, name, mark, context) {
        const vm = await own(have, context);
        await vm.run(() => restoreSnapshot(vm, name, mark));
        return toFound(vm.guest);
      },
      remove: async (have, name, context) => (await own(have, context)).run((vm) => removeSnapshot(vm, name)),
    },
    console: {
      async read({ id, name, host }) {
        const message = `Proxmox keeps no log of a guest's console, so there is none for ${name}. Watch it live in the web interface, or with "qm terminal ${id}" on ${host}.`;
        throw new DroverError("unsupported", message);
      },
    },
    exec: {
      run: async (have, request, context) => exec(await own(have, { ...context, beforeWrite() {} }), request),
    },
    images: {
      list: async (context) => listImages(await begin(context)),
      ensure: async ({ checksum }, want, fetch, context) => ensureImage(await begin(context), checksum, want, fetch),
      remove: async (image, context) => removeImage(await begin(context), image),
    },
    discovery: {
      describe: async (have, context) =>
        describeGuest(have, have.detail ? await snapshotNames(await begin(context), have.detail) : []),
    },
    failover: {
      placement: "platform",
      list: async (context) => listPrepared(await begin(context)),
      assess: async (lost, context) => assessTakeover(await begin(context), lost),
      takeOver: async (lost, target, context) => takeOver(await begin(context), lost, target),
    },
  };
}
