import type { Socket } from "node:net";
import type { Readable } from "node:stream";
import { type Dispatcher, Pool } from "undici";
import { systemClock } from "../../base/clock.js";
import { abortError, DroverError, isDroverError, messageOf, throwIfAborted } from "../../base/errors.js";
import { formatDuration } from "../../base/units.js";
import { type Connector, createConnector, type Route } from "./http-connect.js";
import { keepStatusLinesWhole } from "./http-status-line.js";

export interface HttpOptions extends Route {
  /** The most connections to each origin. Further requests queue. Default 16. */
  connections?: number | undefined;
  /** The limit for one request, from the call to the body's end. Default 60 s. */
  timeoutMs?: number | undefined;
  /** Default 64 MiB. */
  maxBodyBytes?: number | undefined;
}

/** A body that is too large to hold in memory. */
export interface StreamedBody {
  bytes: number;
  open(): Readable;
}

export interface HttpRequest {
  method: "GET" | "HEAD" | "POST" | "PUT" | "PATCH" | "DELETE";
  url: string | URL;
  headers?: Record<string, string> | undefined;
  /** Sent with a `Content-Length`. */
  body?: string | StreamedBody | undefined;
  signal?: AbortSignal | undefined;
  timeoutMs?: number | undefined;
  /** Whether it changes anything. By default all but GET and HEAD do; a login does not. */
  writes?: boolean | undefined;
}

/** A complete answer, of any status. Redirects are not followed. */
export interface HttpResponse {
  status: number;
  /** The reason phrase. */
  reason: string;
  /** Names are in lower case. */
  headers: Record<string, string | string[] | undefined>;
  body: string;
}

export interface HttpClient {
  /**
   * Rejects with a `DroverError` if no complete answer came. It is `retryable` if trying again is safe, and has
   * `outcomeUnknown` if a write was sent. A read whose connection broke is sent once more; a write never is.
   */
  request(request: HttpRequest): Promise<HttpResponse>;
  /** Ends every request and connection. A later request opens new ones. */
  close(): Promise<void>;
}

// Servers drop idle connections without notice, commonly after 5 s, and a write that meets the drop is in doubt.
const IDLE_MS = 3000;

interface Exchange {
  request: HttpRequest;
  url: URL;
  writes: boolean;
  timeoutMs: number;
  maxBodyBytes: number;
  sent: boolean;
}

function failure({ request, url, writes, sent }: Exchange, error: unknown): DroverError {
  const outcomeUnknown = writes && sent;
  if (isDroverError(error) && !outcomeUnknown) return error;
  const doubt = outcomeUnknown ? ` ${request.method} ${url.pathname} was sent, and may have taken effect.` : "";
  if (isDroverError(error)) {
    return new DroverError(error.code, error.message + doubt, { cause: error.cause, outcomeUnknown });
  }
  if (error instanceof Error && error.name === "InvalidArgumentError") {
    return new DroverError("invalid-input", `A request to ${url.host} cannot be sent: ${error.message}.`);
  }
  // The parser's error holds the bytes that it read, which may be a token.
  const cause = error instanceof Error && "data" in error ? undefined : error;
  const message = `The connection to ${url.host} broke before the answer was complete (${messageOf(error)}).${doubt}`;
  return new DroverError("unreachable", message, { cause, outcomeUnknown, retryable: !outcomeUnknown });
}

