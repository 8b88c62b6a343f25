import { DroverError, isDroverError } from "../../../base/errors.js";
import type { Mobility, Move } from "../../driver.js";
import { follow, type Operation, poll, timedOut } from "../operation.js";
import { isCloudInitVolume } from "../read/config.js";
import { busyWith, type Guest } from "../read/guest.js";
import type { OwnedVm } from "./owned-vm.js";
import { start, stop } from "./power.js";

function describeObstacle([kind, what]: [string, unknown]): string {
  const items = Array.isArray(what) ? what.map((item) => (typeof item === "string" ? item : JSON.stringify(item))) : [];
  return `${kind.replace(/[_-]/g, " ")}: ${items.join(", ")}`;
}

export async function assessMove({ api }: Operation, guest: Guest): Promise<Mobility> {
  // Proxmox answers no question about a locked VM. A move waits for the one under way, and then asks again.
  if (guest.config.lock === "migrate" || guest.haState === "migrate") return { how: "live" };
  const busy = busyWith(guest);
  if (busy) return { how: "never", reason: busy };
  const answer = await api.preconditions(guest);
  const mapped = answer["mapped-resources"] ?? [];
  const devices = answer.local_resources?.filter((device) => !mapped.includes(device)) ?? [];
  const disks = answer.local_disks?.filter(({ volid }) => !isCloudInitVolume(volid)) ?? [];
  if (devices.length > 0) return { how: "never", reason: `it uses devices of its host: ${devices.join(", ")}` };
  for (const { volid, cdrom } of disks) {
    if (cdrom) return { how: "never", reason: `it holds the local CD image ${volid}` };
    if (volid.startsWith("/")) return { how: "never", reason: `it uses the host's disk ${volid}` };
    if (/base-\d+-[^/]*\//.test(volid)) return { how: "never", reason: `${volid} is a linked clone on local storage` };
  }
  const excluded: Record<string, string> = {};
  for (const [node, obstacles] of Object.entries(answer.not_allowed_nodes ?? {})) {
    const reason = Object.entries(obstacles).map(describeObstacle).join("; ");
    if (reason) excluded[node] = reason;
  }
  if (mapped.length > 0 && guest.state !== "stopped") {
    return { how: "cold", reason: `it uses mapped devices: ${mapped.join(", ")}`, excluded };
  }
  return { how: "live", ...(disks.length > 0 && { reason: "its local disks are copied" }), excluded };
}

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
