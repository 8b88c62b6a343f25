import { DroverError, isDroverError } from "../../../base/errors.js";
import type { Source } from "../decide/source.js";
import { follow, type Operation, poll, timedOut } from "../operation.js";
import { scratchDescription, scratchName } from "../read/description.js";
import type { FoundGuest } from "../read/guest.js";
import { freeIds } from "../read/ids.js";
import { INCOMING_SLOT } from "../read/notes.js";
import { locate } from "../read/view.js";
import { cloneTo } from "./clone.js";
import { destroy } from "./destroy.js";
import { transfer } from "./migrate.js";
import { OwnedVm } from "./owned-vm.js";

// Proxmox cannot clone into a VM that exists, and imports a template's disk only on the template's own node. So a
// new root disk is cloned with a scratch VM, which hands it over and is deleted.

const MOST_LOST_RACES = 20;

/** Deletes the scratch copy of `uid` that has this VMID. Any other guest there is left alone. */
export async function dropScratch(operation: Operation, uid: string, vmid: number): Promise<void> {
  const { found } = await poll(operation, async (waitedMs) => {
    const seen = await locate(operation, vmid);
    if (!seen?.opaque || seen.host === null) return { found: seen };
    if (seen.phase === "busy" && waitedMs < operation.settings.waitMs) return undefined;
    throw timedOut(operation, `the scratch copy with VMID ${vmid}: ${seen.reason}.`);
  });
  if (found?.detail?.text !== scratchDescription(uid, vmid)) return;
  await destroy(new OwnedVm(operation, found), async (copy) => {
    if (copy.guest.config.protection === "1") await copy.write({ edits: { protection: null } });
  });
}

async function forgetScratch(vm: OwnedVm): Promise<void> {
  const { scratch } = vm.notes;
  if (scratch === undefined || !vm.guest.mark) return;
  await dropScratch(vm.operation, vm.guest.mark.uid, Number(scratch));
  await vm.refresh();
  await vm.note({ scratch: undefined });
}

/** Removes what was prepared for a root disk that is not wanted, or not needed any more. */
export async function clearIncoming(vm: OwnedVm): Promise<void> {
  await forgetScratch(vm);
  if (vm.notes.incoming === undefined) return;
  if (vm.guest.config[INCOMING_SLOT]) await vm.write({ edits: { [INCOMING_SLOT]: null } });
  await vm.note({ incoming: undefined, next: undefined });
}

/** Waits its turn if the range's last free VMIDs are with other scratch copies of this process. */
export function spareId(operation: Operation): Promise<number> {
  const { scratchIds } = operation.memory;
  return poll(operation, async () => {
    const wasShared = scratchIds.size > 0;
    const [vmid] = await freeIds(operation, 1, (id) => scratchIds.has(id), "highest").catch((error: unknown) =>
      isDroverError(error, "pool-exhausted") && (wasShared || scratchIds.size > 0) ? [] : Promise.reject(error),
    );
    if (vmid === undefined || scratchIds.has(vmid)) return undefined;
    scratchIds.add(vmid);
    return vmid;
  });
}

async function takeRootDisk(vm: OwnedVm, found: FoundGuest, disk: string): Promise<void> {
  const { operation } = vm;
  await new OwnedVm(operation, found).run(async (copy) => {
    if (!copy.guest.config[disk]) return;
    await transfer(copy, (await vm.refresh()).node);
    const target = await vm.refresh();
    const destination = { "target-vmid": target.vmid, "target-disk": INCOMING_SLOT, "target-digest": target.digest };
    await follow(
      operation,
      await operation.api.reassign(copy.guest, { disk, digest: copy.guest.digest, ...destination }),
    );
  });
}

async function cloneOnce(vm: OwnedVm, uid: string, source: Source, pool: string | undefined): Promise<void> {
  const { operation } = vm;
  const vmid = vm.notes.scratch === undefined ? await spareId(operation) : Number(vm.notes.scratch);
  try {
    if (vm.notes.scratch === undefined) await vm.note({ scratch: String(vmid) });
    const description = scratchDescription(uid, vmid);
    const claim = { source, vmid, node: vm.guest.node, name: scratchName(uid), description, pool };
    const copy = await cloneTo(operation, { ...claim, isOurs: ({ text }) => text === description }).catch(
      (error: unknown) => (isDroverError(error, "id-taken") ? undefined : Promise.reject(error)),
    );
    if (copy) await takeRootDisk(vm, copy, source.template.root.slot);
    await forgetScratch(vm);
  } finally {
    operation.memory.scratchIds.delete(vmid);
  }
}

/** Brings a copy of the image's root disk into the VM as a detached volume. The VM may run meanwhile. */
export async function stageRoot(vm: OwnedVm, image: string, source: Source, pool: string | undefined): Promise<void> {
  if (vm.notes.incoming !== image) {
    await clearIncoming(vm);
    if (vm.guest.config[INCOMING_SLOT]) {
      throw new DroverError("conflict", `${vm.label} has a volume in ${INCOMING_SLOT}, which Drover needs. Move it.`);
    }
    await vm.note({ incoming: image });
  }
  const { uid } = vm.noted({});
  for (let attempt = 0; !vm.guest.config[INCOMING_SLOT]; attempt++) {
    if (attempt === MOST_LOST_RACES) {
      throw new DroverError(
        "conflict",
        `Others keep taking the VMIDs that ${vm.label} needs for a scratch copy. Try again.`,
      );
    }
    await cloneOnce(vm, uid, source, pool);
  }
  await forgetScratch(vm);
}
