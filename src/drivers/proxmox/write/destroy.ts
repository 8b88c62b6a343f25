import { DroverError, isDroverError } from "../../../base/errors.js";
import { follow } from "../operation.js";
import { Gone, type OwnedVm } from "./owned-vm.js";
import { stop } from "./power.js";

/** Destroys a VM after `prepare`, and resolves once it is seen to be gone. */
export async function destroy(vm: OwnedVm, prepare: (vm: OwnedVm) => Promise<void>): Promise<void> {
  const { operation } = vm;
  let isDone = false;
  try {
    await vm.run(async () => {
      await prepare(vm);
      await stop(vm, "cut");
      // The call takes no digest, so the read that ended the last step is the check of ownership.
      await follow(operation, await operation.api.destroy(vm.guest));
      isDone = true;
      await vm.refresh();
    });
  } catch (error) {
    // The lowest free VMID is the next one handed out, so a stranger may have it already.
    if (error instanceof Gone || (isDone && isDroverError(error, "not-owned"))) return;
    throw error;
  }
  throw new DroverError(
    "platform",
    `Proxmox reported ${vm.label} as destroyed, but it is still there. See its task log.`,
  );
}