function perform(pool: Pool, exchange: Exchange): Promise<HttpResponse> {
  const { request, url, timeoutMs, maxBodyBytes } = exchange;
  const { method, signal } = request;
  const streamed = typeof request.body === "object" ? request.body : undefined;
  const headers = streamed ? { ...request.headers, "content-length": String(streamed.bytes) } : request.headers;
  const body = typeof request.body === "object" ? request.body.open() : request.body;
  return new Promise((resolve, reject) => {
    let head: Omit<HttpResponse, "body"> = { status: 0, reason: "", headers: {} };
    let running: Dispatcher.DispatchController | undefined;
    let failed: DroverError | undefined;
    let size = 0;
    const chunks: Buffer[] = [];

    const onAbort = (): void => signal && fail(abortError(signal));
    const cancelTimer = systemClock.setTimer(timeoutMs, () => {
      const message = `${url.host} did not answer within ${formatDuration(timeoutMs)}.`;
      fail(new DroverError("timeout", message, { retryable: true }));
    });
    function release(): void {
      cancelTimer();
      signal?.removeEventListener("abort", onAbort);
    }
    function fail(error: unknown): void {
      if (failed) return;
      failed = failure(exchange, error);
      release();
      reject(failed);
      running?.abort(failed);
    }
    signal?.addEventListener("abort", onAbort, { once: true });

    pool.dispatch(
      { method, path: url.pathname + url.search, headers, body, idempotent: false, reset: false },
      {
        // Called just before the first byte is written, and again if undici were to replay the request.
        onRequestStart(controller) {
          if (running) fail(new Error("it was reset"));
          if (failed) return controller.abort(failed);
          running = controller;
          exchange.sent = true;
        },
        onResponseStart(_controller, status, received, reason = "") {
          head = { status, reason, headers: received };
        },
        onResponseData(_controller, chunk) {
          size += chunk.length;
          if (size <= maxBodyBytes) chunks.push(chunk);
          else fail(new DroverError("protocol", `${url.host} sent an answer of more than ${maxBodyBytes} bytes.`));
        },
        onResponseEnd() {
          release();
          resolve({ ...head, body: Buffer.concat(chunks).toString("utf8") });
        },
        onResponseError: (_controller, error) => fail(error),
      },
    );
  });
}

/** An HTTP/1.1 client with a keep-alive pool for each origin. It connects at the first request. */
export function createHttpClient(options: HttpOptions = {}): HttpClient {
  const pools = new Map<string, Pool>();
  let connector: Connector | undefined;

  function poolFor(url: URL): Pool {
    const known = pools.get(url.origin);
    if (known) return known;
    connector ??= createConnector(options);
    const { open } = connector;
    const pool = new Pool(url.origin, {
      connections: options.connections ?? 16,
      keepAliveTimeout: IDLE_MS,
      keepAliveMaxTimeout: IDLE_MS,
      headersTimeout: 0,
      bodyTimeout: 0,
      connect: (_target, done) => {
        open(url).then(
          (stream) => done(null, keepStatusLinesWhole(stream) as Socket),
          (error: Error) => done(error, null),
        );
      },
    });
    pools.set(url.origin, pool);
    return pool;
  }

  return {
    async request(request) {
      const url = new URL(request.url);
      if (url.protocol !== "https:" && url.protocol !== "http:") {
        throw new DroverError("invalid-input", `Cannot speak ${url.protocol} to ${url.host}. Use https: or http:.`);
      }
      const writes = request.writes ?? (request.method !== "GET" && request.method !== "HEAD");
      const timeoutMs = request.timeoutMs ?? options.timeoutMs ?? 60_000;
      const maxBodyBytes = options.maxBodyBytes ?? 64 * 2 ** 20;
      for (let attempt = 1; ; attempt++) {
        throwIfAborted(request.signal);
        const exchange = { request, url, writes, timeoutMs, maxBodyBytes, sent: false };
        try {
          return await perform(poolFor(url), exchange);
        } catch (error) {
          if (writes || attempt > 1 || !exchange.sent || !isDroverError(error, "unreachable")) throw error;
        }
      }
    },
    async close() {
      const closed = new DroverError("closed", "The driver was closed before the answer came.");
      const closing = [...[...pools.values()].map((pool) => pool.destroy(closed)), connector?.close()];
      pools.clear();
      connector = undefined;
      await Promise.all(closing);
    },
  };
}
