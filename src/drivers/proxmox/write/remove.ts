import { DroverError } from "../../../base/errors.js";
import type { Operation } from "../operation.js";
import { drivesOf, ipConfigKey, nicsOf } from "../read/config.js";
import { type FoundGuest, isUnbuilt, namedDisksOf, rootOf } from "../read/guest.js";
import { INCOMING_SLOT, withNotes } from "../read/notes.js";
import { destroy } from "./destroy.js";
import { Gone, OwnedVm } from "./owned-vm.js";
import { stop } from "./power.js";
import { dropScratch } from "./scratch.js";

async function prepare(vm: OwnedVm): Promise<void> {
  const { config } = vm.guest;
  const { uid } = vm.noted({});
  if (config.template === "1" && !isUnbuilt(vm.guest)) {
    throw new DroverError("protected", `${vm.label} has been made a template, so it was left alone. Disown it.`);
  }
  if (config.protection === "1") {
    if (vm.notes.stage !== "create") {
      throw new DroverError("protected", `Proxmox's protection flag is set on ${vm.label}. Clear it to delete the VM.`);
    }
    await vm.write({ edits: { protection: null } });
  }
  if (vm.notes.scratch === undefined) return;
  await dropScratch(vm.operation, uid, Number(vm.notes.scratch));
  await vm.refresh();
}

/**
 * A volume belongs to its VMID, and would go to whichever VM took that number next. So the configuration stays as the
 * holder of the kept disks: stripped of all else, and flagged as a template, which Proxmox refuses to start.
 */
async function retain(vm: OwnedVm, keep: readonly string[]): Promise<void> {
  if (vm.guest.config.parent) {
    throw new DroverError("blocked", `${vm.label} has snapshots, which hold its root disk. Delete them first.`);
  }
  await prepare(vm);
  await stop(vm, "insist");

  const { guest, notes } = vm;
  const mark = vm.noted({});
  const root = rootOf(guest)?.slot;
  const unkept = namedDisksOf(guest).filter(
    ({ serial }) => !keep.includes(serial) && mark.disks.some(({ name }) => name === serial),
  );
  const drives = drivesOf(guest.config).filter(({ slot, kind, volid }) => {
    if (kind === "unused")
      return [notes.previous, notes.discard].includes(volid) || (slot === INCOMING_SLOT && notes.incoming);
    return kind === "cloudinit" || slot === root || slot === "efidisk0";
  });
  const nics = nicsOf(guest.config).flatMap(({ slot }) => [slot, ipConfigKey(slot)]);
  const doomed = [...[...drives, ...unkept].map(({ slot }) => slot), ...nics, "onboot"].filter(
    (key) => key in guest.config,
  );
  if (doomed.length > 0) {
    const edits = Object.fromEntries(doomed.map((key) => [key, null]));
    await vm.write({
      edits,
      destroys: true,
      mark: vm.noted({ stage: "remove", undo: undefined, root: notes.root ?? root }),
    });
  }
  const disks = mark.disks.filter(({ name }) => keep.includes(name));
  await vm.write({
    edits: { template: "1" },
    mark: withNotes({ ...mark, disks }, { stage: "retained", root: vm.notes.root }),
  });
}

export async function remove(operation: Operation, have: FoundGuest, keep: readonly string[]): Promise<void> {
  if (have.phase === "remnant") return dropScratch(operation, have.remnantOf ?? "", Number(have.id));
  const vm = new OwnedVm(operation, have);
  try {
    const isRetained = await vm.run(async ({ guest }) => {
      if (!namedDisksOf(guest).some(({ serial }) => keep.includes(serial))) return false;
      await retain(vm, keep);
      return true;
    });
    if (!isRetained) await destroy(vm, prepare);
  } catch (error) {
    if (!(error instanceof Gone)) throw error;
  }
}
