import { DroverError, isDroverError } from "../../../base/errors.js";
import { printable } from "../../../base/text.js";

/** What Proxmox itself said: an HTTP status and its text, or the exit status of a task. */
class ProxmoxError extends Error {
  override readonly name = "ProxmoxError";

  constructor(
    message: string,
    readonly status: number | undefined,
  ) {
    super(message);
  }
}

/** Proxmox has no error codes, so its words are all that there is to go by. */
const TEXTS = {
  notOnNode: /Configuration file '.*' does not exist|unable to find configuration file|could not find (target )?VM/,
  idConflict: /unable to create VM \d+|\.conf' failed: File exists/,
  contended: /can't lock file|got lock request timeout|VM is locked|checksum mismatch|modified configuration/,
  noQuorum: /no quorum|unable to open file '\/etc\/pve\/.* Permission denied/,
  workerDied: /^unexpected status/,
  idInUse: /VM \d+ already exists/,
  hotplugFailed: /hotplug problem/,
  alreadyRunning: /already running/,
  ignoredShutdown: /quit\/powerdown failed/,
  inSnapshot: /volume is still in use/,
  baseInUse: /base volume .* is still in use/,
  idTakenMeanwhile: /\.conf' failed: File exists/,
  shrinks: /shrinking disks is not supported/,
  noAgent: /No QEMU guest agent configured|is not running|guest-\S+ has (been disabled|not been found)/,
  alreadyInPool: /already a pool member/,
};

export function says(error: unknown, what: keyof typeof TEXTS): boolean {
  return isDroverError(error) && error.cause instanceof ProxmoxError && TEXTS[what].test(error.cause.message);
}

export const statusOf = (error: unknown): number | undefined =>
  isDroverError(error) && error.cause instanceof ProxmoxError ? error.cause.status : undefined;

/** Whether no usable answer came, as opposed to a refusal. */
export const isSilence = (error: unknown): error is DroverError =>
  isDroverError(error, "unreachable") || (isDroverError(error, "timeout") && error.retryable);

/** A `catch` handler that lets one kind of refusal pass. */
export const tolerate =
  (what: keyof typeof TEXTS) =>
  (error: unknown): undefined => {
    if (!says(error, what)) throw error;
  };

/** Turns what Proxmox said about `action` into our own error. A task has no `status`, and may have a `log`. */
export function refusal(
  action: string,
  said: string,
  { status, writes = false, log = [] }: { status?: number; writes?: boolean; log?: string[] },
): DroverError {
  const text = printable(said.trim().slice(0, 2000)).replace(/\.$/, "");
  const cause = new ProxmoxError(text, status);
  const lastWords = log.length > 0 ? ` Its log says: ${log.join("; ").replace(/\.$/, "")}.` : "";
  const message = `${action} failed: ${text}${status ? ` (${status})` : ""}.${lastWords}`;
  if (status === 401) {
    return new DroverError("auth-failed", `${message} Check the token, or the user name and password.`, { cause });
  }
  if (status === 403 || text.includes("Permission check failed")) {
    const advice = "Grant that privilege. A token with privilege separation needs it beside its user.";
    return new DroverError("permission-denied", `${message} ${advice}`, { cause });
  }
  if (status === 595 || TEXTS.noQuorum.test(text)) {
    return new DroverError("unreachable", `${message} Check the nodes and their quorum.`, { cause, retryable: true });
  }
  // A node or a reverse proxy passed the request on, and lost the answer.
  if (status !== undefined && (status > 595 || (status >= 502 && status <= 504))) {
    const doubt = writes ? " It may have taken effect." : "";
    return new DroverError("unreachable", message + doubt, { cause, retryable: !writes, outcomeUnknown: writes });
  }
  if (TEXTS.contended.test(text) || TEXTS.notOnNode.test(text)) {
    return new DroverError("busy", `${message} Something else is changing it; try again.`, { cause, retryable: true });
  }
  return new DroverError("platform", message, { cause });
}
