import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import type { Access, Call, Routes } from "./access.js";
import { agentRoutes } from "./agent.js";
import { configRoutes } from "./config.js";
import { haRoutes } from "./ha.js";
import { lifecycleRoutes } from "./lifecycle.js";
import { listingRoutes } from "./listings.js";
import { runtimeRoutes } from "./runtime.js";
import { validate } from "./schema.js";
import { snapshotRoutes } from "./snapshots.js";
import type { Cluster } from "./state.js";
import { storageRoutes } from "./storage.js";
import { badParameters, type Config, Failure } from "./syntax.js";

export interface SeenRequest {
  /** The node whose endpoint was called. */
  endpoint: string;
  method: string;
  /** Without `/api2/json`, decoded. */
  path: string;
  /** Such as `POST /nodes/{node}/qemu/{vmid}/clone`. */
  route: string;
  /** Those of the path too. */
  params: Config;
  lists: Call["lists"];
  file?: Buffer | undefined;
  writes: boolean;
}

/**
 * - `595`, `drop-before`, `hang`: the request has no effect.
 * - `596`, `drop-after`, `cut-off`: it takes effect, and the answer is lost.
 */
export type Fault = "595" | "drop-before" | "hang" | "596" | "drop-after" | "cut-off";

/** Runs before each request. It may wait, change the cluster, name a fault, or throw a `Failure`. */
export type Interceptor = (request: SeenRequest) => unknown;

export interface Front {
  cluster: Cluster;
  access: Access;
  requests: SeenRequest[];
  /** Requests that the schema or the HTTP server refused. A correct client causes none. */
  violations: string[];
  interceptors: Set<Interceptor>;
  latencyMs: number;
}

const LOGIN = "POST /access/ticket";
const routes: Routes = {
  ...listingRoutes,
  ...configRoutes,
  ...lifecycleRoutes,
  ...runtimeRoutes,
  ...agentRoutes,
  ...haRoutes,
  ...snapshotRoutes,
  ...storageRoutes,
};
const patterns = [LOGIN, ...Object.keys(routes)].map(
  (route) =>
    [
      route,
      new RegExp(`^${route.replace(/\{(\w+)\}/g, (_, name) => `(?<${name}>${name === "volume" ? ".+" : "[^/]+"})`)}$`),
    ] as const,
);

function describe(endpoint: string, request: IncomingMessage, body: string): SeenRequest {
  const url = new URL(request.url ?? "", "https://pve.invalid");
  const method = request.method ?? "";
  const path = decodeURIComponent(url.pathname).replace(/^\/api2\/json/, "");
  const [route = "", pattern] = patterns.find(([, candidate]) => candidate.test(`${method} ${path}`)) ?? [];
  const pairs = new URLSearchParams([...url.searchParams, ...new URLSearchParams(body)]);
  const sent = Object.fromEntries(pairs);
  const lists = Object.fromEntries(Object.keys(sent).map((key) => [key, pairs.getAll(key)]));
  const params = { ...sent, ...pattern?.exec(`${method} ${path}`)?.groups };
  return { endpoint, method, path, route, params, lists, writes: method !== "GET" && route !== LOGIN };
}

/** Proxmox stops reading fields at the file, which must be called `filename`. */
async function readUpload({ headers }: IncomingMessage, bytes: Buffer, seen: SeenRequest): Promise<void> {
  const type = { "content-type": headers["content-type"]! };
  for (const [name, value] of await new Response(new Uint8Array(bytes), { headers: type }).formData()) {
    seen.params[name] = typeof value === "string" ? value : value.name;
    if (typeof value === "string") continue;
    seen.file = Buffer.from(await value.arrayBuffer());
    return;
  }
}

function malformed({ headers }: IncomingMessage, seen: SeenRequest, body: string): Failure | undefined {
  if (headers["transfer-encoding"]) return new Failure("chunked transfer encoding not supported", 501);
  if (body && /^(GET|DELETE)$/.test(seen.method))
    return new Failure(`Unexpected content for method '${seen.method}'`, 501);
  if (body.length > 512 * 1024) return new Failure("for data too large", 501);
  if (body && !headers["content-type"]?.startsWith("application/x-www-form-urlencoded")) {
    return new Failure("unexpected content type", 506);
  }
  return seen.route ? undefined : new Failure(`Method '${seen.method} ${seen.path}' not implemented`, 501);
}

