/** The first and the last of a run of values. */
export type Span = readonly [first: bigint, last: bigint];

/** What is left of `whole` without `holes`, in order. */
export function subtract(whole: Span, holes: readonly Span[]): Span[] {
  const spans: Span[] = [];
  let [from, last] = whole;
  for (const [start, end] of [...holes].sort(([a], [b]) => (a < b ? -1 : 1))) {
    if (start > last) break;
    if (start > from) spans.push([from, start - 1n]);
    if (end >= from) from = end + 1n;
  }
  if (from <= last) spans.push([from, last]);
  return spans;
}

export const countOf = (spans: readonly Span[]): bigint =>
  spans.reduce((sum, [first, last]) => sum + last - first + 1n, 0n);

export const includes = (spans: readonly Span[], value: bigint | undefined): boolean =>
  value !== undefined && spans.some(([first, last]) => first <= value && value <= last);

/** A value that is in both. */
export function firstShared(a: readonly Span[], b: readonly Span[]): bigint | undefined {
  return a.find(([first]) => includes(b, first))?.[0] ?? b.find(([first]) => includes(a, first))?.[0];
}

/** The lowest value from `start` on that `accept` takes. */
export function findFrom(
  spans: readonly Span[],
  start: bigint,
  accept: (value: bigint) => boolean,
): bigint | undefined {
  for (const [first, last] of spans) {
    for (let value = first > start ? first : start; value <= last; value++) if (accept(value)) return value;
  }
  return undefined;
}
