import { DroverError, type ErrorCode, type ErrorDetails } from "../../../base/errors.js";
import { isPlainObject } from "../../../base/json.js";
import { printable } from "../../../base/text.js";
import type { HttpResponse } from "../../shared/http.js";

export const SERVICE_NAMES = {
  identity: "Keystone",
  compute: "Nova",
  network: "Neutron",
  image: "Glance",
  volume: "Cinder",
} as const;

/** An answer that was not a success. */
export class ApiError extends DroverError {
  constructor(
    readonly status: number,
    code: ErrorCode,
    message: string,
    details: ErrorDetails,
  ) {
    super(code, message, details);
  }
}

export const hasStatus = (error: unknown, ...statuses: number[]): boolean =>
  error instanceof ApiError && statuses.includes(error.status);

/** Gives `undefined` in place of an error with one of these statuses. */
export async function tolerate<T>(statuses: number[], work: Promise<T>): Promise<T | undefined> {
  try {
    return await work;
  } catch (error) {
    if (hasStatus(error, ...statuses)) return undefined;
    throw error;
  }
}

const LONGEST_TEXT = 600;

/** A text of the cloud's that is safe to show. Nova repeats rejected values, user data included. */
export function redact(text: string, secrets: readonly (string | undefined)[] = []): string {
  const hidden = secrets
    .reduce<string>((rest, secret) => (secret ? rest.replaceAll(secret, "(hidden)") : rest), text)
    .replace(/(user_data\\?['"]?(?:\. Value)?: u?\\?['"]?)[A-Za-z0-9+/=]+/g, "$1(hidden)")
    .replace(/[A-Za-z0-9+/]{48,}={0,2}/g, "(hidden)")
    .replace(/\s+/g, " ")
    .trim();
  return printable(hidden.length > LONGEST_TEXT ? `${hidden.slice(0, LONGEST_TEXT)}…` : hidden);
}

export function parseBody(body: string): unknown {
  try {
    return JSON.parse(body);
  } catch {
    return undefined;
  }
}

// Each service wraps its message under a key of its own, and a proxy answers in HTML.
function explanationIn({ body, reason }: HttpResponse): string {
  const data = parseBody(body);
  if (!isPlainObject(data)) return body.replace(/<[^<>]*>/g, " ").trim() || reason;
  const holder = [data, ...Object.values(data)].find((part) => isPlainObject(part) && typeof part.message === "string");
  return isPlainObject(holder) ? String(holder.message) : reason;
}

function classify(status: number, text: string, writes: boolean): [ErrorCode, string, ErrorDetails?] {
  if (status === 401) return ["auth-failed", "Check the credentials, the project and the domains."];
  if (status === 429) return ["busy", "Lower concurrency or raise pollInterval.", { retryable: true }];
  if (status >= 500) {
    const code = status === 500 ? "platform" : "unreachable";
    return writes ? [code, "It may have taken effect.", { outcomeUnknown: true }] : [code, "", { retryable: true }];
  }
  if (/quota|exceeded/i.test(text) && status !== 400) return ["no-capacity", "Free something, or ask for more quota."];
  if (/no valid host|no more ip addresses/i.test(text)) return ["no-capacity", ""];
  if (status === 403) return ["permission-denied", "This user's roles do not allow it."];
  if (status === 404) return ["not-found", ""];
  if (status === 409) return /task_state/.test(text) ? ["busy", "", { retryable: true }] : ["conflict", ""];
  if (status < 400) return ["protocol", "Redirects are not followed: use the final URL."];
  return ["platform", ""];
}

export interface Attempt {
  service: keyof typeof SERVICE_NAMES;
  method: string;
  path: string;
  writes: boolean;
  secrets: readonly (string | undefined)[];
}

export function apiError({ service, method, path, writes, secrets }: Attempt, response: HttpResponse): ApiError {
  const { status, headers } = response;
  const text = redact(explanationIn(response), secrets);
  const [code, advice, details] = classify(status, text, writes);
  const requestId = headers["x-openstack-request-id"];
  const said = `${SERVICE_NAMES[service]} answered ${method} ${path} with ${status}: ${text.replace(/\.?$/, ".")}`;
  const cause = { status, message: text, requestId };
  return new ApiError(status, code, `${said} ${advice}`.trim(), { ...details, cause });
}
