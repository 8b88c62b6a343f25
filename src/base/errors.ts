import { printable, printableLines } from "./text.js";

/** What went wrong, as a stable word that programs can switch on. `docs/errors.md` explains each. */
export type ErrorCode =
  | "invalid-input"
  | "unsupported"
  | "missing-dependency"
  | "no-capacity"
  | "data-loss"
  | "protected"
  | "plan-changed"
  | "blocked"
  | "conflict"
  | "not-found"
  | "not-owned"
  | "id-taken"
  | "busy"
  | "unreachable"
  | "auth-failed"
  | "permission-denied"
  | "host-key"
  | "tls"
  | "protocol"
  | "platform"
  | "timeout"
  | "aborted"
  | "closed"
  | "unhealthy"
  | "floor"
  | "fence-failed"
  | "rollout-failed"
  | "apply-failed"
  | "pool-exhausted"
  | "lock-timeout"
  | "lease-lost"
  | "store-failed"
  | "damaged-data"
  | "newer-format";

/** The facts that a {@link DroverError} carries beside its message. */
export interface ErrorDetails {
  vm?: string;
  host?: string;
  step?: string;
  cause?: unknown;
  retryable?: boolean;
  outcomeUnknown?: boolean;
}

const BRAND = Symbol.for("drover.error");

/** The base of every error that Drover throws. */
export class DroverError extends Error {
  override readonly name: string = "DroverError";
  readonly code: ErrorCode;
  /** The key of the VM concerned. */
  vm: string | undefined;
  /** The host concerned. */
  host: string | undefined;
  /** The action that was under way. */
  step: string | undefined;
  /** The same call may succeed later. */
  readonly retryable: boolean;
  /** A write was sent and may have taken effect: look before sending it again. */
  readonly outcomeUnknown: boolean;

  constructor(code: ErrorCode, message: string, details: ErrorDetails = {}) {
    // Messages quote platforms and guests, and end up on terminals.
    super(printableLines(message), details.cause === undefined ? undefined : { cause: details.cause });
    this.code = code;
    this.vm = details.vm;
    this.host = details.host;
    this.step = details.step;
    this.retryable = details.retryable ?? false;
    this.outcomeUnknown = details.outcomeUnknown ?? false;
    Object.defineProperty(this, BRAND, { value: true });
  }

  // A process that both imports and requires the package holds two copies of this class.
  static override [Symbol.hasInstance](value: unknown): boolean {
    // biome-ignore lint/complexity/noThisInStatic: subclasses inherit this method and keep the usual test
    return this === DroverError ? isDroverError(value) : Function.prototype[Symbol.hasInstance].call(this, value);
  }
}

/**
 * Whether `value` is one of Drover's errors, and has `code` if one is given.
 *
 * @example
 * ```ts
 * import { isDroverError } from "drover";
 * declare const error: unknown;
 *
 * if (isDroverError(error, "lock-timeout")) console.log("Another run is at work.");
 * ```
 */
export function isDroverError(value: unknown, code?: ErrorCode): value is DroverError {
  if (typeof value !== "object" || value === null || !(BRAND in value)) return false;
  return code === undefined || ("code" in value && value.code === code);
}

/** One fault in the input. */
export interface Problem {
  /** Where it is, such as `groups[0].vm.memory`. */
  path: string;
  /** What is wrong and what to do about it. */
  message: string;
}

const PROBLEMS_SHOWN = 50;

/** Input that was refused before any write, with every fault that was found. */
export class ValidationError extends DroverError {
  override readonly name: string = "ValidationError";
  readonly problems: readonly Problem[];

  /** `describe` gives a path as the message shows it. */
  constructor(
    subject: string,
    problems: readonly Problem[],
    code: ErrorCode = "invalid-input",
    describe = (path: string): string => path,
  ) {
    const lines = problems
      .slice(0, PROBLEMS_SHOWN)
      .map(({ path, message }) => `  ${path ? `${describe(path)}: ` : ""}${message}`);
    if (problems.length > PROBLEMS_SHOWN) lines.push(`  and ${problems.length - PROBLEMS_SHOWN} more`);
    const count = problems.length === 1 ? "1 problem" : `${problems.length} problems`;
    super(code, `${subject} has ${count}:\n${lines.join("\n")}`);
    this.problems = problems.map((problem) => ({
      ...problem,
      path: printable(problem.path),
      message: printableLines(problem.message),
    }));
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The error for a fired signal: our own reason if it has one, else `aborted` with the reason as cause. */
export function abortError(signal: AbortSignal): DroverError {
  if (isDroverError(signal.reason)) return signal.reason;
  return new DroverError("aborted", "The operation was aborted. Run it again to finish.", { cause: signal.reason });
}

export function throwIfAborted(signal: AbortSignal | undefined): void {
  if (signal?.aborted) throw abortError(signal);
}
