import type * as z from "zod/mini";
import { DroverError } from "../../../base/errors.js";
import { isPlainObject } from "../../../base/json.js";
import { check } from "../../../base/schema.js";
import type { Waiting } from "../../../base/wait.js";
import type { HttpClient, HttpRequest, HttpResponse, StreamedBody } from "../../shared/http.js";
import { type Attempt, apiError, parseBody, SERVICE_NAMES } from "./errors.js";

export interface Exchange extends Attempt, Waiting {
  method: HttpRequest["method"];
  url: string;
  headers?: Record<string, string>;
  body?: unknown;
  /** Bytes to send in place of a JSON body. */
  upload?: StreamedBody | undefined;
  beforeWrite?(): void;
}

export interface Reply {
  headers: HttpResponse["headers"];
  /** The part of the body under `key`, or all of it. */
  read<T>(key: string | undefined, schema: z.ZodMiniType<T>): T;
}

const THROTTLED_ATTEMPTS = 8;
const FAILED_READ_ATTEMPTS = 3;
const LONGEST_PAUSE_MS = 120_000;
// The call's own deadline ends an upload sooner.
const UPLOAD_MS = 24 * 3600_000;

function pauseAfter({ status, headers }: HttpResponse, attempt: number, exchange: Exchange): number | undefined {
  // A 429 proves that nothing was done, so even a write may be sent again.
  const attempts = status === 429 ? THROTTLED_ATTEMPTS : status >= 500 && !exchange.writes ? FAILED_READ_ATTEMPTS : 0;
  if (attempt >= attempts) return undefined;
  const asked = String(headers["retry-after"] ?? "");
  const askedMs = /^\d+$/.test(asked) ? Number(asked) * 1000 : Date.parse(asked) - exchange.clock.now();
  const pauseMs = Math.max(askedMs || 0, 125 * 2 ** attempt);
  return pauseMs > LONGEST_PAUSE_MS ? undefined : pauseMs;
}

function toReply({ service, method, path, writes }: Exchange, { headers, body }: HttpResponse): Reply {
  const data = parseBody(body);
  return {
    headers,
    read(key, schema) {
      const part = key === undefined ? data : isPlainObject(data) ? data[key] : undefined;
      const { value, problems } = check(schema, part, key);
      if (problems.length === 0) return value as z.infer<typeof schema>;
      const what = `The answer to ${method} ${path} is not what ${SERVICE_NAMES[service]} sends`;
      const message = `${what} (see "${problems[0]?.path}"). Check the endpoint, and any proxy in front of it.`;
      throw new DroverError("protocol", message, { outcomeUnknown: writes });
    },
  };
}

/** One JSON request. It waits out a rate limit, repeats a failed read, and throws unless the answer is a success. */
export async function perform(http: HttpClient, exchange: Exchange): Promise<Reply> {
  const { method, url, writes, upload, clock, signal } = exchange;
  const body = exchange.body === undefined ? undefined : JSON.stringify(exchange.body);
  const headers = {
    accept: "application/json",
    "user-agent": "drover",
    ...(body && { "content-type": "application/json" }),
    ...(upload && { "content-type": "application/octet-stream" }),
    ...exchange.headers,
  };
  for (let attempt = 1; ; attempt++) {
    if (writes) exchange.beforeWrite?.();
    const response = await http.request({
      method,
      url,
      headers,
      body,
      signal,
      writes,
      ...(upload && { body: upload, timeoutMs: UPLOAD_MS }),
    });
    if (response.status < 300) return toReply(exchange, response);
    const pauseMs = pauseAfter(response, attempt, exchange);
    if (pauseMs === undefined) throw apiError(exchange, response);
    await clock.sleep(pauseMs, signal);
  }
}
