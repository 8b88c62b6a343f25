import * as z from "zod/mini";
import type { Clock } from "../../../base/clock.js";
import { DroverError } from "../../../base/errors.js";
import { parseDuration } from "../../../base/units.js";
import { linkSignals } from "../../../base/wait.js";
import { createHttpClient, type HttpClient } from "../../shared/http.js";
import { type CloudConfig, loadCloud, type Service } from "../config/cloud.js";
import type { Surroundings } from "../config/clouds-file.js";
import type { OpenStackOptions } from "../options.js";
import { chooseEndpoints } from "./catalog.js";
import { perform } from "./exchange.js";
import { tokenSchema } from "./wire.js";

/** A login, and what it showed of the cloud. */
export interface Access {
  http: HttpClient;
  token: string;
  secret: string;
  projectId: string;
  /** Whether it has the role that the default policies let do anything. */
  isAdmin: boolean;
  endpoints: Partial<Record<Service, string>>;
  /** The N of the compute microversion 2.N. */
  microversion: number;
  renewAt: number;
}

// From Rocky, which has server group policies, to the newest that the driver is tested with.
const OLDEST_MICROVERSION = 65;
const NEWEST_MICROVERSION = 93;

const versionSchema = z.object({ version: z.string(), min_version: z.string() });

function negotiate(offered: z.infer<typeof versionSchema>): number {
  const [least, most] = [offered.min_version, offered.version].map((text) => Number(text.split(".")[1] ?? 0));
  const chosen = Math.min(most ?? 0, NEWEST_MICROVERSION);
  if (chosen >= Math.max(least ?? 0, OLDEST_MICROVERSION)) return chosen;
  const range = offered.version ? `microversions ${offered.min_version} to ${offered.version}` : "no microversions";
  const needed = `one from 2.${OLDEST_MICROVERSION} (Rocky) to 2.${NEWEST_MICROVERSION}`;
  throw new DroverError("unsupported", `Nova offers ${range}, and Drover needs ${needed}.`);
}

/** Keeps one login for all calls, and renews it. */
export class Session {
  private life = linkSignals();
  private link: { config: CloudConfig; http: HttpClient } | undefined;
  private current: Access | undefined;
  private pending: Promise<Access> | undefined;

  constructor(
    private readonly options: OpenStackOptions,
    private readonly surroundings: () => Surroundings,
  ) {}

  /** A usable login, other than one that a service has just `refused`. */
  async access(clock: Clock, refused?: Access): Promise<Access> {
    if (this.current && this.current !== refused && clock.now() < this.current.renewAt) return this.current;
    this.pending ??= this.logIn(clock, this.life.signal).finally(() => {
      this.pending = undefined;
    });
    return this.pending;
  }

  async close(): Promise<void> {
    this.life.abort(new DroverError("closed", "The driver was closed while it was logging in."));
    this.life = linkSignals();
    await this.pending?.catch(() => undefined);
    await this.link?.http.close();
    this.link = undefined;
    this.current = undefined;
  }

  private async connect(): Promise<{ config: CloudConfig; http: HttpClient }> {
    const { via, ssh, requestTimeout = "60s" } = this.options;
    const config = await loadCloud(this.options, this.surroundings());
    return { config, http: createHttpClient({ ...config.tls, via, ssh, timeoutMs: parseDuration(requestTimeout) }) };
  }

  private async logIn(clock: Clock, signal: AbortSignal): Promise<Access> {
    this.link ??= await this.connect();
    const { config, http } = this.link;
    const { url, auth, secret } = config.login;
    const reading = { clock, signal, writes: false, secrets: [secret] };
    const [path, began] = ["/auth/tokens", clock.now()];
    const asked = { service: "identity", method: "POST", path, url: url + path, body: { auth } } as const;
    const reply = await perform(http, { ...reading, ...asked });
    const { project, roles, catalog, issued_at, expires_at } = reply.read("token", tokenSchema);
    const token = reply.headers["x-subject-token"];
    // Nova answers a token without a project with an empty list of servers.
    if (!project || typeof token !== "string") {
      throw new DroverError("auth-failed", "Keystone gave no token for a project. Check project_name or project_id.");
    }
    const endpoints = chooseEndpoints(catalog, config);
    const discover = async (): Promise<number> => {
      const root = `${endpoints.compute?.replace(/(\/v2(\.1)?)\/[^/]+$/, "$1")}/`;
      const where = { service: "compute", method: "GET", path: "/", url: root } as const;
      const versions = await perform(http, { ...reading, ...where, headers: { "x-auth-token": token } });
      return negotiate(versions.read("version", versionSchema));
    };
    const microversion = this.current?.microversion ?? (await discover());
    // At half its life, since Nova goes on using a token for the work that it started. Our clock may differ from theirs.
    const renewAt = began + (Date.parse(expires_at) - Date.parse(issued_at)) / 2;
    const isAdmin = roles.some(({ name }) => name === "admin");
    this.current = { http, token, secret, projectId: project.id, isAdmin, endpoints, microversion, renewAt };
    return this.current;
  }
}
