import { DroverError } from "../../../base/errors.js";
import type { Mark } from "../../../model/mark.js";
import { isHibernated } from "../read/guest.js";
import { notesOf, withNotes } from "../read/notes.js";
import { leaveHa, syncHa } from "./ha.js";
import type { OwnedVm } from "./owned-vm.js";
import { start } from "./power.js";

/**
 * Proxmox takes no write for a hibernated VM, except the one that drops its saved memory. So the mark that opens a
 * deletion drops it, unless kept disks need a clean shutdown, and the mark that opens any other step resumes the guest.
 */
async function writeToHibernated(vm: OwnedVm, mark: Mark | undefined): Promise<void> {
  if (!mark?.pending) {
    const message = `${vm.label} is hibernated, and Proxmox allows no change to its mark. Resume it with "qm start ${vm.guest.vmid}".`;
    throw new DroverError("blocked", message);
  }
  const dropsMemory = mark.pending.action === "delete" && !mark.disks.some(({ keep }) => keep);
  if (!dropsMemory) await start(vm);
  await vm.write({ edits: dropsMemory ? { vmstate: null } : {}, mark });
}

export async function writeMark(vm: OwnedVm, given: Mark | undefined): Promise<void> {
  const { ha } = vm.notes;
  const mark = given && ha !== notesOf(given).ha ? withNotes(given, { ...notesOf(given), ha }) : given;
  if (isHibernated(vm.guest)) await writeToHibernated(vm, mark);
  else {
    // A VM that is disowned stays as well protected as it was.
    if (!mark) await leaveHa(vm, true);
    await vm.write({ mark: mark ?? null });
  }
  await syncHa(vm);
}
