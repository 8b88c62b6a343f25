import { isPlainObject } from "./json.js";

type Named = Record<string, unknown> & { name: string };

const isNamedList = (value: unknown): value is Named[] =>
  Array.isArray(value) &&
  value.length > 0 &&
  value.every((item) => isPlainObject(item) && typeof item.name === "string");

/** The one override rule: objects merge deeply, lists of named things by `name`, other lists replace, `null` removes. */
export function merge(base: unknown, override: unknown): unknown {
  if (override === undefined) return base;
  if (override === null) return undefined;
  if (isNamedList(override)) return mergeNamed(isNamedList(base) ? base : [], override);
  if (!isPlainObject(override)) return override;
  // A Map, so that a key such as `__proto__` stays data.
  const merged = new Map(Object.entries(isPlainObject(base) ? base : {}));
  for (const [key, value] of Object.entries(override)) {
    const next = merge(merged.get(key), value);
    if (next === undefined) merged.delete(key);
    else merged.set(key, next);
  }
  return Object.fromEntries(merged);
}

// A name that the override repeats stays repeated, for validation to report.
function mergeNamed(base: Named[], override: Named[]): unknown[] {
  const merged: unknown[] = [...base];
  const unmatched = new Map(base.map((item, index) => [item.name, index]));
  for (const item of override) {
    const index = unmatched.get(item.name) ?? merged.length;
    unmatched.delete(item.name);
    merged[index] = merge(merged[index], item);
  }
  return merged;
}
