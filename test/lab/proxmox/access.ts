import { randomUUID } from "node:crypto";
import type { IncomingHttpHeaders } from "node:http";
import type { Cluster } from "./state.js";
import { type Config, Failure } from "./syntax.js";

/** Privileges by path, each holding for all below it. `"*"` is every privilege. */
export type Acl = Record<string, string[]>;

/** One authenticated request. */
export interface Call {
  cluster: Cluster;
  /** The node that handles it. */
  node: string;
  vmid: number;
  user: string;
  params: Config;
  /** Every value of each parameter, for those that are arrays. */
  lists: Record<string, string[]>;
  /** The file of an upload. */
  file: Buffer | undefined;
  can(path: string, privilege: string): boolean;
  need(path: string, privilege: string): void;
}

export type Routes = Record<string, (call: Call) => unknown>;

const TICKET_MS = 2 * 3_600_000;

export class Access {
  readonly tokens = new Map<string, { secret: string; acl: Acl }>();
  readonly users = new Map<string, { password: string; acl: Acl }>();
  readonly tickets = new Map<string, { user: string; csrf: string; issued: number }>();

  constructor(private readonly cluster: Cluster) {}

  login({ username = "", password }: Config): unknown {
    if (!password || this.users.get(username)?.password !== password) throw new Failure("authentication failure", 401);
    const [ticket, csrf] = [`PVE:${username}:${randomUUID()}::sig+/==`, randomUUID()];
    this.tickets.set(ticket, { user: username, csrf, issued: this.cluster.settings.clock.now() });
    return { username, ticket, CSRFPreventionToken: csrf };
  }

  identify(method: string, headers: IncomingHttpHeaders): { user: string; acl: Acl } {
    const { clock, version } = this.cluster.settings;
    const refuse = (earlier: string): Failure => new Failure(version === "9" ? "Authentication failed!" : earlier, 401);
    if (headers.authorization) {
      const [, id = "", secret] = /^PVEAPIToken=(.+)=(.+)$/.exec(headers.authorization) ?? [];
      const token = this.tokens.get(id);
      if (!token || token.secret !== secret) throw refuse("invalid token value!");
      return { user: id, acl: token.acl };
    }
    const cookie = /PVEAuthCookie=([^;]+)/.exec(headers.cookie ?? "")?.[1];
    if (!cookie) throw new Failure("No ticket", 401);
    const ticket = this.tickets.get(decodeURIComponent(cookie));
    if (!ticket || clock.now() - ticket.issued > TICKET_MS) throw refuse("permission denied - invalid PVE ticket");
    if (method !== "GET" && headers.csrfpreventiontoken !== ticket.csrf) {
      throw refuse("Permission denied - invalid csrf token");
    }
    return { user: ticket.user, acl: this.users.get(ticket.user)!.acl };
  }

  rights(acl: Acl): Pick<Call, "can" | "need"> {
    const can = (path: string, privilege: string): boolean => {
      const pool = path.startsWith("/vms/") ? this.cluster.guests.get(Number(path.slice(5)))?.pool : undefined;
      return Object.entries(acl).some(
        ([granted, privileges]) =>
          (granted === "/" || `${path}/`.startsWith(`${granted}/`) || granted === `/pool/${pool}`) &&
          (privileges.includes("*") || privileges.includes(privilege)),
      );
    };
    const need = (path: string, privilege: string): void => {
      if (!can(path, privilege)) throw new Failure(`Permission check failed (${path}, ${privilege})`, 403);
    };
    return { can, need };
  }
}
