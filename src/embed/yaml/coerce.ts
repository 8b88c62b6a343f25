import * as z from "zod/mini";
import type { Problem } from "../../base/errors.js";
import { isPlainObject } from "../../base/json.js";
import { joinPath } from "../../base/schema.js";

type Schema = z.core.$ZodType;

const FLAGS = new Map(Object.entries({ true: true, yes: true, on: true, false: false, no: false, off: false }));

function toNumber(text: string, path: string, problems: Problem[]): unknown {
  const digits = text.trim();
  if (!/^[+-]?\d+(\.\d+)?(e[+-]?\d+)?$/i.test(digits)) return text;
  const value = Number(digits);
  if (/^0\d+$/.test(digits) && value > 9) {
    problems.push({ path, message: `${digits} is octal in some YAML readers and decimal in others. Drop the zero.` });
  }
  return value;
}

function coerceToOneOf(options: readonly Schema[], value: unknown, path: string, problems: Problem[]): unknown {
  // `"3"` means 3 where either a number or text will do, but `"003"` does not.
  const forms = typeof value === "string" && String(Number(value)) === value ? [Number(value), value] : [value];
  const isScalar = typeof value !== "object";
  for (const form of isScalar ? forms : []) if (options.some((one) => z.safeParse(one, form).success)) return form;
  for (const option of options) {
    const found: Problem[] = [];
    const coerced = coerce(option, value, path, found);
    // Only an option of the same kind makes a new object or list.
    if (isScalar ? !z.safeParse(option, coerced).success : coerced === value) continue;
    problems.push(...found);
    return coerced;
  }
  return value;
}

/**
 * Gives each scalar the type that its field wants, since quotes in a file say little: `cpus: "2"` is a number and
 * `tags: [2024]` is text. What does not fit is left for validation to report.
 */
export function coerce(schema: Schema, value: unknown, path: string, problems: Problem[]): unknown {
  const { def } = (schema as z.core.$ZodTypes)._zod;
  const within = (inner: Schema | undefined, item: unknown, key: string | number): unknown =>
    inner ? coerce(inner, item, joinPath(path, [key]), problems) : item;
  const fields = (schemaOf: (key: string) => Schema | undefined): unknown =>
    isPlainObject(value)
      ? Object.fromEntries(Object.entries(value).map(([key, item]) => [key, within(schemaOf(key), item, key)]))
      : value;

  switch (def.type) {
    case "optional":
    case "nullable":
      return coerce(def.innerType, value, path, problems);
    case "object":
      return fields((key) => (Object.hasOwn(def.shape, key) ? def.shape[key] : undefined));
    case "record":
      return fields(() => def.valueType);
    case "array":
      return Array.isArray(value) ? value.map((item, index) => within(def.element, item, index)) : value;
    case "union":
      return coerceToOneOf(def.options, value, path, problems);
    case "number":
      return typeof value === "string" ? toNumber(value, path, problems) : value;
    case "boolean":
      return typeof value === "string" ? (FLAGS.get(value.toLowerCase()) ?? value) : value;
    case "string":
      return typeof value === "number" || typeof value === "boolean" ? String(value) : value;
    default:
      return value;
  }
}
