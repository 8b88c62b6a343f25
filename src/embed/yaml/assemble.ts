import type { Problem } from "../../base/errors.js";
import { expandFleet } from "../../model/expand.js";
import type { Fleet } from "../../model/fleet.js";
import { fleetSchema, vmSchema } from "../../model/fleet-schema.js";
import { noteOrigin } from "../../model/origin.js";
import type { MergedDocument } from "./bases.js";
import { coerce } from "./coerce.js";
import { describePosition, type FilePosition, type FileProblem, FleetFileError, refuse } from "./faults.js";
import { kindOf } from "./kinds.js";
import { locate } from "./locate.js";

/** A fleet, a group or a VM in Drover's own format, and the document that it came from. */
export interface Part {
  value: Record<string, unknown>;
  source: MergedDocument;
}

export const isFleet = ({ value }: Part): boolean => kindOf(value) === "fleet";

const looksLikeVm = ({ value }: Part): boolean =>
  Object.keys(value).some((field) => field !== "name" && Object.hasOwn(vmSchema._zod.def.shape, field));

function findFleet(parts: Part[], first: Part, name: string | undefined): Part | undefined {
  const [fleet, second] = parts.filter(isFleet);
  if (fleet && second) {
    refuse(second.source, `This is a second fleet, after ${describePosition(fleet.source)}. Load each on its own.`);
  }
  if (fleet || name !== undefined) return fleet;
  // With `group:` for `groups:`, a lone document is still meant as a fleet.
  if (parts.length === 1 && kindOf(first.value) === "vm" && !looksLikeVm(first)) return first;
  return refuse(
    first.source,
    "These files describe VMs or groups, and no fleet. Name one: loadFleet(paths, { name }).",
  );
}

/** Joins one fleet document, if there is one, and the documents of VMs and groups into a valid fleet. */
export function assemble(parts: [Part, ...Part[]], name: string | undefined, warnings: string[]): Fleet {
  const head = findFleet(parts, parts[0], name);
  const whole: Record<string, unknown> = { ...head?.value, ...(name !== undefined && { name }) };
  /** By their path in the fleet, such as `vms[3]`. */
  const singles = new Map<string, Part>();
  for (const [field, kind] of [
    ["vms", "vm"],
    ["groups", "group"],
  ] as const) {
    const own = parts.filter((part) => part !== head && kindOf(part.value) === kind);
    const listed = whole[field] ?? [];
    if (own.length === 0 || !Array.isArray(listed)) continue;
    whole[field] = [...listed, ...own.map(({ value }) => value)];
    for (const [index, part] of own.entries()) singles.set(`${field}[${listed.length + index}]`, part);
  }

  const find = (inFleet: string): FilePosition & { path: string } => {
    const [, entry = "", rest = ""] = /^(\w+\[\d+\])\.?(.*)$/s.exec(inFleet) ?? [];
    const single = singles.get(entry);
    const [part, path] = single ? [single, rest] : [head, inFleet];
    const isOption = !part || (!single && path === "name" && name !== undefined);
    return { ...(isOption ? { file: "", line: 0 } : locate(part.source, path)), path };
  };
  const problems: Problem[] = [];
  const fleet = coerce(fleetSchema, whole, "", problems) as Fleet;
  const all = [...problems, ...expandFleet(fleet).problems];
  if (all.length === 0) {
    noteOrigin(fleet, { locate: (path) => describePosition(find(path)), warnings });
    return fleet;
  }

  const toFileProblem = ({ path, message }: Problem): FileProblem => ({
    ...find(path),
    message: message.replace(/\w+\[\d+\]/g, (entry) => {
      const source = singles.get(entry)?.source;
      return source ? describePosition(source) : entry;
    }),
  });
  throw new FleetFileError(distinct(all.map(toFileProblem)));
}

/** A fault in a base file is found again through every VM that builds on it. */
export function distinct(problems: FileProblem[]): FileProblem[] {
  const keyOf = ({ file, line, path, message }: FileProblem): string => [file, line, path, message].join("\0");
  return [...new Map(problems.map((problem) => [keyOf(problem), problem])).values()];
}
