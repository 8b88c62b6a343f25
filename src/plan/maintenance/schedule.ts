import { type Blocked, PLAN_FORMAT, type PlannedRollout } from "../plan.js";
import { freeStage, type Lane, type Stage, type Task, type Work } from "../work.js";
import { appendTo, type Guest } from "../world.js";
import type { Leg } from "./board.js";
import { groupKey, type Present, type Roster } from "./roster.js";

export type HostTask = Task & { member: Present };

/** A lane of a host operation, which counts against the limits of its hosts while it runs. */
export interface HostLane extends Lane {
  driver: string;
  hosts: string[];
}

export interface HostWork extends Work {
  lanes: HostLane[];
  /** The guests whose mobility the plan depends on. It holds only once the drivers have been asked about each. */
  concerns: Guest[];
}

/** A stage under the group's gate and hooks. Only one that takes the member down waits for the floor. */
export function gatedStage(roster: Roster, task: HostTask): Stage {
  const { policy, floor, peers } = roster.paceOf(task.member);
  const stage = { ...freeStage(task.member.fleet, task.step.group, [task]), policy };
  return task.disruptive ? { ...stage, floor, peers } : stage;
}

export function laneOf(name: string, stage: Stage, { member }: Task, after: string[] = []): HostLane {
  return { name, after, stages: [stage], driver: member.driver, hosts: [] };
}

/** Lanes for moves that are safe in the order given. Each waits only for the earlier ones that it may depend on. */
export function moveLanes(roster: Roster, legs: readonly Leg[]): HostLane[] {
  const departures = new Map<string, string[]>();
  const latest = new Map<string, string>();
  return legs.map((leg, index) => {
    const { member, from, to, disruptive, step } = leg;
    const name = `move ${index}`;
    // A group's restarts take turns with its budget, and a member may be waiting for another to leave its rack.
    const takesTurns = disruptive || member.guest.mark.rules.spreadOver !== undefined;
    const queues = takesTurns ? [member.uid, groupKey(member)] : [member.uid];
    const after = [...(departures.get(to) ?? []), ...queues.flatMap((queue) => latest.get(queue) ?? [])];
    for (const queue of queues) latest.set(queue, name);
    appendTo(departures, from, name);
    const stage = disruptive ? gatedStage(roster, leg) : freeStage(member.fleet, step.group, [leg]);
    return { ...laneOf(name, stage, leg, after), hosts: [from, to] };
  });
}

function rolloutsOf(stages: readonly Stage[]): PlannedRollout[] {
  const rollouts = new Map<string, PlannedRollout>();
  for (const { fleet, group, floor, peers, tasks } of stages) {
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
  lanes: HostLane[],
  { blocked = [], warnings = [], concerns = [] }: { blocked?: Blocked[]; warnings?: string[]; concerns?: Guest[] } = {},
): HostWork {
  const stages = lanes.flatMap((lane) => lane.stages);
  const steps = stages.flatMap(({ tasks }) => tasks.map(({ step }) => step));
  const plan = { version: PLAN_FORMAT, steps, blocked, warnings, rollouts: rolloutsOf(stages) };
  return { plan, lanes, members: roster.members, refreshes: [], concerns };
}
