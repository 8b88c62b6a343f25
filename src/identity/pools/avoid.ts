import { canonical } from "./notation.js";

interface Respelled {
  unread: Iterator<string>;
  readCount: number;
  values: Set<string>;
}

// Thousands of calls share one set, which may grow between them, so each member is respelled only once.
const respelled = new WeakMap<ReadonlySet<string>, Respelled>();

/** Whether `avoid` holds `value` in any spelling, such as a MAC in capitals. `value` is canonical. */
export function isAvoided(value: string, avoid: ReadonlySet<string> | undefined): boolean {
  if (!avoid) return false;
  let known = respelled.get(avoid);
  if (!known || known.readCount > avoid.size) {
    known = { unread: avoid.values(), readCount: 0, values: new Set() };
    respelled.set(avoid, known);
  }
  for (; known.readCount < avoid.size; known.readCount++) {
    const member: unknown = known.unread.next().value;
    const spelling = canonical(String(member));
    if (spelling !== member) known.values.add(spelling);
  }
  return avoid.has(value) || known.values.has(value);
}
