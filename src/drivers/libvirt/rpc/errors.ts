import { DroverError, type ErrorCode } from "../../../base/errors.js";
import { printable } from "../../../base/text.js";
import { int, optional, string, struct } from "./xdr.js";

/** The values of `virErrorNumber` that the driver tells apart. */
export const FAULT = {
  internal: 1,
  noSupport: 3,
  operationFailed: 9,
  denied: 29,
  system: 38,
  noDomain: 42,
  noNetwork: 43,
  authFailed: 45,
  noPool: 49,
  noVolume: 50,
  wrongState: 55,
  timeout: 68,
  noSnapshot: 72,
  authUnavailable: 94,
  unsafeMigration: 81,
  agentSilent: 86,
  accessDenied: 88,
  volumeExists: 90,
} as const;

/** The daemon's own error, which is the `cause` of Drover's. */
export class LibvirtError extends Error {
  override readonly name = "LibvirtError";

  constructor(
    readonly code: number,
    message: string,
  ) {
    super(message);
  }
}

/** The start of an error's body. The rest says nothing of use. */
export const errorBody = struct({ code: int, subsystem: int, message: optional(string) });

const JOIN_GROUP = "Give this user full access to libvirt, usually by adding it to the libvirt group.";
const MEANINGS: Record<number, [ErrorCode, string]> = {
  [FAULT.noSupport]: ["unsupported", ""],
  [FAULT.denied]: ["permission-denied", JOIN_GROUP],
  [FAULT.accessDenied]: ["permission-denied", JOIN_GROUP],
  [FAULT.authFailed]: ["auth-failed", JOIN_GROUP],
  [FAULT.authUnavailable]: ["auth-failed", JOIN_GROUP],
  [FAULT.noDomain]: ["not-found", "Plan again."],
  [FAULT.timeout]: ["busy", "Another job holds the domain. Try again when it has ended."],
  [FAULT.unsafeMigration]: ["platform", "If the storage is shared and coherent, set migration.unsafe."],
};

export function daemonError(host: string, action: string, fault: number, text = "no reason was given"): DroverError {
  const [code, remedy] = MEANINGS[fault] ?? ["platform", ""];
  const message = `libvirt on ${host} could not ${action}: ${printable(text.trim()).replace(/\.$/, "")}. ${remedy}`;
  const retryable = fault === FAULT.timeout || fault === FAULT.noDomain;
  return new DroverError(code, message.trimEnd(), { host, retryable, cause: new LibvirtError(fault, text) });
}

/** Whether the daemon itself refused, and with one of `faults` if any are given. */
export function isFault(error: unknown, ...faults: number[]): error is DroverError {
  const cause = error instanceof Error ? error.cause : undefined;
  return cause instanceof LibvirtError && (faults.length === 0 || faults.includes(cause.code));
}

/** The result of a call, or `undefined` if the daemon refuses it with one of `faults`, or with any if none is given. */
export function unlessFault<T>(call: Promise<T>, ...faults: number[]): Promise<T | undefined> {
  return call.catch((error: unknown) => {
    if (isFault(error, ...faults)) return undefined;
    throw error;
  });
}
