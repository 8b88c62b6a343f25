import type { DroverError } from "../../base/errors.js";
import type { Destination } from "../destination.js";
import { authFailed, clause, labelOf, type Named, unreachable } from "../errors.js";
import type { KeyDescription } from "../trust/keys.js";
import { hostKeyError, type Refusal } from "../trust/refusal.js";

/** What the script that checks pins prints on a mismatch. */
export const PIN_MISMATCH = "drover: the key is not pinned";

const MOST_LINES = 60;
const LONGEST_LINE = 1000;
// Every ssh on the route writes to the one pipe; these are their routine lines, and the echoes of an earlier failure.
const ROUTINE =
  /^(debug\d:|OpenSSH_|Authenticated to |Transferred: |Bytes per second|Killed by signal|Warning: Permanently added|channel \d+: open failed.*open failed$|kex_exchange_identification: Connection closed|Connection closed by UNKNOWN|stdio forwarding failed)/;

/** Follows what `ssh` and its jumps say at LogLevel DEBUG1, to tell which hop failed and why. */
export class Log {
  /** How many hops have let us in. */
  logins = 0;
  readonly #jumps: string[] = [];
  #words: string[] = [];
  #partial = "";
  #address: string | undefined;
  #key: KeyDescription | undefined;
  #waved: ((destination: Destination) => DroverError | undefined) | undefined;

  add(text: string): void {
    const lines = (this.#partial + text).split("\n");
    this.#partial = (lines.pop() ?? "").slice(0, LONGEST_LINE);
    for (const line of lines) this.#take(line.trim().slice(0, LONGEST_LINE));
  }

  #take(line: string): void {
    const jump = /^debug1: Executing proxy command: .* -F \S+\/drover-ssh-\S+ .*-W \S+ (\S+)$/.exec(line)?.[1];
    const [, address, user] = /^debug1: Authenticating to (\S+) as '(.*)'$/.exec(line) ?? [];
    const [, type, fingerprint] = /^debug1: Server host (?:key|certificate): (\S+) (SHA256:[\w+/]+)/.exec(line) ?? [];
    if (jump) this.#jumps.unshift(jump);
    else if (address) this.#address = `${user}@${address}`;
    else if (type && fingerprint) this.#key = { type, fingerprint };
    else if (line.startsWith("Authenticated to ")) this.#loggedIn();
    else if (line && !ROUTINE.test(line)) this.#words = [...this.#words, line].slice(-MOST_LINES);
  }

  #loggedIn(): void {
    const refusal = this.#refusal();
    const [key, logins, address] = [this.#key, this.logins, this.#address];
    if (key && refusal && refusal.kind !== "unknown") {
      this.#waved ??= (destination) => hostKeyError(this.#hop(destination, logins, address), key, refusal);
    }
    this.logins++;
    [this.#words, this.#address, this.#key] = [[], undefined, undefined];
  }

  #hop(destination: Destination, index = this.logins, address = this.#address): Named {
    const jump = this.#jumps[index];
    const name = jump ?? destination.host;
    return { name, label: labelOf(name, address, jump === undefined ? undefined : destination.host) };
  }

  #refusal(): Refusal | undefined {
    const text = this.#words.join("\n");
    if (text.includes(PIN_MISMATCH)) return { kind: "unpinned" };
    if (/REVOKED HOST KEY|revoked by file/.test(text)) return { kind: "revoked" };
    const unwritable = /Failed to add the host to the list of known hosts \((.*)\)/.exec(text)?.[1];
    if (unwritable) return { kind: "unrecordable", why: `ssh cannot write to ${unwritable}` };
    const [, file, line] = /^Offending \S+ key in (.*):(\d+)$/m.exec(text) ?? [];
    if (file && text.includes("IDENTIFICATION HAS CHANGED")) {
      const [, host = "", port] = /@([^@]*):(\d+)$/.exec(this.#address ?? "") ?? [];
      const recordName =
        /ost key for (\S+) has changed/.exec(text)?.[1] ?? (port === "22" ? host : `[${host}]:${port}`);
      return { kind: "changed", recordName, file, line: Number(line) };
    }
    return text.includes("Host key verification failed") ? { kind: "unknown" } : undefined;
  }

  lastWords(): string {
    return clause(this.#words.slice(-3).join("\n"));
  }

  /** A key that `ssh` let through with a warning, as it does under `StrictHostKeyChecking no`. Drover refuses it. */
  wavedThrough(destination: Destination): DroverError | undefined {
    return this.#waved?.(destination);
  }

  /** Why `ssh` did not log in. `silence` is the reason to give if it was stopped for taking too long. */
  failure(destination: Destination, silence?: string): DroverError {
    const hop = this.#hop(destination);
    const refusal = this.#refusal();
    if (refusal && this.#key) return hostKeyError(hop, this.#key, refusal);
    if (this.#words.some((line) => /Permission denied \(|Too many authentication failures/.test(line))) {
      const remedy = "Check the user and the SSH options keys, agent, passphrase and password; ssh cannot prompt here.";
      return authFailed(hop, `ssh said: ${this.lastWords()}. ${remedy}`);
    }
    return unreachable(hop, silence ?? (this.lastWords() || "ssh ended without a word"));
  }
}
