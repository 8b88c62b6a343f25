import ssh2, { type GetStreamCallback, type IdentityCallback, type ParsedKey } from "ssh2";
import type { Settings } from "../config/settings.js";
import { expandHome } from "../files.js";
import type { SshOptions } from "../options.js";

const USUAL_AGENT = process.platform === "win32" ? "\\\\.\\pipe\\openssh-ssh-agent" : undefined;

export function agentSocket(settings: Settings, { agent }: SshOptions): string | undefined {
  if (agent !== undefined) return agent === false ? undefined : expandHome(agent);
  const directive = settings.get("identityagent");
  const value = directive?.words[0];
  if (!directive || value === undefined || value === "SSH_AUTH_SOCK") return process.env.SSH_AUTH_SOCK || USUAL_AGENT;
  if (value === "none") return undefined;
  return /^\$\w+$/.test(value) ? process.env[value.slice(1)] : settings.expandPath(value, directive);
}

/** An agent that offers only the keys chosen for it, and whose sockets close when the login is over. */
export class Agent extends ssh2.OpenSSHAgent {
  offered: ParsedKey[] = [];
  readonly #over: AbortSignal;

  constructor(socket: string, over: AbortSignal) {
    super(socket);
    this.#over = over;
  }

  /** The keys it holds that ssh2 can use, or `undefined` if it does not answer. */
  list(): Promise<ParsedKey[] | undefined> {
    return new Promise((resolve) => super.getIdentities((_error, keys) => resolve(keys as ParsedKey[] | undefined)));
  }

  override getIdentities(done: IdentityCallback<ParsedKey>): void {
    done(undefined, this.offered);
  }

  override getStream(done: GetStreamCallback): void {
    super.getStream((error, stream) => {
      if (this.#over.aborted) stream?.destroy();
      else this.#over.addEventListener("abort", () => stream?.destroy());
      done(error, stream);
    });
  }
}
