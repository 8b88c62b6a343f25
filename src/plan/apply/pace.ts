import { plural } from "../../base/text.js";
import type { DesiredGroup } from "../../model/desired.js";
import { type Budget, resolveBudget, resolveFloor } from "../../rollout/budget.js";
import type { PlannedRollout } from "../plan.js";
import { freeStage, type Member, type Stage, type Task } from "../work.js";
import type { Findings } from "./findings.js";

/** One group's tasks, by the order in which their kinds run. */
export interface GroupTasks {
  group: DesiredGroup;
  peers: Member[];
  moves: Task[];
  quiet: Task[];
  creates: Task[];
  changes: Task[];
  removals: Task[];
}

export const sizeOf = ({ members }: DesiredGroup): number => members.filter(({ state }) => state === "running").length;

const restarts = (tasks: readonly Task[]): number => tasks.filter(({ step }) => step.downtime === "restart").length;

const pathOf = ({ path }: DesiredGroup): string => (path ? `${path}.rollout` : "rollout");

/** The budget for a group's changes, or `undefined` after refusing one that permits no progress. */
export function budgetFor(
  group: DesiredGroup,
  changes: readonly Task[],
  surge: number | null,
  findings: Findings,
): Budget | undefined {
  const budget = resolveBudget(group.policy, {
    size: sizeOf(group),
    changing: changes.length,
    disruptive: restarts(changes),
    surge,
  });
  if (!("refusal" in budget)) return budget;
  findings.add({ path: pathOf(group), message: budget.refusal });
  return undefined;
}

export interface Pacing {
  /** They run before every other stage of the fleet. */
  moves: Stage[];
  stages: Stage[];
  rollout: PlannedRollout | undefined;
}

/** Creates come first and deletes last, so that the group is at its largest while its members restart. */
export function paceGroup(fleet: string, tasks: GroupTasks, budget: Budget, findings: Findings): Pacing {
  const { group, peers, moves, quiet, creates, changes, removals } = tasks;
  const { name, policy } = group;
  const size = sizeOf(group);
  const floor = resolveFloor(policy, size);
  const stage = (own: Task[], batches: number[]): Stage => ({
    fleet,
    group: name,
    policy,
    floor,
    batches,
    tasks: own,
    peers,
  });
  const unpaced = (own: Task[]): Stage => {
    const { serial, approve, ...rest } = policy;
    return { ...freeStage(fleet, name, own), policy: rest };
  };

  if (restarts(moves) > 0) budgetFor(group, moves, null, findings);
  if (floor > size && [...changes, ...removals].some(({ step }) => step.downtime === "stop")) {
    const message = `${floor} must stay available, but only ${plural(size, "member")} would run. Lower minAvailable.`;
    findings.add({ path: pathOf(group), message });
  }
  if (creates.length > 0 && size > 0 && floor >= size + group.spares.length) {
    const whose = name === null ? "the VMs outside groups" : `the group "${name}"`;
    findings.warnings.add(`All of ${whose} must stay available, so a change that needs a restart will be refused.`);
  }
  const shrinking = resolveBudget(policy, { size, changing: removals.length, disruptive: 0 });
  const removalBatches = "batches" in shrinking ? shrinking.batches : [1];

  const stages = [
    freeStage(fleet, name, quiet),
    unpaced(creates),
    stage(changes, budget.batches),
    stage(removals, removalBatches),
  ];
  const isPaced = changes.length > 0 || (name !== null && removals.length > 0) || restarts(moves) > 0;
  const { window, batches, surge } = changes.length > 0 || "refusal" in shrinking ? budget : shrinking;
  return {
    moves: moves.map((move) => stage([move], [1])),
    stages: stages.filter(({ tasks: own }) => own.length > 0),
    rollout: isPaced ? { group: name, size, floor, window, batches, surge } : undefined,
  };
}
