import * as z from "zod/mini";
import { DroverError, isDroverError } from "../../../base/errors.js";
import { parseDuration } from "../../../base/units.js";
import { untilAborted } from "../../../base/wait.js";
import type { DriverContext } from "../../driver.js";
import { createHttpClient, type HttpClient, type HttpRequest, type HttpResponse } from "../../shared/http.js";
import { originOf, type ProxmoxOptions } from "../options.js";
import { isSilence, refusal } from "./errors.js";
import { multipart, type Upload } from "./upload.js";

export interface ApiRequest {
  method: HttpRequest["method"];
  /** With `/api2/json`. */
  path: string;
  params?: Record<string, unknown> | undefined;
  upload?: Upload;
}

/** Carries requests to whichever endpoint answers. The credentials never leave it. */
export interface Transport {
  readonly endpointCount: number;
  /** Rises whenever another endpoint takes over. */
  turn(): number;
  /** Moves on to the next endpoint, unless another caller has done so since `turn`. */
  leave(turn: number): void;
  /** The answer's `data`. A write goes to a second endpoint only if the first is known not to have run it. */
  send(request: ApiRequest, context: DriverContext): Promise<unknown>;
  close(): Promise<void>;
}

interface Endpoint {
  origin: string;
  http: HttpClient;
}

type Headers = Record<string, string>;

export const CONNECTIONS = 32;
// Tickets last two hours.
const TICKET_RENEWAL_MS = 90 * 60_000;
const UPLOAD_MS = 6 * 3_600_000;
const FORM = { "content-type": "application/x-www-form-urlencoded" };

const bodySchema = z.object({
  data: z.optional(z.unknown()),
  message: z.optional(z.string()),
  errors: z.optional(z.record(z.string(), z.unknown())),
});
const ticketSchema = z.object({
  ticket: z.string(),
  CSRFPreventionToken: z.string(),
  NeedTFA: z.optional(z.unknown()),
});

function encode(params: Record<string, unknown> = {}): string {
  const form = new URLSearchParams();
  for (const [key, value] of Object.entries(params)) {
    for (const item of value === undefined ? [] : [value].flat())
      form.append(key, String(typeof item === "boolean" ? Number(item) : item));
  }
  return form.toString();
}

function readBody(text: string): z.infer<typeof bodySchema> | undefined {
  try {
    return bodySchema.safeParse(JSON.parse(text)).data;
  } catch {
    return undefined;
  }
}

function unwrap({ method, path }: ApiRequest, { status, reason, body }: HttpResponse): unknown {
  const action = `${method} ${path.replace("/api2/json", "")}`;
  const answer = readBody(body);
  const writes = method !== "GET";
  if (status === 200) {
    if (answer && "data" in answer) return answer.data;
    const message = `The answer to ${action} is not that of a Proxmox VE API. Check the endpoint and its port.`;
    throw new DroverError("protocol", message, { outcomeUnknown: writes });
  }
  const faults = Object.entries(answer?.errors ?? {}).map(([field, fault]) => `${field}: ${String(fault).trim()}`);
  throw refusal(action, [(answer?.message ?? reason).trim(), ...faults].join(" "), { status, writes });
}

function openEndpoints({ endpoints, ca, fingerprints, via, ssh, requestTimeout = "40s" }: ProxmoxOptions): Endpoint[] {
  const shared = { ca, via, ssh, connections: CONNECTIONS, timeoutMs: parseDuration(requestTimeout) };
  return endpoints.map((endpoint) => {
    const pins = !fingerprints || Array.isArray(fingerprints) ? fingerprints : [fingerprints[endpoint] ?? ""];
    const http = createHttpClient({
      ...shared,
      fingerprints: pins,
      connectTimeoutMs: Math.min(5000, shared.timeoutMs / 2),
    });
    return { origin: originOf(endpoint) ?? endpoint, http };
  });
}

