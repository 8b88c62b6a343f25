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

interface Complaint {
  text: string;
  /** The name of Neutron's exception. The other services send none. */
  type?: unknown;
}

// Each service wraps its message under a key of its own, and a proxy answers in HTML.
function complaintIn({ body, reason }: HttpResponse): Complaint {
  const data = parseBody(body);
  if (!isPlainObject(data)) return { text: body.replace(/<[^<>]*>/g, " ").trim() || reason };
  const holder = [data, ...Object.values(data)].find((part) => isPlainObject(part) && typeof part.message === "string");
  return isPlainObject(holder) ? { text: String(holder.message), type: holder.type } : { text: reason };
}

// A cloud may answer in any language, so of Nova's text only its identifiers are read.
const NOVA_QUOTA = /\b(cores|ram|instances)[:,]/;
const NOVA_POLICY = /\b(os_compute_api|compute):/;
const NOVA_TASK = /\btask_state\b/;
const NEUTRON_OUT_OF_ADDRESSES = /^(IpAddressGenerationFailure|ExternalIpAddressExhausted)/;

function classify(status: number, { text, type }: Complaint, attempt: Attempt): [ErrorCode, string, ErrorDetails?] {
  const isNova = attempt.service === "compute";
  if (status === 401) return ["auth-failed", "Check the credentials, the project and the domains."];
  if (status === 429) return ["busy", "Lower concurrency or raise pollInterval.", { retryable: true }];
  if (status >= 500) {
    const code = status === 500 ? "platform" : "unreachable";
    if (attempt.writes) return [code, "It may have taken effect.", { outcomeUnknown: true }];
    return [code, "", { retryable: true }];
  }
  const isOverQuota = isNova ? status === 403 && NOVA_QUOTA.test(text) : status === 413 || type === "OverQuota";
  if (isOverQuota) return ["no-capacity", "Free something, or ask for more quota."];
  if (NEUTRON_OUT_OF_ADDRESSES.test(String(type))) return ["no-capacity", ""];
  if (status === 403) {
    return ["permission-denied", isNova && !NOVA_POLICY.test(text) ? "" : "This user's roles do not allow it."];
  }
  if (status === 404) return ["not-found", ""];
  if (status === 409) return NOVA_TASK.test(text) ? ["busy", "", { retryable: true }] : ["conflict", ""];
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

export function apiError(attempt: Attempt, response: HttpResponse): ApiError {
  const { service, method, path, secrets } = attempt;
  const { status, headers } = response;
  const complaint = complaintIn(response);
  const text = redact(complaint.text, secrets);
  const [code, advice, details] = classify(status, complaint, attempt);
  const requestId = headers["x-openstack-request-id"];
  const said = `${SERVICE_NAMES[service]} answered ${method} ${path} with ${status}: ${text.replace(/\.?$/, ".")}`;
  const cause = { status, message: text, requestId };
  return new ApiError(status, code, `${said} ${advice}`.trim(), { ...details, cause });
}
