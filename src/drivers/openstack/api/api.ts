import * as z from "zod/mini";
import { DroverError } from "../../../base/errors.js";
import { untilAborted } from "../../../base/wait.js";
import type { DriverContext } from "../../driver.js";
import type { Service } from "../config/cloud.js";
import { hasStatus, SERVICE_NAMES, tolerate } from "./errors.js";
import { type Exchange, perform, type Reply } from "./exchange.js";
import type { Access, Session } from "./session.js";

/** A list repeats its key, which Neutron reads as "any of these". */
export type Query = Record<string, string | readonly string[]>;

export interface Extras {
  /** A microversion for this request alone, such as `"3.42"`. */
  version?: string;
  /** A value in the body that no error may repeat. */
  secret?: string | undefined;
  /** For a POST that changes nothing. */
  onlyReads?: boolean;
  upload?: Exchange["upload"];
}

/** A kind of thing that a service lists. */
export interface Collection<T> extends Extras {
  service: Service;
  path: string;
  /** The key of the list in the answer. */
  key: string;
  schema: z.ZodMiniType<T>;
}

const linksSchema = z.optional(z.array(z.object({ rel: z.string(), href: z.string() })));
const LISTING_ATTEMPTS = 4;

function toSearch(query: Query): string {
  const pairs = Object.entries(query).flatMap(([key, value]) => [value].flat().map((one) => [key, one]));
  return pairs.length > 0 ? `?${new URLSearchParams(pairs as [string, string][])}` : "";
}

// Only the query of a link is used: behind a proxy, the rest names the wrong host.
function nextSearch(page: Reply, key: string): string | undefined {
  const link = page.read(`${key}_links`, linksSchema)?.find(({ rel }) => rel === "next")?.href;
  return (link ?? page.read("next", z.nullish(z.string())))?.match(/\?.*/)?.[0];
}

/** The cloud's services, for one driver call. */
export class Api {
  /** How many requests this call has begun. */
  requests = 0;

  constructor(
    private readonly session: Session,
    private readonly context: Pick<DriverContext, "signal" | "clock"> & { beforeWrite?(): void },
  ) {}

  access(refused?: Access): Promise<Access> {
    return untilAborted(this.session.access(this.context.clock, refused), this.context.signal);
  }

  async offers(service: Service): Promise<boolean> {
    return (await this.access()).endpoints[service] !== undefined;
  }

  async send(service: Service, method: Exchange["method"], path: string, body?: unknown, extras: Extras = {}) {
    const { clock, signal } = this.context;
    this.requests++;
    const attempt = ({ http, endpoints, token, secret, microversion }: Access): Promise<Reply> => {
      const base = endpoints[service];
      if (base === undefined) {
        const message = `The catalog lists no ${SERVICE_NAMES[service]} for this region and interface.`;
        throw new DroverError("unsupported", message);
      }
      const version = extras.version ?? (service === "compute" ? `2.${microversion}` : undefined);
      return perform(http, {
        ...{ service, method, body, clock, signal },
        url: base + path,
        upload: extras.upload,
        path: path.replace(/\?.*/, ""),
        headers: { "x-auth-token": token, ...(version && { "openstack-api-version": `${service} ${version}` }) },
        writes: method !== "GET" && !extras.onlyReads,
        secrets: [extras.secret, token, secret],
        beforeWrite: () => this.context.beforeWrite?.(),
      });
    };
    const access = await this.access();
    try {
      return await attempt(access);
    } catch (error) {
      // A revoked or expired token is turned away before anything is done.
      if (!hasStatus(error, 401)) throw error;
      return attempt(await this.access(access));
    }
  }

  async get<T>(service: Service, path: string, key: string | undefined, schema: z.ZodMiniType<T>): Promise<T> {
    return (await this.send(service, "GET", path)).read(key, schema);
  }

  /** Like `get`, with `undefined` for what does not exist. */
  find<T>(service: Service, path: string, key: string | undefined, schema: z.ZodMiniType<T>): Promise<T | undefined> {
    return tolerate([404], this.get(service, path, key, schema));
  }

  /** Deletes something that may be gone already. */
  async delete(service: Service, path: string): Promise<void> {
    await tolerate([404], this.send(service, "DELETE", path));
  }

  /** Every page of a listing. */
  async list<T>({ service, path, key, schema, version }: Collection<T>, query: Query = {}): Promise<T[]> {
    for (let attempt = 1; ; attempt++) {
      const items: T[] = [];
      const visited = new Set<string>();
      try {
        for (let search: string | undefined = toSearch(query); search !== undefined; ) {
          if (visited.has(search)) throw new DroverError("protocol", `The pages of ${path} lead in a circle.`);
          visited.add(search);
          const page = await this.send(service, "GET", path + search, undefined, { version });
          items.push(...page.read(key, z.array(schema)));
          search = nextSearch(page, key);
        }
        return items;
      } catch (error) {
        // A page starts after the last item of the one before, which may have been deleted since.
        if (visited.size < 2 || !hasStatus(error, 400, 404)) throw error;
        if (attempt < LISTING_ATTEMPTS) continue;
        throw new DroverError("busy", `${path} kept changing while it was listed.`, { cause: error, retryable: true });
      }
    }
  }
}
