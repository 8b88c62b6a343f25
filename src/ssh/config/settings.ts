import { createHash } from "node:crypto";
import { homedir, hostname } from "node:os";
import ipaddr from "ipaddr.js";
import type { Destination } from "../destination.js";
import { expandHome, localUser } from "../files.js";
import { configError, type Directive } from "./directives.js";

const REPEATABLE = new Set(["identityfile", "certificatefile"]);

const LEAST_RSA_BITS = 1024;

/** An address has many spellings, such as 127.1, and `ssh` keeps its key under one of them. */
function usualSpelling(host: string): string {
  if (!ipaddr.isValid(host) || host.includes("%")) return host;
  const address = ipaddr.parse(host);
  const isMapped = address instanceof ipaddr.IPv6 && address.isIPv4MappedAddress();
  return isMapped ? `::ffff:${address.toIPv4Address()}` : address.toString();
}

/** What `ssh_config` has said so far about one destination. The first value given for a keyword wins. */
export class Settings {
  readonly #directives = new Map<string, Directive[]>();
  #finalHostName: string | undefined;

  constructor(readonly destination: Destination) {}

  add(directive: Directive): void {
    const { keyword, words } = directive;
    // The first of these two wins, except that `ProxyJump none` leaves room for a ProxyCommand.
    if (keyword === "proxyjump" && this.get("proxycommand")) return;
    if (keyword === "proxycommand" && this.given("proxyjump")) return;
    const earlier = this.all(keyword);
    const isNew = REPEATABLE.has(keyword) ? earlier.every((other) => other.words[0] !== words[0]) : !earlier[0];
    if (isNew) this.#directives.set(keyword, [...earlier, directive]);
  }

  all(keyword: string): Directive[] {
    return this.#directives.get(keyword) ?? [];
  }

  get(keyword: string): Directive | undefined {
    return this.all(keyword)[0];
  }

  /** The first word of a setting, in lower case, with the synonyms of yes and no folded. */
  choice(keyword: string): string | undefined {
    const word = this.get(keyword)?.words[0]?.toLowerCase();
    return word === "true" ? "yes" : word === "false" || word === "off" ? "no" : word;
  }

  /** A setting that is there and is not switched off with `none`. */
  given(keyword: string): Directive | undefined {
    return this.choice(keyword) === "none" ? undefined : this.get(keyword);
  }

  /** Ends the first reading. From here on HostName is fixed, and Host lines are matched against it. */
  fixHostName(): void {
    this.#finalHostName = usualSpelling(this.hostName.toLowerCase());
  }

  get isFinal(): boolean {
    return this.#finalHostName !== undefined;
  }

  get hostName(): string {
    const { host } = this.destination;
    const named = this.get("hostname")?.words[0]?.replace(/%([h%])/g, (_, token) => (token === "h" ? host : "%"));
    return this.#finalHostName ?? named ?? host;
  }

  get port(): number {
    return this.destination.port ?? Number(this.get("port")?.words[0] ?? 22);
  }

  get user(): string {
    return this.destination.user ?? this.get("user")?.words[0] ?? localUser();
  }

  get leastRsaBits(): number {
    return Math.max(LEAST_RSA_BITS, Number(this.choice("requiredrsasize") ?? 0));
  }

  /** Fills in `%h` and the other tokens. */
  expand(text: string, { where }: Directive): string {
    return text.replace(/%(.?)/g, (token, letter: string) => {
      const value = this.#token(letter);
      if (value !== undefined) return value;
      throw configError([{ path: where, message: `${token} is not a token. Write %% for a percent sign.` }]);
    });
  }

  /** Fills in `~`, tokens and environment variables. */
  expandPath(text: string, directive: Directive): string {
    return expandHome(text).replace(/\$\{(\w+)\}|%.?/g, (token, name: string | undefined) => {
      const value = name === undefined ? this.expand(token, directive) : process.env[name];
      if (value !== undefined) return value;
      throw configError([{ path: directive.where, message: `The environment variable ${name} is not set.` }]);
    });
  }

  #token(letter: string): string | undefined {
    const { hostName, port, user, destination } = this;
    const tokens: Record<string, () => string> = {
      "%": () => "%",
      C: () => createHash("sha1").update(`${hostname()}${hostName}${port}${user}`).digest("hex"),
      d: homedir,
      h: () => hostName,
      i: () => String(process.getuid?.() ?? 0),
      j: () => this.given("proxyjump")?.words[0] ?? "",
      k: () => this.choice("hostkeyalias") ?? destination.host,
      L: () => hostname().replace(/\..*/, ""),
      l: hostname,
      n: () => destination.host,
      p: () => String(port),
      r: () => user,
      u: localUser,
    };
    return tokens[letter]?.();
  }
}
