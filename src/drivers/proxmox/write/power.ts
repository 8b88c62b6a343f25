import { DroverError } from "../../../base/errors.js";
import { formatDuration } from "../../../base/units.js";
import { says, tolerate } from "../api/errors.js";
import { follow, poll, timedOut } from "../operation.js";
import type { OwnedVm } from "./owned-vm.js";

/** The task of an HA member ends once the request is queued, so only the VM itself shows the result. */
async function reach(vm: OwnedVm, state: "running" | "stopped", allowanceMs = 0): Promise<void> {
  const { operation } = vm;
  await poll(operation, async (waitedMs) => {
    const guest = await vm.refresh();
    if (guest.state === state && (state === "running" || guest.haState !== "request_stop")) return true;
    const seen = `${vm.label} to be ${state}. It is ${guest.state} on ${guest.node}.`;
    if (guest.haState === undefined || guest.haState === "error") {
      throw new DroverError("platform", `Proxmox finished the task that should cause ${seen} See its task log.`);
    }
    if (waitedMs < operation.settings.waitMs + allowanceMs) return undefined;
    throw timedOut(operation, `${seen} Check "ha-manager status".`);
  });
}

/** `"cut"` is for a VM whose disks are about to be destroyed; `"insist"` cuts the power only after the timeout. */
export async function stop(vm: OwnedVm, manner: "ask" | "insist" | "cut" = "ask"): Promise<void> {
  const { operation } = vm;
  const { api, settings } = operation;
  if (vm.guest.state === "stopped") return;
  if (manner === "cut" || vm.guest.state === "error") {
    await follow(operation, await api.stop(vm.guest));
    return reach(vm, "stopped");
  }
  if (vm.guest.state === "paused") await start(vm);
  const policy = {
    timeout: Math.ceil(settings.shutdownMs / 1000),
    forceStop: manner === "insist" || settings.forceStop,
  };
  try {
    await follow(operation, await api.shutdown(vm.guest, policy));
  } catch (error) {
    if (!says(error, "ignoredShutdown")) throw error;
    const advice = "Raise `shutdownTimeout`, or allow `forceStop`, in the driver's options.";
    const message = `${vm.label} did not shut down within ${formatDuration(settings.shutdownMs)}, and still runs. ${advice}`;
    throw new DroverError("timeout", message, { cause: (error as Error).cause });
  }
  await reach(vm, "stopped", settings.shutdownMs);
}

export async function start(vm: OwnedVm): Promise<void> {
  const { operation } = vm;
  const { api } = operation;
  if (vm.guest.state === "running") return;
  if (vm.guest.state === "error") await stop(vm);
  const upid = await (vm.guest.state === "paused" ? api.resume(vm.guest) : api.start(vm.guest));
  await follow(operation, upid).catch(tolerate("alreadyRunning"));
  await reach(vm, "running");
}

export const setPower = (vm: OwnedVm, state: "running" | "stopped"): Promise<void> =>
  state === "running" ? start(vm) : stop(vm);
