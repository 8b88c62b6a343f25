import { DroverError, isDroverError } from "../../../base/errors.js";
import type { ExecRequest, ExecResult } from "../../capabilities.js";
import { runThroughAgent } from "../../shared/guest-exec.js";
import { says } from "../api/errors.js";
import type { OwnedVm } from "../write/owned-vm.js";

const LONGEST_INPUT = 64 * 1024;

/** Proxmox hands each character to the agent as one byte, so UTF-8 is spelled byte by byte. */
const asBytes = (text: string): string => Buffer.from(text).toString("latin1");

export async function exec(vm: OwnedVm, request: ExecRequest): Promise<ExecResult> {
  const { api, context } = vm.operation;
  const input = request.input === undefined ? undefined : asBytes(request.input);
  if (input && input.length > LONGEST_INPUT) {
    throw new DroverError("unsupported", `Proxmox passes at most 64KiB of input to the guest agent of ${vm.label}.`);
  }
  // The call takes no digest, so this read is the check that the VMID is still this VM's.
  await vm.look();
  const start = (): Promise<number> =>
    api.exec(vm.guest, request.command.map(asBytes), input).catch((error: unknown) => {
      if (!isDroverError(error) || !(says(error, "noAgent") || error.code === "permission-denied")) throw error;
      const message = `The guest agent of ${vm.label} cannot run programs. ${error.message} It needs the VM's option "agent", and qemu-guest-agent running with guest-exec allowed.`;
      throw new DroverError("unsupported", message, { cause: error.cause });
    });
  async function status(pid: number): Promise<unknown> {
    try {
      return await api.execStatus(vm.guest, pid);
    } catch (error) {
      if (says(error, "notOnNode")) await vm.look();
      // A busy guest may miss the ping that Proxmox sends before each command.
      if (!says(error, "noAgent")) throw error;
      throw new DroverError("unreachable", `The guest agent of ${vm.label} has stopped answering.`, {
        cause: error,
        retryable: true,
      });
    }
  }
  return runThroughAgent({ start, status, encoding: "latin1" }, request, context);
}
