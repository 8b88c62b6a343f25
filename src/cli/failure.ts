import { DroverError, type ErrorCode, isDroverError, printable, ValidationError } from "drover";

// The library's messages name its options. These say what stands for them here.
const HINTS: Partial<Record<ErrorCode, string>> = {
  "data-loss": "To allow that, give each entry in single quotes to --allow-data-loss.",
};

export function refuse(message: string): never {
  throw new DroverError("invalid-input", message);
}

const messageOf = (error: unknown): string => printable(error instanceof Error ? error.message : String(error));

export function formatFailure(error: unknown): string {
  const hint = isDroverError(error) ? HINTS[error.code] : undefined;
  return `Error: ${messageOf(error)}\n${hint ? `${hint}\n` : ""}`;
}

/** The field `error` of the JSON output. */
export function describeFailure(error: unknown): object {
  const { code = "unexpected", vm, host, retryable = false } = isDroverError(error) ? error : {};
  const problems = error instanceof ValidationError ? error.problems : undefined;
  return { code, message: messageOf(error), vm, host, retryable, problems };
}
