import { freeRollout, type GroupRollout, tasksOf, type Work, type WorkNode } from "../graph.js";
import { type Blocked, PLAN_FORMAT, type PlannedRollout } from "../plan.js";
import { appendTo, type Guest } from "../state/world.js";
import type { Task } from "../task.js";
import type { Leg } from "./board.js";
import { groupKey, type Roster } from "./roster.js";

export interface HostWork extends Work {
  /** The guests whose mobility the plan depends on. It holds only once the drivers have been asked about each. */
  concerns: Guest[];
}

/** A rollout under the group's gate and hooks. Only one that takes the member down waits for the floor. */
export function gatedRollout(roster: Roster, task: Task): GroupRollout {
  const { policy, declared, floor, peers } = roster.paceOf(task.member);
  const rollout = { ...freeRollout(task.member.fleet, task.step.group, [task]), policy, declared };
  return task.disruptive ? { ...rollout, floor, peers } : rollout;
}

/** Brings back a VM that went down without its `before` hook. It adds to `warnings` if the gate lacks its probe. */
export function revivalNode(roster: Roster, task: Task, warnings: string[]): WorkNode {
  const { key, fleet } = task.member;
  if (task.hooks && roster.paceOf(task.member).isBlind)
    warnings.push(`${key} is started without its health probe. Give the fleet "${fleet}" in the option fleets.`);
  const rollout = gatedRollout(roster, task);
  return { needs: [], rollout: { ...rollout, policy: { ...rollout.policy, before: undefined } } };
}

/** Nodes for moves that are safe in the order given. Each waits only for the earlier ones that it may depend on. */
export function moveNodes(roster: Roster, legs: readonly Leg[]): WorkNode[] {
  const departures = new Map<string, WorkNode[]>();
  const latest = new Map<string, WorkNode>();
  return legs.map((leg) => {
    const { member, from, to, disruptive, step } = leg;
    // A group's restarts take turns with its budget, and a member may be waiting for another to leave its rack.
    const takesTurns = disruptive || member.guest.mark.rules.spreadOver !== undefined;
    const queues = takesTurns ? [member.uid, groupKey(member)] : [member.uid];
    const needs = [...(departures.get(to) ?? []), ...queues.flatMap((queue) => latest.get(queue) ?? [])];
    const rollout = disruptive ? gatedRollout(roster, leg) : freeRollout(member.fleet, step.group, [leg]);
    const node = { needs, rollout, hosts: [from, to], halts: true };
    for (const queue of queues) latest.set(queue, node);
    appendTo(departures, from, node);
    return node;
  });
}

function rolloutsOf(nodes: readonly WorkNode[]): PlannedRollout[] {
  const rollouts = new Map<string, PlannedRollout>();
  for (const { fleet, group, floor, peers, tasks } of nodes.flatMap(({ rollout }) => rollout ?? [])) {
    if (!tasks.some(({ disruptive }) => disruptive)) continue;
    const key = JSON.stringify([fleet, group]);
    const rollout = rollouts.get(key) ?? { group, size: peers.length, floor, window: 1, batches: [], surge: 0 };
    rollout.batches.push(1);
    rollouts.set(key, rollout);
  }
  return [...rollouts.values()];
}

export function workOf(
  roster: Roster,
  nodes: WorkNode[],
  { blocked = [], warnings = [], concerns = [] }: { blocked?: Blocked[]; warnings?: string[]; concerns?: Guest[] } = {},
): HostWork {
  const steps = tasksOf({ nodes }).map(({ step }) => step);
  const plan = { version: PLAN_FORMAT, steps, blocked, warnings, rollouts: rolloutsOf(nodes) };
  return { plan, nodes, members: roster.members, refreshes: [], concerns };
}
