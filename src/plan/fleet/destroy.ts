import { ValidationError } from "../../base/errors.js";
import type { DesiredFleet } from "../../model/desired.js";
import { describeHeldBack, freeRollout, type Work, type WorkNode } from "../graph.js";
import { PLAN_FORMAT } from "../plan.js";
import type { Census } from "../state/census.js";
import { appendTo } from "../state/world.js";
import type { Task } from "../task.js";
import type { RemovalRules, Removals } from "./removals.js";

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
  const blockedKeys = new Set(blocked.map(({ key }) => key));
  const made = new Map<string | null, WorkNode>();
  const nodeOf = (group: string | null): WorkNode => {
    const known = made.get(group);
    if (known) return known;
    const { before, after } = groups.find(({ name }) => name === group)?.policy ?? {};
    const own = byGroup.get(group);
    const needs = groups
      .filter((other) => group !== null && other.after.includes(group))
      .map(({ name, members }) => ({
        needs: [nodeOf(name)],
        blockedKeys: members.map(({ key }) => key).filter((key) => blockedKeys.has(key)),
      }));
    const node = { needs, rollout: own && { ...freeRollout(census.fleet, group, own), policy: { before, after } } };
    made.set(group, node);
    return node;
  };
  const nodes = [...byGroup.keys()].map(nodeOf);
  const steps = tasks.map(({ step }) => step);
  const warnings = [...census.warnings, ...removals.warnings, ...describeHeldBack(nodes)];
  return {
    plan: { version: PLAN_FORMAT, steps, blocked, warnings, rollouts: [] },
    nodes,
    members,
    refreshes: removals.refreshes,
  };
}
