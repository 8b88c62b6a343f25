import * as z from "zod/mini";
import { DroverError, isDroverError, messageOf } from "../../../base/errors.js";
import type { ExecRequest, ExecResult } from "../../capabilities.js";
import { runThroughAgent } from "../../shared/guest-exec.js";
import type { Site } from "../connect/site.js";
import { type Domain, nameOf } from "../domain/domain.js";
import type { LibvirtFound } from "../observe/found.js";
import { FAULT, isFault } from "../rpc/errors.js";
import { askAgent, whyNoAgent } from "./agent.js";
import { locate } from "./locate.js";

const INFO = {
  name: "guest-info",
  result: z.object({ supported_commands: z.array(z.object({ name: z.string(), enabled: z.boolean() })) }),
};
// libvirt's protocol ends a string at 4 MiB.
const LONGEST_REQUEST_BYTES = 4 * 2 ** 20 - 1024;
const TOO_MUCH_OUTPUT = /Unable to encode message payload|No complete agent response/;

/** Asked first, since after `guest-exec` has been sent no error shows that nothing was started. */
async function whyNotRun(domain: Domain): Promise<string | undefined> {
  try {
    const { supported_commands: commands } = await askAgent(domain, INFO);
    const isAllowed = commands.some(({ name, enabled }) => name === "guest-exec" && enabled);
    return isAllowed ? undefined : "its agent does not allow guest-exec, or its file systems are frozen";
  } catch (error) {
    if (!isFault(error) && !isDroverError(error, "protocol")) throw error;
    return messageOf(error).replace(/\.$/, "");
  }
}

export async function exec(site: Site, have: LibvirtFound, request: ExecRequest): Promise<ExecResult> {
  let domain = await locate(site, have);
  const [path, ...arg] = request.command;
  const input = request.input ? Buffer.from(request.input).toString("base64") : undefined;
  const launch = { path, arg, "input-data": input, "capture-output": true };
  const isTooLong = Buffer.byteLength(JSON.stringify(launch)) > LONGEST_REQUEST_BYTES;
  const obstacle = isTooLong
    ? "the command is too long for libvirt"
    : (whyNoAgent(domain) ?? (await whyNotRun(domain)));
  if (obstacle) throw new DroverError("unsupported", `No guest agent can run it in ${nameOf(domain)}: ${obstacle}.`);

  async function start(): Promise<number> {
    const command = { name: "guest-exec", arguments: launch, result: z.object({ pid: z.number() }), acts: true };
    try {
      return (await askAgent(domain, command)).pid;
    } catch (cause) {
      if (site.context.signal.aborted) throw cause;
      const isRefused = isFault(cause) && cause.message.includes("Failed to execute child process");
      const outcome = isRefused ? "could not be started" : "may or may not have started";
      const message = `${path} ${outcome} in ${nameOf(domain)}. ${messageOf(cause)}`;
      throw new DroverError("platform", message, { cause, outcomeUnknown: !isRefused });
    }
  }
  async function status(pid: number): Promise<unknown> {
    try {
      return await askAgent(domain, { name: "guest-exec-status", arguments: { pid }, result: z.unknown() });
    } catch (cause) {
      if (isFault(cause) && TOO_MUCH_OUTPUT.test(cause.message)) {
        const message = "It wrote more than libvirt can return, which is about 3MB. Send its output to a file.";
        throw new DroverError("platform", message, { cause });
      }
      if (!isFault(cause, FAULT.agentSilent, FAULT.noDomain, FAULT.wrongState)) throw cause;
      domain = await locate(site, have);
      throw new DroverError("unreachable", cause.message, { cause, retryable: true });
    }
  }
  return runThroughAgent({ start, status, encoding: "base64" }, request, site.context);
}