async function answer(front: Front, request: IncomingMessage, seen: SeenRequest, body: string): Promise<unknown> {
  const { cluster, access } = front;
  const { route, params, endpoint } = seen;
  const faults = route ? validate(route, params, cluster.settings.version === "8.4") : {};
  const refusal =
    malformed(request, seen, body) ?? (Object.keys(faults).length > 0 ? badParameters(faults) : undefined);
  if (refusal) {
    front.violations.push(`${seen.method} ${seen.path}: ${refusal.message} ${JSON.stringify(refusal.errors ?? {})}`);
    throw refusal;
  }
  if (route === LOGIN) return access.login(params);
  const { user, acl } = access.identify(seen.method, request.headers);
  const node = cluster.node(params.node ?? endpoint);
  if (node.downSince !== undefined || Boolean(node.inquorate) !== Boolean(cluster.node(endpoint).inquorate)) {
    throw new Failure("No route to host", 595);
  }
  try {
    return await routes[route]!({
      cluster,
      node: node.name,
      vmid: Number(params.vmid),
      user,
      params,
      lists: seen.lists,
      file: seen.file,
      ...access.rights(acl),
    });
  } finally {
    if (seen.writes) cluster.changed();
  }
}

const requestsServed = new WeakMap<Socket, number>();

function send(front: Front, response: ServerResponse, outcome: { data: unknown } | Failure, cutOff: boolean): void {
  const { socket } = response;
  if (!socket) return;
  const failure = outcome instanceof Failure ? outcome : undefined;
  const isJson = !failure || (failure.status !== 401 && failure.status < 595);
  // 8.4 shipped with and without the message in the body, so it stands here for the older kind.
  const message = front.cluster.settings.version === "9" ? `${failure?.message}\n` : undefined;
  const body = Buffer.from(
    isJson ? JSON.stringify(failure ? { data: null, errors: failure.errors, message } : outcome) : "",
  );
  const served = (requestsServed.get(socket) ?? 0) + 1;
  requestsServed.set(socket, served);
  response.writeHead(failure?.status ?? 200, failure?.message.split("\n")[0]?.replace(/[^ -~]/g, "?") ?? "OK", {
    ...(isJson && { "Content-Type": "application/json;charset=UTF-8" }),
    "Content-Length": body.length,
    Connection: failure || served >= 100 ? "close" : "Keep-Alive",
  });
  if (cutOff) response.write(body.subarray(0, body.length >> 1), () => socket.destroy());
  else response.end(body);
}

/** Answers one request as `pveproxy` on the node `endpoint` would. */
export async function handle(front: Front, endpoint: string, request: IncomingMessage, response: ServerResponse) {
  const bytes = await buffer(request).catch(() => undefined);
  if (bytes === undefined) return;
  const isUpload = request.headers["content-type"]?.startsWith("multipart/form-data");
  const body = isUpload ? "" : bytes.toString();
  const seen = describe(endpoint, request, body);
  if (isUpload) await readUpload(request, bytes, seen);
  front.requests.push(seen);
  let fault: unknown;
  let outcome: { data: unknown } | Failure;
  try {
    if (front.latencyMs > 0) await sleep(front.latencyMs);
    for (const interceptor of front.interceptors) fault = (await interceptor(seen)) ?? fault;
    if (fault === "hang") return;
    if (fault === "595" || fault === "drop-before") throw new Failure("Connection refused", 595);
    outcome = { data: (await answer(front, request, seen, body)) ?? null };
  } catch (error) {
    outcome = error instanceof Failure ? error : new Failure(`the stand-in broke: ${error}`);
  }
  if (fault === "drop-before" || fault === "drop-after") request.socket.destroy();
  else send(front, response, fault === "596" ? new Failure("Connection timed out", 596) : outcome, fault === "cut-off");
}