export function createTransport(options: ProxmoxOptions): Transport {
  const { token, username, password } = options;
  const endpoints = openEndpoints(options);
  let turn = 0;
  let session: { headers: Promise<Headers>; since: number } | undefined;

  async function logIn({ origin, http }: Endpoint): Promise<Headers> {
    const path = "/api2/json/access/ticket";
    const body = encode({ username, password });
    const response = await http.request({ method: "POST", url: origin + path, headers: FORM, body, writes: false });
    if (response.status !== 200) throw refusal(`Logging in as ${username}`, response.reason, response);
    const { data } = ticketSchema.safeParse(readBody(response.body)?.data);
    if (!data) throw new DroverError("protocol", `${origin} gave no ticket. Check that it is a Proxmox VE API.`);
    if (data.NeedTFA) throw new DroverError("auth-failed", `${username} needs a second factor. Use an API token.`);
    return {
      cookie: `PVEAuthCookie=${encodeURIComponent(data.ticket)}`,
      CSRFPreventionToken: data.CSRFPreventionToken,
    };
  }

  /** One login serves all callers and all nodes. */
  function ticket(endpoint: Endpoint, now: number): NonNullable<typeof session> {
    if (session && now - session.since < TICKET_RENEWAL_MS) return session;
    const opened = { headers: logIn(endpoint), since: now };
    session = opened;
    opened.headers.catch(() => {
      if (session === opened) session = undefined;
    });
    return opened;
  }

  async function exchange(endpoint: Endpoint, request: ApiRequest, context: DriverContext): Promise<HttpResponse> {
    const { method, path } = request;
    const { signal } = context;
    const form = encode(request.params);
    const hasBody = method === "POST" || method === "PUT";
    const url = `${endpoint.origin}${path}${form && !hasBody ? `?${form}` : ""}`;
    const sendWith = (credentials: Headers): Promise<HttpResponse> => {
      if (method !== "GET") context.beforeWrite();
      if (request.upload) {
        const { type, body } = multipart(request.upload, context);
        return endpoint.http.request({
          method,
          url,
          headers: { ...credentials, "content-type": type },
          body,
          signal,
          timeoutMs: UPLOAD_MS,
        });
      }
      const headers = hasBody ? { ...credentials, ...FORM } : credentials;
      return endpoint.http.request({ method, url, headers, body: hasBody ? form : undefined, signal });
    };
    if (token !== undefined) return sendWith({ authorization: `PVEAPIToken=${token}` });

    const used = ticket(endpoint, context.clock.now());
    const response = await sendWith(await untilAborted(used.headers, signal));
    // A request that got 401 was not run, so even a write may be sent with the new ticket.
    if (response.status !== 401) return response;
    if (session === used) session = undefined;
    return sendWith(await untilAborted(ticket(endpoint, context.clock.now()).headers, signal));
  }

  function leave(from: number): void {
    if (turn === from && endpoints.length > 1) turn++;
  }

  async function send(request: ApiRequest, context: DriverContext): Promise<unknown> {
    const failures: DroverError[] = [];
    const first = turn;
    const order = [...endpoints.slice(first % endpoints.length), ...endpoints.slice(0, first % endpoints.length)];
    for (const [step, endpoint] of order.entries()) {
      const outcome = await exchange(endpoint, request, context).catch((error: unknown) => ({ error }));
      if (!("error" in outcome)) return unwrap(request, outcome);
      const { error } = outcome;
      const isInDoubt = isDroverError(error) && error.outcomeUnknown;
      if (context.signal.aborted || isDroverError(error, "closed") || !(isSilence(error) || isInDoubt)) throw error;
      leave(first + step);
      if (isInDoubt) throw error;
      failures.push(error);
    }
    const message = `No Proxmox endpoint answered. ${failures.map((failure) => failure.message).join(" ")}`;
    throw new DroverError("unreachable", message, { cause: failures[0], retryable: true });
  }

  return {
    endpointCount: endpoints.length,
    turn: () => turn,
    leave,
    send,
    async close() {
      session = undefined;
      await Promise.all(endpoints.map(({ http }) => http.close()));
    },
  };
}
