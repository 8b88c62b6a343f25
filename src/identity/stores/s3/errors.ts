import { DroverError, type ErrorCode, isDroverError, messageOf } from "../../../base/errors.js";
import { printable } from "../../../base/text.js";
import { DeclinedError } from "../retries.js";

interface SdkError {
  name?: string;
  code?: string;
  $metadata?: { httpStatusCode?: number };
}

export const statusOf = (error: unknown): number | undefined => (Object(error) as SdkError).$metadata?.httpStatusCode;

export const nameOf = (error: unknown): string => (Object(error) as SdkError).name ?? "";

export function ignoresConditions(bucket: string, cause?: unknown): DroverError {
  const fault = `The server of the bucket ${bucket} does not honour conditional writes (If-Match and If-None-Match)`;
  const message = `${fault}, so two runners could take the same address or lock. Upgrade it, try a bucket without versioning, or use postgresStore.`;
  return new DroverError("unsupported", message, { cause });
}

const BAD_CREDENTIALS =
  /^(CredentialsProviderError|InvalidAccessKeyId|SignatureDoesNotMatch|ExpiredToken|InvalidToken)$/;
/** The server's own word that it did nothing. A bare 503 may come from a proxy that did pass the write on. */
const DECLINED =
  /^(RequestTimeout|RequestTimeTooSkewed|ConditionalRequestConflict|ConcurrentModification|OperationAborted|SlowDown\w*|ServiceUnavailable)$/;

function classify(error: unknown): [ErrorCode, advice: string, retryable?: boolean] {
  const [name, status, code = ""] = [nameOf(error), statusOf(error) ?? 0, (Object(error) as SdkError).code];
  if (BAD_CREDENTIALS.test(name)) return ["auth-failed", "Check the credentials."];
  if (name === "NoSuchBucket") return ["store-failed", "Create the bucket, or correct its name."];
  if (/CERT|SSL|TLS|SIGNATURE/.test(code)) return ["tls", "Name the server's authority in NODE_EXTRA_CA_CERTS."];
  if (DECLINED.test(name) || name === "TimeoutError" || status >= 500 || status === 429)
    return ["store-failed", "Try again later.", true];
  if (status === 403) return ["permission-denied", "Allow s3:ListBucket, s3:GetObject and s3:PutObject."];
  if (/^E(?!RR_)[A-Z_]+$/.test(code)) return ["store-failed", "Check the endpoint and the network.", true];
  return ["store-failed", "Check the bucket, region and endpoint."];
}

export function explainS3(cause: unknown, bucket: string): DroverError {
  if (isDroverError(cause)) return cause;
  if (statusOf(cause) === 501) return ignoresConditions(bucket, cause);
  const [code, advice, retryable] = classify(cause);
  const detail = printable(messageOf(cause) || nameOf(cause)).replace(/\.$/, "");
  // The SDK's error carries the whole exchange, and S3 quotes a session token that it refuses.
  const bare = Object.assign(new Error(detail), { name: nameOf(cause), status: statusOf(cause) });
  const message = `The store in the bucket ${bucket} failed: ${detail}. ${advice}`;
  const isDeclined = DECLINED.test(bare.name) || bare.status === 429 || Object(cause).code === "ECONNREFUSED";
  return isDeclined ? new DeclinedError(message, bare) : new DroverError(code, message, { cause: bare, retryable });
}
