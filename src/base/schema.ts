import * as z from "zod/mini";
import { type Problem, ValidationError } from "./errors.js";
import { suggest } from "./text.js";
import { type Reading, readDuration, readSize } from "./units.js";

type Issue = z.core.$ZodIssue;

/** An object that refuses unknown fields and offers the field that was meant. */
export function fields<Shape extends z.core.$ZodLooseShape>(shape: Shape): z.ZodMiniObject<Shape, z.core.$strict> {
  return z.strictObject(shape, {
    error: (issue) =>
      issue.code === "unrecognized_keys"
        ? issue.keys.map((key) => `Unknown field. ${suggest(key, Object.keys(shape))}`).join("\n")
        : undefined,
  });
}

function withUnit(read: (text: unknown) => Reading): z.ZodMiniString<string> {
  const explain = (input: unknown): string | undefined => {
    const reading = read(input);
    return "error" in reading && input !== undefined ? reading.error : undefined;
  };
  const error = (issue: { input?: unknown }): string | undefined => explain(issue.input);
  return z.string({ error }).check(z.refine((text) => explain(text) === undefined, { error }));
}

export const sizeSchema = withUnit(readSize);
export const durationSchema = withUnit(readDuration);

/** A function of the user's own. */
export function callback<T>(): z.ZodMiniCustom<T, T> {
  return z.custom<T>((value) => typeof value === "function", { error: "Expected a function." });
}

export function joinPath(base: string, path: readonly PropertyKey[]): string {
  return path.reduce<string>(
    (text, part) => (typeof part === "number" ? `${text}[${part}]` : `${text}${text ? "." : ""}${String(part)}`),
    base,
  );
}

const KINDS: Record<string, string> = {
  string: "text",
  number: "a number",
  int: "a whole number",
  boolean: "true or false",
  array: "a list",
  tuple: "a list",
  object: "an object",
  record: "an object",
};

// Never quotes the value given, which may be a secret.
function wording(issue: z.core.$ZodRawIssue): string {
  const unit = issue.origin === "string" ? " characters" : issue.origin === "array" ? " entries" : "";
  switch (issue.code) {
    case "invalid_type": {
      const kind = KINDS[issue.expected] ?? issue.expected;
      return issue.input === undefined ? `This is required. Give ${kind}.` : `Expected ${kind}.`;
    }
    case "invalid_value":
      return `Expected ${issue.values.map((value) => JSON.stringify(value)).join(" or ")}.`;
    case "too_small":
      if (unit && issue.minimum === 1) return "This must not be empty.";
      return `Expected ${issue.inclusive === false ? "more than" : "at least"} ${issue.minimum}${unit}.`;
    case "too_big":
      return `The limit is ${issue.maximum}${unit}.`;
    default:
      return "This is not one of the accepted forms.";
  }
}

// zod copies this and sets `async`. Adding a field to a copy is several times as dear as setting one.
const PARSING = { error: wording, async: false };

const isWrongKind = (issues: Issue[]): boolean =>
  issues.some(({ code, path }) => path.length === 0 && (code === "invalid_type" || code === "invalid_value"));

function toProblems(issue: Issue, base: string): Problem[] {
  const path = joinPath(base, issue.path);
  if (issue.code === "unrecognized_keys") {
    const messages = issue.message.split("\n");
    return issue.keys.map((key, index) => ({ path: joinPath(path, [key]), message: messages[index] ?? issue.message }));
  }
  if (issue.code === "invalid_union") {
    const meant = issue.errors.filter((issues) => !isWrongKind(issues)).sort((a, b) => a.length - b.length)[0];
    if (meant) return meant.flatMap((inner) => toProblems(inner, path));
  }
  return [{ path, message: issue.message }];
}

const USES_BEFORE_COMPILING = 300;
const usesOf = new WeakMap<z.ZodMiniType, { count: number; reader: z.ZodMiniType }>();

/** For a schema that may be read by the thousand. Compiling costs milliseconds, so it waits until that is the case. */
export function compiledOnceBusy<T>(schema: z.ZodMiniType<T>): z.ZodMiniType<T> {
  const uses = usesOf.get(schema) ?? { count: 0, reader: schema };
  if (uses.count === 0) usesOf.set(schema, uses);
  if (++uses.count === USES_BEFORE_COMPILING) uses.reader = z.compile(schema);
  return uses.reader as z.ZodMiniType<T>;
}

/** The parsed value, or every fault with its path under `path`. */
export function check<T>(schema: z.ZodMiniType<T>, input: unknown, path = ""): { value?: T; problems: Problem[] } {
  const result = z.safeParse(schema, input, PARSING);
  if (result.success) return { value: result.data, problems: [] };
  return { problems: result.error.issues.flatMap((issue) => toProblems(issue, path)) };
}

/** The parsed value, or a `ValidationError` about `subject`, such as "The libvirt configuration". */
export function parse<T>(schema: z.ZodMiniType<T>, input: unknown, subject: string): T {
  const { value, problems } = check(schema, input);
  if (problems.length > 0) throw new ValidationError(subject, problems);
  return value as T;
}
