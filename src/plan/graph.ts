import { listed } from "../base/text.js";
import type { DesiredGroup } from "../model/desired.js";
import type { VmRollout } from "../model/fleet.js";
import type { Mark } from "../model/mark.js";
import type { Plan } from "./plan.js";
import { appendTo } from "./state/world.js";
import type { Member, Task } from "./task.js";

/** Tasks of one group that run as one rollout. */
export interface GroupRollout {
  readonly fleet: string;
  readonly group: string | null;
  /** Its `maxFailures` is a whole number, which the group's rollouts in one graph share. */
  readonly policy: VmRollout & { maxFailures?: number | undefined };
  /** The group's declaration, for what its probes need to know of each member. */
  readonly declared?: DesiredGroup | undefined;
  readonly floor: number;
  readonly batches: readonly number[];
  readonly tasks: readonly Task[];
  /** The members that count towards the floor. It may list those of `tasks` too. */
  readonly peers: readonly Member[];
  /** The peers whose own change has to wait for this rollout. One that is unfinished is put back in service to count. */
  readonly awaiting?: ReadonlySet<Member>;
}

/** A part of an operation. It starts once all that it needs has succeeded, and never if one of those has not. */
export interface WorkNode {
  readonly needs: readonly WorkNode[];
  /** A node without one only stands for its needs. */
  readonly rollout?: GroupRollout;
  /** With any, the node does not start. */
  readonly blockedKeys?: readonly string[];
  /** The hosts of a migration, which take part in only so many at once. */
  readonly hosts?: readonly string[];
  /** If it fails, no further node starts, whether or not it needs this one. */
  readonly halts?: boolean;
}

/** A mark to bring up to date without a step, because only the rules that it repeats have changed. */
export interface Refresh {
  readonly member: Member;
  readonly mark: Mark;
  /** It changes only who owns the VM, so it need not wait for an unfinished change. */
  readonly isHandover?: boolean;
}

/** A plan with what the executor needs to carry it out. */
export interface Work {
  readonly plan: Plan;
  /** Every node that has a rollout, in the order of the plan's steps. */
  readonly nodes: readonly WorkNode[];
  /** Every VM of the fleets concerned. */
  readonly members: readonly Member[];
  readonly refreshes: readonly Refresh[];
  /** The keys that cannot be seen, and are not blocked because nothing is asked of them. */
  readonly unseen?: readonly string[];
}

export const tasksOf = ({ nodes }: Pick<Work, "nodes">): Task[] => nodes.flatMap(({ rollout }) => rollout?.tasks ?? []);

/** A rollout that no floor or gate holds back. */
export const freeRollout = (fleet: string, group: string | null, tasks: readonly Task[]): GroupRollout => ({
  fleet,
  group,
  policy: {},
  floor: 0,
  batches: [tasks.length],
  tasks,
  peers: [],
});

/** Says which steps will not start, and for which blocked keys they wait. */
export function describeHeldBack(nodes: readonly WorkNode[]): string[] {
  const known = new Map<WorkNode, readonly string[]>();
  const blockersOf = (node: WorkNode): readonly string[] => {
    const keys = known.get(node) ?? [...new Set([...(node.blockedKeys ?? []), ...node.needs.flatMap(blockersOf)])];
    known.set(node, keys);
    return keys;
  };
  const waiting = new Map<string, string[]>();
  for (const node of nodes) {
    const blockers = blockersOf(node);
    if (blockers.length === 0) continue;
    const cause = `${listed(blockers)} ${blockers.length === 1 ? "is" : "are"} blocked`;
    for (const { step } of node.rollout?.tasks ?? []) appendTo(waiting, cause, step.key);
  }
  return [...waiting].map(([cause, keys]) => `Nothing is done to ${listed([...new Set(keys)])} while ${cause}.`);
}
