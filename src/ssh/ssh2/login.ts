import type { AnyAuthMethod, ParsedKey } from "ssh2";
import type { DroverError } from "../../base/errors.js";
import type { Hop } from "../config/route.js";
import { authFailed, USE_OPENSSH } from "../errors.js";
import type { SshOptions } from "../options.js";
import { Agent, agentSocket } from "./agent.js";
import { settingAgainst } from "./algorithms.js";
import { type Identity, isHardwareKey, loadIdentities } from "./identities.js";

/** Chooses each attempt to log in to one hop, in the order of OpenSSH, and explains a failure. */
export class Login {
  readonly #tried: string[] = [];
  readonly #skipped: string[] = [];
  readonly #attempts = this.#plan();
  #serverAllows: string[] = [];

  private constructor(
    readonly hop: Hop,
    readonly identities: Identity[],
    readonly agent: Agent | undefined,
    readonly password: string | undefined,
  ) {}

  static async prepare(hop: Hop, options: SshOptions, over: AbortSignal): Promise<Login> {
    const identities = await loadIdentities(hop.settings, options);
    const socket = agentSocket(hop.settings, options);
    const agent = socket === undefined ? undefined : new Agent(socket, over);
    const login = new Login(hop, identities, agent, hop.isDestination ? options.password : undefined);
    const held = await agent?.list();
    if (agent && held)
      agent.offered = login.#choose(held.filter((key) => login.#allows(key, `the agent's ${key.type} key`)));
    else if (agent) login.#skipped.push(`the agent at ${socket} (it does not answer)`);
    return login;
  }

  /** The next attempt, given the methods that the server still allows, or false when none is left. */
  next(allowed: string[] | null): AnyAuthMethod | false {
    this.#serverAllows = allowed ?? [];
    return this.#attempts.next().value ?? false;
  }

  // Servers hang up after six wrong keys, so those that the configuration names go first.
  #choose(held: ParsedKey[]): ParsedKey[] {
    const named = this.identities.flatMap(({ publicKey }) =>
      held.filter((key) => publicKey?.equals(key.getPublicSSH())),
    );
    return [...new Set(this.hop.settings.choice("identitiesonly") === "yes" ? named : [...named, ...held])];
  }

  #allows(key: ParsedKey, name: string): boolean {
    const setting = settingAgainst(key.getPublicSSH(), this.hop.settings);
    if (setting) this.#skipped.push(`${name} (${setting} rules it out)`);
    return !setting;
  }

  #may(method: string, keyword: string): boolean {
    const { settings } = this.hop;
    const preferred = settings.choice("preferredauthentications")?.split(",") ?? [method];
    return this.#serverAllows.includes(method) && preferred.includes(method) && settings.choice(keyword) !== "no";
  }

  *#plan(): Generator<AnyAuthMethod, undefined> {
    const username = this.hop.settings.user;
    const { agent, password } = this;
    const mayUseKeys = (): boolean => this.#may("publickey", "pubkeyauthentication");
    yield { type: "none", username };
    if (agent?.offered.length && mayUseKeys()) {
      this.#tried.push(`${agent.offered.length} of the agent's keys`);
      yield { type: "agent", username, agent };
      // ssh2 does not pass on that an agent's key was half of a two-step login, so ask what is allowed now.
      if (password !== undefined) yield { type: "none", username };
    }
    for (const { name, publicKey, unlock } of this.identities) {
      if (!mayUseKeys()) break;
      if (agent?.offered.some((held) => publicKey?.equals(held.getPublicSSH()))) continue;
      const key = unlock();
      if (typeof key === "string") {
        this.#skipped.push(`${name} (${key})`);
        continue;
      }
      if (!this.#allows(key, name)) continue;
      this.#tried.push(name);
      yield { type: "publickey", username, key };
    }
    if (password === undefined) return;
    if (this.#may("password", "passwordauthentication")) {
      this.#tried.push("the password");
      yield { type: "password", username, password };
    } else if (this.#may("keyboard-interactive", "kbdinteractiveauthentication")) {
      this.#tried.push("the password");
      yield {
        type: "keyboard-interactive",
        username,
        prompt: (_name, _instructions, _language, prompts, answer) =>
          answer(prompts.map(({ echo }) => (echo ? "" : password))),
      };
    }
  }

  #beyondSsh2(): string[] {
    const { settings } = this.hop;
    const signs = {
      "a certificate": settings.given("certificatefile") || this.identities.some((key) => key.hasCertificate),
      "a hardware key": settings.given("pkcs11provider") || this.identities.some((key) => isHardwareKey(key.publicKey)),
      "a server that offers Kerberos": this.#serverAllows.some((method) => method.startsWith("gssapi")),
    };
    return Object.entries(signs).flatMap(([what, seen]) => (seen ? [what] : []));
  }

  /** `hangUp` is the server's reason, if it ended the attempts itself. */
  failure(hangUp?: string): DroverError {
    const beyond = this.#beyondSsh2();
    const sentences = [
      hangUp && `It said: ${hangUp}. IdentitiesOnly limits the keys that are offered.`,
      this.#tried.length > 0 ? `Tried: ${this.#tried.join(", ")}.` : "There was nothing to try.",
      this.#skipped.length > 0 && `Not usable: ${this.#skipped.join(", ")}.`,
      `It allows: ${this.#serverAllows.join(", ").replace(/[^\w@., -]/g, "")}.`,
      "Check the user and the SSH options keys, agent and password.",
      beyond.length > 0
        ? `This set-up has ${beyond.join(" and ")}, which the ssh2 transport cannot use.`
        : "Does your ssh log in by a certificate, a hardware key or Kerberos?",
      USE_OPENSSH,
    ];
    return authFailed(this.hop, sentences.filter(Boolean).join(" "));
  }
}
