import { DroverError } from "../../base/errors.js";
import { printable } from "../../base/text.js";
import { type Named, USE_OPENSSH } from "../errors.js";
import { quoteCommand } from "../shell.js";
import type { KeyDescription } from "./keys.js";

/** Why a host key was not trusted. */
export type Refusal =
  | { kind: "unknown" | "unpinned" | "needs-certificate" }
  | { kind: "unrecordable"; why: string }
  | { kind: "short"; leastBits: number }
  | { kind: "revoked"; where?: string }
  | { kind: "changed"; recordName: string; file: string; line: number };

function explain(hop: Named, fingerprint: string, refusal: Refusal): string {
  const pin = `hostKey: { ${JSON.stringify(hop.name)}: "${fingerprint}" }`;
  switch (refusal.kind) {
    case "unknown":
      return `is not known. Check the fingerprint on the server, then connect once with ssh, or pin it with the SSH option ${pin}. To trust new hosts on first use, set acceptNewHostKeys: true.`;
    case "unpinned":
      return "is not the one pinned by the SSH option hostKey. Someone may be intercepting the connection. If the server's key was replaced, or the pin is for a key of another type, check this fingerprint on the server and pin it.";
    case "needs-certificate":
      return `is not on record, and known_hosts trusts this host by @cert-authority, which the ssh2 transport cannot check. ${USE_OPENSSH}`;
    // Going on would accept any key on every run.
    case "unrecordable":
      return `is new and cannot be recorded: ${refusal.why}. Set the SSH option knownHostsFile to a file that can be written, or pin the key with ${pin}.`;
    case "short":
      return `has fewer than the ${refusal.leastBits} bits that RequiredRSASize asks for. Give the server a new host key.`;
    case "revoked":
      return `is revoked${refusal.where ? ` in ${refusal.where}` : ""}. Give the server a new host key.`;
    case "changed": {
      const forget = quoteCommand(["ssh-keygen", "-R", refusal.recordName, "-f", refusal.file]);
      return `has changed: ${refusal.file}:${refusal.line} has another. Someone may be intercepting the connection. If the server's key was replaced, check the fingerprint on the server, then remove the old one with: ${forget}`;
    }
  }
}

/** Gives the hop, the fingerprint and the remedy. */
export function hostKeyError(hop: Named, key: KeyDescription, refusal: Refusal): DroverError {
  const message = `The host key of ${hop.label}, ${key.type} ${key.fingerprint}, ${explain(hop, key.fingerprint, refusal)}`;
  return new DroverError("host-key", printable(message), { host: hop.name });
}
