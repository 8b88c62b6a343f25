import { Document, isCollection, isScalar, Scalar, visit } from "yaml";
import { ValidationError } from "../../base/errors.js";
import { isPlainObject } from "../../base/json.js";
import { joinPath } from "../../base/schema.js";
import { expandFleet } from "../../model/expand.js";
import type { Fleet } from "../../model/fleet.js";

const LONGEST_INLINE = 80;
// What the loader would take for the marks of pasting, and what a terminal would act on.
const NEEDS_QUOTES = /[\u00a0“”„‘’]|^```|(?!\n)[\p{Cc}\p{Cf}\u2028\u2029]/u;

function functionsIn(value: unknown, path: string): string[] {
  if (typeof value === "function") return [path];
  if (!Array.isArray(value) && !isPlainObject(value)) return [];
  return Object.entries(value).flatMap(([key, item]) =>
    functionsIn(item, joinPath(path, [Array.isArray(value) ? Number(key) : key])),
  );
}

/**
 * A fleet as YAML that `loadFleet` reads back. Hooks and probes that are functions cannot be written, and are refused.
 *
 * @example
 * ```ts
 * import { writeFile } from "node:fs/promises";
 * import { formatFleet } from "drover/yaml";
 *
 * await writeFile("shop.yaml", formatFleet({ name: "shop", vms: [{ name: "db", adopt: "required" }] }));
 * ```
 */
export function formatFleet(fleet: Fleet): string {
  const message = "A function cannot be written to a file. Add it to the fleet after loading.";
  const problems = [...expandFleet(fleet).problems, ...functionsIn(fleet, "").map((path) => ({ path, message }))];
  if (problems.length > 0) throw new ValidationError("The fleet", problems);
  const whole = fleet.vms || fleet.groups ? fleet : { ...fleet, vms: [] };
  const document = new Document(whole, { aliasDuplicateObjects: false });
  visit(document, (key, node, ancestors) => {
    if (isScalar(node) && typeof node.value === "string" && NEEDS_QUOTES.test(node.value))
      node.type = Scalar.QUOTE_DOUBLE;
    if (!isCollection(node) || key === null || ancestors.length <= 3) return;
    const text = JSON.stringify(node);
    node.flow = text.length <= LONGEST_INLINE && !text.includes("\\n") && !/.[[{].*[[{]/.test(text);
  });
  return document.toString({ lineWidth: 0 });
}
