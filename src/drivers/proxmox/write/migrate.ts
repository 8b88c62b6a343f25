import { DroverError, isDroverError } from "../../../base/errors.js";
import type { Move } from "../../driver.js";
import { assessMove } from "../decide/mobility.js";
import { follow, poll, timedOut } from "../operation.js";
import { busyWith } from "../read/guest.js";
import type { OwnedVm } from "./owned-vm.js";
import { start, stop } from "./power.js";

/** Waits until the VM is on `to` and unlocked. The time limit pauses while the HA manager is migrating it. */
async function arrive(vm: OwnedVm, to: string): Promise<void> {
  const { operation } = vm;
  let activeAtMs = 0;
  await poll(operation, async (waitedMs) => {
    const guest = await vm.look();
    if (guest?.node === to && !busyWith(guest)) return true;
    if (guest?.haState && guest.config.lock === "migrate") activeAtMs = waitedMs;
    if (waitedMs - activeAtMs < operation.settings.waitMs) return undefined;
    const advice = vm.guest.haState ? ' Check "ha-manager status" and the HA rules.' : "";
    throw timedOut(operation, `${vm.label} to reach ${to}. It is on ${vm.guest.node}.${advice}`);
  });
}

/** Moves the VM in the power state that it has. */
export async function transfer(vm: OwnedVm, to: string): Promise<void> {
  const { operation, guest } = vm;
  if (guest.node === to) return;
  const online = guest.state !== "stopped";
  const upid = await operation.api.migrate(guest, { target: to, ...(online && { online, "with-local-disks": true }) });
  try {
    await follow(operation, upid);
  } catch (error) {
    // A task can fail in its clean-up, after the VM has moved.
    if (!isDroverError(error, "platform") || (await vm.look())?.node !== to) throw error;
  }
  await arrive(vm, to);
}

async function resume(vm: OwnedVm): Promise<void> {
  if (vm.notes.stage !== "move") return;
  await start(vm);
  await vm.note({ stage: undefined });
}

export async function migrate(vm: OwnedVm, to: string): Promise<void> {
  if (vm.guest.node !== to && vm.guest.state !== "stopped") {
    const mobility = await assessMove(vm.operation, vm.guest);
    const obstacle = mobility.how === "never" ? mobility.reason : mobility.excluded?.[to];
    if (obstacle) throw new DroverError("unsupported", `${vm.label} cannot move to ${to}: ${obstacle}.`);
    if (mobility.how === "cold") {
      if (vm.notes.stage === undefined) await vm.note({ stage: "move" });
      await vm.refresh();
      await stop(vm);
    }
  }
  try {
    await transfer(vm, to);
  } catch (error) {
    if (isDroverError(error, "platform")) await vm.refresh().then(() => resume(vm));
    throw error;
  }
  await resume(vm);
}

/** Proxmox finishes or undoes a migration by itself, so this waits for that, and starts a VM that was stopped for it. */
export async function finishMigration(vm: OwnedVm, { from }: Move): Promise<void> {
  const { operation } = vm;
  await poll(operation, async () => {
    const guest = await vm.look();
    if (guest?.node !== from) return true;
    // The task exists a moment before it locks the VM.
    const tasks = await operation.api.activeTasks(from, { vmid: guest.vmid, typefilter: "qmigrate" });
    return tasks.length === 0 || undefined;
  });
  await vm.run(resume);
}
