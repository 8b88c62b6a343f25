// The files that carry a review from one run to another: a saved plan, and the data that it may lose.
import { check } from "../../base/schema.js";
import { allowDataLossSchema, type LossPermission } from "../../plan/permission.js";
import type { Plan } from "../../plan/plan.js";
import { readPlan } from "../../plan/review.js";
import { type FileProblem, FleetFileError, reading, refuse } from "./faults.js";
import { readText } from "./files.js";
import { parseDocuments } from "./parse.js";

const LARGEST_PLAN_MIB = 256;

function parseJson(text: string, file: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    // The parser's message quotes the file, which may be another one that holds secrets.
    return refuse({ file, line: 0 }, "This is not JSON, or it was cut short. Plan again, and save the plan as JSON.");
  }
}

/** Reads a plan that was saved as JSON, for the `plan` option of `apply`. */
export function loadPlan(file: string): Promise<Plan> {
  return reading("The saved plan", async () => readPlan(parseJson(await readText(file, LARGEST_PLAN_MIB), file)));
}

/** Reads a YAML or JSON list of entries for `allowDataLoss`, such as `- { group: web, rootDisk: true }`. */
export function loadAllowDataLoss(file: string): Promise<LossPermission[]> {
  return reading("The permission to lose data", async () => {
    const documents = parseDocuments(await readText(file), file, 'Expected fields, such as "key: web-6".');
    const problems = documents.flatMap(({ value, line }) =>
      check(allowDataLossSchema, [value]).problems.map(
        ({ path, message }): FileProblem => ({ file, line, path: path.replace(/^\[0\]\.?/, ""), message }),
      ),
    );
    if (problems.length > 0) throw new FleetFileError(problems);
    return documents.map(({ value }) => value);
  });
}
