import { type Problem, ValidationError } from "../../base/errors.js";
import { isPlainObject } from "../../base/json.js";
import { joinPath } from "../../base/schema.js";

/** Stands, at any depth, for an input that the host does not know yet. It is the text that Pulumi uses for that. */
export const UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9";

const DEEPEST_INPUT = 64;

/** The paths of the values that `matches`. It looks inside lists and plain objects only. */
export function findValues(root: unknown, matches: (value: unknown) => boolean): string[] {
  const found: string[] = [];
  const path: (string | number)[] = [];
  const visit = (value: unknown): void => {
    if (matches(value)) found.push(joinPath("", path));
    if (!Array.isArray(value) && !isPlainObject(value)) return;
    if (path.length > DEEPEST_INPUT) {
      const problem = { path: joinPath("", path.slice(0, 4)), message: "This contains itself, or is nested too deep." };
      throw new ValidationError("The resource", [problem]);
    }
    for (const [key, item] of Object.entries(value)) {
      path.push(Array.isArray(value) ? Number(key) : key);
      visit(item);
      path.pop();
    }
  };
  visit(root);
  return found;
}

export const findUnknowns = (inputs: unknown): string[] => findValues(inputs, (value) => value === UNKNOWN);

/** A host would drop a function in silence, and a health gate with it. */
export const checkForFunctions = (inputs: unknown): Problem[] =>
  findValues(inputs, (value) => typeof value === "function").map((path) => ({
    path,
    message: "A resource's inputs are saved as JSON, so they cannot hold a function. For health, give a probe.",
  }));

/** The path itself and each that holds it: `a.b[0]`, `a.b` and `a`. */
const withParents = (path: string): string[] => [
  path,
  ...[...path.matchAll(/[.[]/g)].map((at) => path.slice(0, at.index)),
];

/** Drops the faults that may go away once the unknown values are known. */
export function certainProblems(problems: Problem[], unknowns: string[]): Problem[] {
  const unknown = new Set(unknowns);
  const holdsUnknown = new Set(unknowns.flatMap(withParents));
  return problems.filter(({ path }) => !holdsUnknown.has(path) && !withParents(path).some((it) => unknown.has(it)));
}

/** Refuses inputs that have faults or, before a write, values that are still unknown. */
export function assertValid(problems: Problem[], unknowns: string[] = []): void {
  const all = [...problems, ...unknowns.map((path) => ({ path, message: "This value is not known yet." }))];
  if (all.length > 0) throw new ValidationError("The resource", all);
}
