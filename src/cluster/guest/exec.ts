import { DroverError, isDroverError, messageOf, throwIfAborted } from "../../base/errors.js";
import { withDeadline } from "../../base/wait.js";
import type { ExecResult } from "../../drivers/capabilities.js";
import type { DesiredVm } from "../../model/desired.js";
import type { Member } from "../../plan/task.js";
import { toVm } from "../observe/views.js";
import type { Session } from "../session.js";

const MOST_OUTPUT_BYTES = 2 ** 20;

/** A program to run in a guest. */
export interface GuestCommand {
  command: readonly string[];
  input?: string | undefined;
  timeoutMs: number;
  /** The options of `drover/ssh`, for a guest without an agent. */
  ssh?: object | undefined;
  /** The VM's declaration, whose cloud-init user is the default one for SSH. */
  declared?: DesiredVm | undefined;
  signal?: AbortSignal | undefined;
}

async function overSsh(
  session: Session,
  member: Member,
  run: GuestCommand,
  signal: AbortSignal,
  noAgent: string,
): Promise<ExecResult> {
  const { key, driver, guest } = member;
  const { address } = toVm(member);
  const refuse = (why: string, cause?: unknown): DroverError =>
    new DroverError(
      isDroverError(cause) ? cause.code : "unsupported",
      `Nothing was run in ${key}. ${noAgent} ${why}`.trim(),
      { vm: key, cause },
    );
  // A driver that answers probes itself has made-up addresses.
  if (session.runtime.driver(driver).probe) throw refuse("");
  if (address === null) throw refuse(`It has no address for SSH (${guest?.addressHint ?? "none was reported"}).`);
  const { checkSshOptions, runOverSsh } = await import("../../ssh/run.js");
  const options = checkSshOptions({ user: run.declared?.cloudInit?.user, ...run.ssh });
  const request = { command: run.command, input: run.input, maxOutputBytes: MOST_OUTPUT_BYTES };
  let mayHaveRun = false;
  const onStart = (): void => {
    mayHaveRun = true;
  };
  return runOverSsh(address, options, request, { signal, onStart }).catch((cause: unknown) => {
    throwIfAborted(signal);
    if (!mayHaveRun) throw refuse(`SSH failed too: ${messageOf(cause)}`, cause);
    throw new DroverError("unreachable", `${messageOf(cause)} It may have run.`, {
      vm: key,
      cause,
      outcomeUnknown: true,
    });
  });
}

/** Runs a program at most once: through the guest agent, or over SSH if no agent has started it. */
export async function runInGuest(session: Session, member: Member, run: GuestCommand): Promise<ExecResult> {
  const { runtime } = session;
  const { key, driver, guest } = member;
  const { command, input, timeoutMs, signal: outer = session.signal } = run;
  const { exec } = runtime.driver(driver).capabilities ?? {};
  const attempt = async (signal: AbortSignal): Promise<ExecResult> => {
    if (!exec || !guest) return overSsh(session, member, run, signal, `The driver "${driver}" has no guest agent.`);
    const request = { command, input, maxOutputBytes: MOST_OUTPUT_BYTES };
    try {
      const what = `a program in ${key}`;
      return await session.attempt(driver, { what, timeoutMs, signal }, (_, context) =>
        exec.run(guest, request, context),
      );
    } catch (error) {
      if (!isDroverError(error, "unsupported")) throw error;
      return overSsh(session, member, run, signal, error.message);
    }
  };
  // The arguments may hold a secret.
  const what = `${command[0]} to end in ${key}`;
  return withDeadline({ clock: runtime.clock, signal: outer, timeoutMs, what }, attempt).catch((cause: unknown) => {
    if (!isDroverError(cause, "timeout") || outer.aborted) throw cause;
    throw new DroverError("timeout", `${cause.message} It may still be running.`, { vm: key, outcomeUnknown: true });
  });
}
