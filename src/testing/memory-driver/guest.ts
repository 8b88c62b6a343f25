import { DroverError } from "../../base/errors.js";
import type { ConsoleCapability, ExecCapability, ExecRequest, ExecResult } from "../../drivers/capabilities.js";
import { accessTo } from "./access.js";
import type { Hardware } from "./hardware.js";
import type { TrueVm } from "./types.js";

export function createConsole(hardware: Hardware): ConsoleCapability {
  const { find } = accessTo(hardware);
  return {
    async read(have) {
      const machine = find(have);
      const { bootLog } = hardware.options;
      if (bootLog) return bootLog(hardware.truthOf(machine));
      if (machine.boots === 0) return "";
      const ending =
        machine.state === "stopped" ? "Power down.\n" : machine.isBooted ? `${machine.name} login: \n` : "";
      return `Booting ${machine.build.image ?? "from the disk"}.\n${ending}`;
    },
  };
}

/** cloud-init is asked for its status by the `cloudInit` probe, and finishes once the VM is healthy. */
function runProgram({ healthy }: TrueVm, { command }: ExecRequest): Partial<ExecResult> {
  if (command[0] !== "cloud-init") return { exitCode: healthy ? 0 : 1 };
  const status = healthy ? "done" : "running";
  const asJson = command.some((word) => word.endsWith("json"));
  return { stdout: `${asJson ? JSON.stringify({ status, errors: [] }) : `status: ${status}`}\n` };
}

export function createExec(hardware: Hardware): ExecCapability {
  const { find } = accessTo(hardware);
  const { exec = runProgram } = hardware.options;
  return {
    async run(have, request) {
      const machine = find(have);
      if (!machine.isBooted || machine.lacksAgent)
        throw new DroverError("unsupported", `The guest agent of ${have.name} does not answer.`);
      const { exitCode = 0, stdout = "", stderr = "" } = await exec(hardware.truthOf(machine), request);
      const cut = (text: string): string => Buffer.from(text).toString("utf8", 0, request.maxOutputBytes);
      const truncated = [stdout, stderr].some((text) => Buffer.byteLength(text) > request.maxOutputBytes);
      return { exitCode, stdout: cut(stdout), stderr: cut(stderr), ...(truncated && { truncated }) };
    },
  };
}
