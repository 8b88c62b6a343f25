import { isPlainObject, sameJson } from "../base/json.js";

/**
 * `next`, with each field of `stored` that the schema dropped in making `known` of it. An entry of a list has no name
 * to be followed by, so it keeps its fields only while its known ones stay the same.
 */
export function withDroppedFields(next: unknown, stored: unknown, known: unknown): unknown {
  if (Array.isArray(next) && Array.isArray(stored) && Array.isArray(known)) {
    return next.map((item) => stored[known.findIndex((earlier) => sameJson(earlier, item))] ?? item);
  }
  if (!isPlainObject(next) || !isPlainObject(stored) || !isPlainObject(known)) return next;
  const dropped = Object.entries(stored).filter(([field]) => !Object.hasOwn(known, field));
  const kept = Object.entries(next).map(([field, value]) => [
    field,
    withDroppedFields(value, stored[field], known[field]),
  ]);
  return Object.fromEntries([...dropped, ...kept]);
}
