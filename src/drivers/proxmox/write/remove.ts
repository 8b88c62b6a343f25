import { DroverError } from "../../../base/errors.js";
import { leavesHolder, removalObstacle, strippedDrives } from "../decide/holdings.js";
import type { Operation } from "../operation.js";
import { ipConfigKey, nicsOf } from "../read/config.js";
import { type FoundGuest, isHibernated, rootOf } from "../read/guest.js";
import { lasting, withNotes } from "../read/notes.js";
import { snapshotNames } from "../read/snapshots.js";
import { destroy } from "./destroy.js";
import { leaveHa } from "./ha.js";
import { Gone, OwnedVm } from "./owned-vm.js";
import { start, stop } from "./power.js";
import { dropScratch } from "./scratch.js";

async function prepare(vm: OwnedVm, keep: readonly string[] = []): Promise<void> {
  const { uid } = vm.noted({});
  const snapshots = keep.length > 0 ? await snapshotNames(vm.operation, vm.guest) : [];
  const obstacle = removalObstacle(vm.guest, keep, snapshots);
  if (obstacle) throw new DroverError(obstacle.code, `${vm.label} was left alone. ${obstacle.reason}`);
  if (vm.guest.config.protection === "1") await vm.write({ edits: { protection: null } });
  if (vm.notes.scratch === undefined) return;
  await dropScratch(vm.operation, uid, Number(vm.notes.scratch));
  await vm.refresh();
}

/**
 * A volume belongs to its VMID, and would go to whichever VM took that number next. So the configuration stays as the
 * holder of the kept disks: stripped of all else, and flagged as a template, which Proxmox refuses to start.
 */
async function retain(vm: OwnedVm, keep: readonly string[]): Promise<void> {
  await prepare(vm, keep);
  if (isHibernated(vm.guest)) await start(vm);
  await stop(vm, "insist");
  await leaveHa(vm);

  const { guest, notes } = vm;
  const mark = vm.noted({});
  const root = rootOf(guest)?.slot;
  const nics = nicsOf(guest.config).flatMap(({ slot }) => [slot, ipConfigKey(slot)]);
  const doomed = [...strippedDrives(guest, keep).map(({ slot }) => slot), ...nics, "onboot"].filter(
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
    mark: withNotes({ ...mark, disks }, { ...lasting(vm.notes), origins: undefined, stage: "retained" }),
  });
}

export async function remove(operation: Operation, have: FoundGuest, keep: readonly string[]): Promise<void> {
  if (have.phase === "remnant") return dropScratch(operation, have.remnantOf ?? "", Number(have.id));
  const vm = new OwnedVm(operation, have);
  try {
    const isRetained = await vm.run(async ({ guest }) => {
      if (!leavesHolder(guest, keep)) return false;
      await retain(vm, keep);
      return true;
    });
    if (!isRetained) await destroy(vm, prepare);
  } catch (error) {
    if (!(error instanceof Gone)) throw error;
  }
}
