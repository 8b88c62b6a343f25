import { type Problem, ValidationError } from "../../base/errors.js";
import { canonicalJson } from "../../base/json.js";
import { suggest } from "../../base/text.js";
import type { Mark } from "../../model/mark.js";
import { isPending, needsApply, pendingMove } from "../../model/pending.js";
import type { FleetState } from "../state/world.js";
import { type PowerTask, stepFor } from "../task.js";
import type { Candidate } from "./assign.js";
import type { Findings } from "./findings.js";

/** Which VMs a call is about. With neither, the whole fleet. */
export interface Selection {
  group?: string | undefined;
  keys?: readonly string[] | undefined;
}

export const nameSelection = ({ group, keys }: Selection): string => canonicalJson({ group, keys: keys?.toSorted() });

export function selectKeys(
  { groups }: { groups: readonly { name: string | null; members: readonly { key: string }[] }[] },
  { group, keys }: Selection,
  call = "restart",
): Set<string> {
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
  if (problems.length > 0) throw new ValidationError(`The call to ${call}`, problems);
  return new Set(keys ?? all);
}

/** One call of `restart`, with all its reruns. */
export interface RestartRun {
  id: string;
  /** Whether an earlier run has been through the VM. */
  isThrough(mark: Mark): boolean;
}

/** The run that `noted` began, or a new one with `newId`. `restarted` holds the ids of runs by uid. */
export function restartRun(
  noted: FleetState["restart"],
  restarted: ReadonlyMap<string, string>,
  newId: string,
): RestartRun {
  if (!noted) return { id: newId, isThrough: () => false };
  const { id, generations } = noted;
  if (id !== undefined) return { id, isThrough: ({ uid }) => restarted.get(uid) === id };
  return { id: newId, isThrough: ({ uid, generation }) => generation > (generations[uid] ?? -1) };
}

/** A VM's restart, unless the run has been through it already. */
export function restartTaskFor(candidate: Candidate, run: RestartRun, findings: Findings): PowerTask | undefined {
  const { vm, have, member } = candidate;
  if (vm.state === "stopped") return undefined;
  if (!have?.mark || needsApply(have.mark) || pendingMove(have.mark)) {
    findings.block(
      vm,
      `${have?.mark ? "It has an unfinished change" : "It does not exist yet"}. Apply the fleet first.`,
    );
    return undefined;
  }
  if (run.isThrough(have.mark) && !isPending(have.mark)) return undefined;
  const downtime = have.state === "stopped" ? "none" : "restart";
  const step = stepFor(member, { action: "update", downtime, reason: "a restart was asked for" });
  return { kind: "power", change: "restart", restartId: run.id, step, member, disruptive: true, hooks: true };
}
