import { DroverError } from "../base/errors.js";
import { printable } from "../base/text.js";
import { formatTarget, type Target } from "./destination.js";

/** A hop, for messages: `name` is what the user calls it, and `label` adds its address and its place in the route. */
export interface Named {
  name: string;
  label: string;
}

export const USE_OPENSSH = 'Set the SSH option transport: "openssh" to connect through the system\'s ssh.';

export function labelOf(name: string, address: string | undefined, jumpTo: string | undefined): string {
  const notes = [address, jumpTo === undefined ? undefined : `a jump host on the way to ${jumpTo}`].filter(Boolean);
  return notes.length > 0 ? `${name} (${notes.join(", ")})` : name;
}

/** Text from a server or a program, made safe and fit to end a sentence. */
export const clause = (text: string): string => printable(text.trim().replace(/\s*\n\s*/g, "; ")).replace(/\.$/, "");

export function unreachable(hop: Named, reason: string, cause?: unknown): DroverError {
  const remedy = "Check its address and port, and that sshd is running there.";
  const message = `Cannot reach ${hop.label} over SSH: ${clause(reason)}. ${remedy}`;
  return new DroverError("unreachable", message, { host: hop.name, retryable: true, cause });
}

export function linkLost(hop: Named, reason: string, cause?: unknown): DroverError {
  const message = `The SSH connection to ${hop.label} was lost: ${clause(reason)}. It is made again on the next use.`;
  return new DroverError("unreachable", message, { host: hop.name, retryable: true, cause });
}

export function authFailed(hop: Named, details: string): DroverError {
  return new DroverError("auth-failed", `${hop.label} refused the SSH login. ${details}`, { host: hop.name });
}

export function released(name: string): DroverError {
  return new DroverError("closed", `The SSH connection to ${name} was closed. Open another.`, { host: name });
}

/** What a stream is opened to. */
export type Request = Target | { command: string };

export const describeRequest = (request: Request): string =>
  "command" in request ? "a session" : printable(formatTarget(request));

// RFC 4254, section 5.1
const ADMINISTRATIVELY_PROHIBITED = 1;

function remedyFor(request: Request, prohibited: boolean): string {
  if ("command" in request) return "Check MaxSessions in its sshd_config, and that this user may run commands.";
  if ("path" in request) {
    return "Check that the socket exists, that this user may open it, and that sshd allows forwarding (AllowStreamLocalForwarding, AllowTcpForwarding).";
  }
  return prohibited
    ? "Check AllowTcpForwarding and PermitOpen in its sshd_config, and the key's options in authorized_keys."
    : "Check that something listens there, as seen from that host.";
}

/** The server is well but would not open a stream. */
export class RefusedError extends DroverError {
  constructor(hop: Named, request: Request, reason: number | undefined, description: string) {
    const prohibited = reason === ADMINISTRATIVELY_PROHIBITED;
    const why = prohibited ? "the server forbids it" : clause(description) || "the server gave no reason";
    super(
      prohibited ? "permission-denied" : "unreachable",
      `${hop.label} could not open ${describeRequest(request)}: ${why}. ${remedyFor(request, prohibited)}`,
      { host: hop.name, retryable: !prohibited },
    );
  }
}
