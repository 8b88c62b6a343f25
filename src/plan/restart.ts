import { type Problem, ValidationError } from "../base/errors.js";
import { canonicalJson } from "../base/json.js";
import { suggest } from "../base/text.js";
import type { DesiredFleet } from "../model/desired.js";
import type { Candidate } from "./apply/assign.js";
import type { Findings } from "./apply/findings.js";
import { type PowerTask, stepFor } from "./work.js";
import type { FleetState } from "./world.js";

/** Which VMs to restart. With neither, the whole fleet. */
export interface Selection {
  group?: string | undefined;
  keys?: readonly string[] | undefined;
}

export const nameSelection = ({ group, keys }: Selection): string => canonicalJson({ group, keys: keys?.toSorted() });

export function selectKeys({ groups }: DesiredFleet, { group, keys }: Selection): Set<string> {
  const problems: Problem[] = [];
  const chosen = groups.filter(({ name }) => group === undefined || name === group);
  const all = chosen.flatMap(({ members }) => members.map(({ key }) => key));
  if (group !== undefined && chosen.length === 0) {
    const names = groups.flatMap(({ name }) => name ?? []);
    problems.push({ path: "group", message: `The fleet has no group "${group}". ${suggest(group, names)}` });
  }
  const known = new Set(all);
  keys?.forEach((key, index) => {
    if (!known.has(key))
      problems.push({ path: `keys[${index}]`, message: `There is no VM "${key}". ${suggest(key, all)}` });
  });
  if (problems.length > 0) throw new ValidationError("The call to restart", problems);
  return new Set(keys ?? all);
}

/** A VM's restart, unless an unfinished run of the same restart has been through it already. */
export function restartTaskFor(
  candidate: Candidate,
  earlier: FleetState["restart"],
  findings: Findings,
): PowerTask | undefined {
  const { vm, have, member } = candidate;
  if (vm.state === "stopped") return undefined;
  const pending = have?.mark?.pending;
  if (!have?.mark || (pending && pending.action !== "restart") || pending?.from !== undefined) {
    findings.block(
      vm,
      `${have?.mark ? "It has an unfinished change" : "It does not exist yet"}. Apply the fleet first.`,
    );
    return undefined;
  }
  const began = earlier && (earlier.generations[member.uid] ?? Number.NEGATIVE_INFINITY);
  if (began !== undefined && have.mark.generation > began && !pending) return undefined;
  const downtime = have.state === "stopped" ? "none" : "restart";
  const step = stepFor(member, { action: "update", downtime, reason: "a restart was asked for" });
  return { kind: "power", change: "restart", step, member, disruptive: true, hooks: true };
}
