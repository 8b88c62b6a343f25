import * as z from "zod/mini";
import { DroverError, isDroverError, messageOf } from "../../base/errors.js";
import type { ExecRequest, ExecResult } from "../capabilities.js";
import type { DriverContext } from "../driver.js";

/** QEMU's guest agent, as one platform reaches it. */
export interface GuestAgent {
  /** Sends `guest-exec` once, and gives the process id. It throws `unsupported` only if nothing was started. */
  start(): Promise<number>;
  /** The answer to `guest-exec-status`. An error that is `retryable` is waited out. */
  status(pid: number): Promise<unknown>;
  /** How that answer spells bytes. The agent itself uses base64. */
  encoding: "base64" | "latin1";
}

const flag = z.union([z.boolean(), z.number()]);
const statusSchema = z.object({
  exited: flag,
  exitcode: z.optional(z.number()),
  signal: z.optional(z.number()),
  "out-data": z.optional(z.string()),
  "err-data": z.optional(z.string()),
  "out-truncated": z.optional(flag),
  "err-truncated": z.optional(flag),
});
type Status = z.infer<typeof statusSchema>;

const MOST_UNANSWERED_LOOKS = 5;

async function awaitExit(agent: GuestAgent, pid: number, { clock, signal }: DriverContext): Promise<Status> {
  let unanswered = 0;
  for (let pauseMs = 20; ; pauseMs = Math.min(1000, pauseMs * 1.5)) {
    try {
      const status = statusSchema.parse(await agent.status(pid));
      if (status.exited) return status;
      unanswered = 0;
    } catch (error) {
      if (signal.aborted) throw error;
      if (!isDroverError(error) || !error.retryable || ++unanswered > MOST_UNANSWERED_LOOKS) {
        // Neither `unsupported` nor `retryable`, since either would have the program run a second time.
        const message = `The program started in the guest as process ${pid}, but its result cannot be read. ${messageOf(error)}`;
        throw new DroverError("platform", message, { cause: error });
      }
    }
    await clock.sleep(pauseMs, signal);
  }
}

/** Starts a program through the guest agent, and waits for its end. */
export async function runThroughAgent(
  agent: GuestAgent,
  { maxOutputBytes }: ExecRequest,
  context: DriverContext,
): Promise<ExecResult> {
  const status = await awaitExit(agent, await agent.start(), context);
  const stdout = Buffer.from(status["out-data"] ?? "", agent.encoding);
  const stderr = Buffer.from(status["err-data"] ?? "", agent.encoding);
  const isCut =
    status["out-truncated"] || status["err-truncated"] || Math.max(stdout.length, stderr.length) > maxOutputBytes;
  return {
    exitCode: status.exitcode ?? 128 + (status.signal ?? 0),
    stdout: stdout.toString("utf8", 0, maxOutputBytes),
    stderr: stderr.toString("utf8", 0, maxOutputBytes),
    ...(isCut ? { truncated: true } : {}),
  };
}
