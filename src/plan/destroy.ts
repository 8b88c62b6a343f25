import { ValidationError } from "../base/errors.js";
import type { DesiredFleet } from "../model/desired.js";
import type { Census } from "./census.js";
import { PLAN_FORMAT } from "./plan.js";
import { planRemovals, type RemovalRules } from "./removals.js";
import { freeStage, type Lane, type Task, type Work } from "./work.js";
import { appendTo } from "./world.js";

/** The key under which a plan reports that it cannot see the whole fleet. */
const ANY_KEY = "*";

/** Deletes a whole fleet. With its declaration, the groups go in the reverse of their order and run their hooks. */
export function planDestroy(census: Census, declared: DesiredFleet | undefined, rules: RemovalRules): Work {
  const groups = declared?.groups ?? [];
  const vms = new Map(groups.flatMap(({ members }) => members.map((vm) => [vm.key, vm] as const)));
  const declaredKeep = (key: string): string[] =>
    vms
      .get(key)
      ?.disks?.filter((d) => d.keep)
      .map((d) => d.name) ?? [];
  const removals = planRemovals([...census.byKey, ...census.superseded], { ...rules, declaredKeep });
  const { tasks, members, blocked, problems } = removals;
  for (const { step } of tasks) {
    if (step.loses.length === 0 || !vms.get(step.key)?.protect || problems.some(({ path }) => path === step.key))
      continue;
    problems.push({ path: step.key, message: "It is protected, so it is not deleted. Remove protect first." });
  }
  if (problems.length > 0) throw new ValidationError(`Destroying the fleet "${census.fleet}"`, problems, "protected");
  if (census.doubt) blocked.push({ key: ANY_KEY, reason: `The fleet may have further VMs. ${census.doubt}` });

  const byGroup = new Map<string | null, Task[]>();
  for (const task of tasks) appendTo(byGroup, task.step.group, task);
  const lanes = [...byGroup].map(([group, own]): Lane => {
    const { before, after } = groups.find(({ name }) => name === group)?.policy ?? {};
    const stage = { ...freeStage(census.fleet, group, own), policy: { before, after } };
    const dependants = groups.filter((other) => group !== null && other.after.includes(group));
    return { name: group ?? "", after: dependants.map(({ name }) => name ?? ""), stages: [stage] };
  });
  const steps = tasks.map(({ step }) => step);
  const warnings = [...census.warnings, ...removals.warnings];
  return {
    plan: { version: PLAN_FORMAT, steps, blocked, warnings, rollouts: [] },
    lanes,
    members,
    refreshes: removals.refreshes,
  };
}
