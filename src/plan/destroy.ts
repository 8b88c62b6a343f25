import { ValidationError } from "../base/errors.js";
import type { DesiredFleet } from "../model/desired.js";
import type { Census } from "./census.js";
import { PLAN_FORMAT } from "./plan.js";
import type { RemovalRules, Removals } from "./removals.js";
import { freeStage, type Lane, type Task, type Work } from "./work.js";
import { appendTo } from "./world.js";

/** The key under which a plan reports that it cannot see the whole fleet. */
const ANY_KEY = "*";

/** Looks up the disks that a declaration keeps. */
export function declaredKeep(declared: DesiredFleet | undefined): RemovalRules["declaredKeep"] {
  const disks = new Map(declared?.groups.flatMap(({ members }) => members.map((vm) => [vm.key, vm.disks] as const)));
  return (key) => (disks.get(key) ?? []).filter(({ keep }) => keep).map(({ name }) => name);
}

/** Deletes a whole fleet. With its declaration, the groups go in the reverse of their order and run their hooks. */
export function planDestroy(census: Census, declared: DesiredFleet | undefined, removals: Removals): Work {
  const groups = declared?.groups ?? [];
  const { tasks, members, blocked, problems } = removals;
  if (problems.length > 0) throw new ValidationError(`Destroying the fleet "${census.fleet}"`, problems, "unsupported");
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
