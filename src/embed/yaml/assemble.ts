import type { Problem } from "../../base/errors.js";
import { expandFleet } from "../../model/expand.js";
import type { Fleet } from "../../model/fleet.js";
import { fleetSchema, vmSchema } from "../../model/fleet-schema.js";
import type { MergedDocument } from "./bases.js";
import { coerce } from "./coerce.js";
import { describePosition, type FileProblem, FleetFileError, refuse } from "./faults.js";
import { locate } from "./locate.js";

/** A fleet or a VM in Drover's own format, and the document that it came from. */
export interface Part {
  value: Record<string, unknown>;
  source: MergedDocument;
}

export const isFleet = ({ value }: Part): boolean =>
  ["vms", "groups", "defaults", "rollout"].some((field) => field in value);

const looksLikeVm = ({ value }: Part): boolean =>
  Object.keys(value).some((field) => field !== "name" && Object.hasOwn(vmSchema._zod.def.shape, field));

function findFleet(parts: Part[], first: Part, name: string | undefined): Part | undefined {
  const [fleet, second] = parts.filter(isFleet);
  if (fleet && second) {
    refuse(second.source, `This is a second fleet, after ${describePosition(fleet.source)}. Load each on its own.`);
  }
  if (fleet || name !== undefined) return fleet;
  // With `group:` for `groups:`, a lone document is still meant as a fleet.
  if (parts.length === 1 && !looksLikeVm(first)) return first;
  return refuse(first.source, "These files describe VMs and no fleet. Name one: loadFleet(paths, { name }).");
}

/** Joins one fleet document, if there is one, and the VM documents into a valid fleet. */
export function assemble(parts: [Part, ...Part[]], name: string | undefined): Fleet {
  const head = findFleet(parts, parts[0], name);
  const singles = parts.filter((part) => part !== head);
  const listed = head?.value.vms ?? [];
  const given = { ...head?.value, ...(name !== undefined && { name }) };
  const whole =
    singles.length > 0 && Array.isArray(listed)
      ? { ...given, vms: [...listed, ...singles.map(({ value }) => value)] }
      : given;

  const problems: Problem[] = [];
  const fleet = coerce(fleetSchema, whole, "", problems) as Fleet;
  const all = [...problems, ...expandFleet(fleet).problems];
  if (all.length === 0) return fleet;

  const singleAt = (index: unknown): Part | undefined =>
    singles[Number(index) - (Array.isArray(listed) ? listed.length : 0)];
  const toFileProblem = (problem: Problem): FileProblem => {
    const [, index, rest = ""] = /^vms\[(\d+)\]\.?(.*)$/s.exec(problem.path) ?? [];
    const single = singleAt(index);
    const [part, path] = single ? [single, rest] : [head, problem.path];
    const message = problem.message.replace(/vms\[(\d+)\]/g, (text, other) => {
      const source = singleAt(other)?.source;
      return source ? describePosition(source) : text;
    });
    const isOption = !part || (!single && path === "name" && name !== undefined);
    return { ...(isOption ? { file: "", line: 0 } : locate(part.source, path)), path, message };
  };
  throw new FleetFileError(distinct(all.map(toFileProblem)));
}

/** A fault in a base file is found again through every VM that builds on it. */
export function distinct(problems: FileProblem[]): FileProblem[] {
  const keyOf = ({ file, line, path, message }: FileProblem): string => [file, line, path, message].join("\0");
  return [...new Map(problems.map((problem) => [keyOf(problem), problem])).values()];
}
