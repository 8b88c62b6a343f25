import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type RequestListener } from "node:http";
import { createServer as createTlsServer } from "node:https";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { defineClock, systemClock } from "../../../src/base/clock.js";
import { linkSignals } from "../../../src/base/wait.js";
import type { Driver, DriverContext } from "../../../src/drivers/driver.js";
import { type OpenStackOptions, openstack } from "../../../src/drivers/openstack/index.js";
import type { ServerCertificate } from "../../lab/certificates.js";

export interface Seen {
  /** Such as `GET /compute/v2.1/servers/detail`. */
  line: string;
  query: URLSearchParams;
  headers: IncomingHttpHeaders;
  body: string;
}

export interface Answer {
  status?: number;
  headers?: Record<string, string>;
  body?: unknown;
}

export const PASSWORD = "correct-horse";
export const NOVA = "/compute/v2.1";

/**
 * Canned answers on loopback, for what the real control plane of test/real/openstack cannot be made to do: TLS, rate
 * limits, other regions and releases, a cell that is down. It has a login and an empty project, and no behaviour.
 */
export async function startStandIn(certificate?: ServerCertificate) {
  const seen: Seen[] = [];
  const listener: RequestListener = async (request, response) => {
    const { pathname, searchParams } = new URL(request.url ?? "", origin);
    const { method, headers } = request;
    const asked = { line: `${method} ${pathname}`, query: searchParams, headers, body: await text(request) };
    seen.push(asked);
    const answer = routes[asked.line]?.(asked) ?? { status: 404, body: { itemNotFound: { message: "Not found" } } };
    response.writeHead(answer.status ?? 200, answer.headers);
    response.end(typeof answer.body === "string" ? answer.body : JSON.stringify(answer.body));
  };
  const server = certificate ? createTlsServer(certificate, listener) : createServer(listener);
  await once(server.listen(0, "127.0.0.1"), "listening");
  const origin = `${certificate ? "https" : "http"}://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const stop = (): void => {
    server.closeAllConnections();
    server.close();
  };
  onTestFinished(stop);

  const endpoint = (path: string, region_id = "one", kind = "public") => ({
    url: origin + path,
    region_id,
    interface: kind,
  });
  const token = {
    issued_at: "2020-01-01T00:00:00.000000Z",
    expires_at: "2020-01-01T01:00:00.000000Z",
    project: { id: "p1" } as { id: string } | undefined,
    roles: [{ name: "member" }],
    catalog: [
      { type: "compute", endpoints: [endpoint(NOVA)] },
      { type: "network", endpoints: [endpoint("/network/")] },
      { type: "image", endpoints: [endpoint("/image")] },
      { type: "volumev3", endpoints: [endpoint("/volume/v3/p1")] },
    ],
  };
  const count = (line: string): number => seen.filter((request) => request.line === line).length;
  const logins = (): number => count("POST /identity/v3/auth/tokens");
  const routes: Record<string, (request: Seen) => Answer> = {
    "POST /identity/v3/auth/tokens": () => ({ headers: { "x-subject-token": `token-${logins()}` }, body: { token } }),
    [`GET ${NOVA}/`]: () => ({ body: { version: { min_version: "2.1", version: "2.93" } } }),
    [`GET ${NOVA}/servers/detail`]: () => ({ body: { servers: [] } }),
    [`GET ${NOVA}/os-services`]: () => ({ status: 403 }),
    "GET /network/v2.0/ports": () => ({ body: { ports: [] } }),
    "GET /volume/v3/p1/volumes/detail": () => ({ body: { volumes: [] } }),
    "GET /volume/v3/p1/snapshots/detail": () => ({ body: { snapshots: [] } }),
    "GET /image/v2/images": () => ({ body: { images: [] } }),
  };
  const connect = (options: OpenStackOptions = {}): Driver => {
    const auth = { auth_url: `${origin}/identity`, username: "ops", password: PASSWORD, project_name: "shop" };
    const driver = openstack({ auth, ...options });
    onTestFinished(() => driver.close());
    return driver;
  };
  return { origin, routes, token, endpoint, seen, count, logins, connect, stop };
}

/** A context whose pauses are recorded and take no time, though they move its clock. */
export function hastyContext(): DriverContext & { pauses: number[]; advance(ms: number): void; writes: number } {
  let now = 0;
  const reads = new Map<string, Promise<unknown>>();
  const context = {
    pauses: [] as number[],
    writes: 0,
    advance(ms: number): void {
      now += ms;
    },
    signal: linkSignals().signal,
    clock: defineClock(
      () => now,
      (ms, callback) =>
        systemClock.setTimer(0, () => {
          context.pauses.push(ms);
          context.advance(ms);
          callback();
        }),
    ),
    beforeWrite: (): void => void context.writes++,
    progress: (): void => undefined,
    once<T>(key: string, read: () => Promise<T>): Promise<T> {
      if (!reads.has(key)) reads.set(key, read());
      return reads.get(key) as Promise<T>;
    },
  };
  return context;
}
