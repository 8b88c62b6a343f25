import { listed, plural } from "../../base/text.js";
import { isDisruptive } from "../../model/change.js";
import type { DesiredGroup } from "../../model/desired.js";
import { isPending } from "../../model/pending.js";
import { type Budget, resolveAmount, resolveBudget } from "../../rollout/budget.js";
import { freeRollout, type GroupRollout } from "../graph.js";
import type { PlannedRollout } from "../plan.js";
import { outgrows } from "../state/holdings.js";
import { type Member, staysDown, type Task } from "../task.js";
import type { Findings } from "./findings.js";

/** One group's tasks, by the order in which their kinds run. */
export interface GroupTasks {
  group: DesiredGroup;
  peers: Member[];
  /** The members that have room, to be created or to grow, before any has restarted to move. */
  fitNow: Set<Member>;
  moves: Task[];
  quiet: Task[];
  creates: Task[];
  changes: Task[];
  removals: Task[];
}

export const sizeOf = ({ members }: DesiredGroup): number => members.filter(({ state }) => state === "running").length;

const restarts = (tasks: readonly Task[]): number => tasks.filter(({ step }) => step.downtime === "restart").length;

const pathOf = ({ path }: DesiredGroup): string => (path ? `${path}.rollout` : "rollout");

/** Why no member can be taken down while the `idle` ones count as down, if none can. */
export function whyNoRoom({ floor, surge }: Budget, size: number, idle: readonly string[]): string | undefined {
  if (idle.length === 0 || size + surge - idle.length > floor) return undefined;
  return `${floor} must stay available, and none can restart without ${listed(idle)}. Bring that back first, or lower the floor.`;
}

/** The budget for a group's changes, or `undefined` after refusing one that permits no progress. `idle` members count as down. */
export function budgetFor(
  group: DesiredGroup,
  changes: readonly Task[],
  surge: number | null,
  findings: Findings,
  idle: readonly string[] = [],
): Budget | undefined {
  const budget = resolveBudget(group.policy, {
    size: sizeOf(group),
    changing: changes.length,
    disruptive: restarts(changes),
    surge,
  });
  if ("refusal" in budget) {
    findings.add({ path: pathOf(group), message: budget.refusal });
    return undefined;
  }
  const fault = whyNoRoom(budget, sizeOf(group), idle);
  if (fault && restarts(changes) > 0) findings.add({ path: pathOf(group), message: fault }, "floor");
  return budget;
}

/** One group's rollouts. Creates come first and deletes last, so that it is at its largest while its members restart. */
export interface Pacing {
  group: DesiredGroup;
  /** They run before all other work of the fleet. */
  moves: GroupRollout[];
  /** What brings the group up to strength, and then the moves that need that for their floor. Usually empty. */
  prelude: GroupRollout[];
  /** The groups whose prelude leaves room that this one takes. */
  takesRoomFrom: (string | null)[];
  quiet: GroupRollout;
  creates: GroupRollout;
  changes: GroupRollout;
  removals: GroupRollout;
  planned: PlannedRollout | undefined;
}

type Budgeted = GroupTasks & { budget: Budget };

const relocates = (task: Task): boolean => task.kind === "migrate" && task.to !== undefined;

const restartsToMove = (task: Task): boolean => relocates(task) && isDisruptive(task.step.downtime);

function takesRoom(task: Task): boolean {
  if (task.kind !== "converge") return false;
  const { have, resolution } = task.recipe;
  return !have || outgrows(resolution, have);
}

function takesRoomFrom({ quiet, creates, changes, fitNow }: GroupTasks, { moves }: GroupTasks): boolean {
  const left = new Set(moves.filter(restartsToMove).map(({ member }) => member.guest?.host));
  return [...quiet, ...creates, ...changes].some(
    (task) => takesRoom(task) && !fitNow.has(task.member) && left.has(task.step.host),
  );
}

/** The tasks that add an available member and wait for no restart, if the group has a move that needs them for its floor. */
function reinforcementsOf(tasks: Budgeted, all: readonly Budgeted[]): Set<Task> {
  const { group, moves, creates, changes, fitNow, budget } = tasks;
  if (budget.floor === 0 || !moves.some(restartsToMove)) return new Set();
  // A group that waits for others cannot also keep from them the room that they need.
  const isAwaited = ({ name }: DesiredGroup): boolean =>
    all.some((it) => name !== null && it.group.after.includes(name));
  if (group.after.length > 0 && all.some((it) => it !== tasks && isAwaited(it.group) && takesRoomFrom(it, tasks)))
    return new Set();
  const movers = new Set(moves.filter(restartsToMove).map(({ member }) => member));
  const reinforces = (task: Task): boolean => {
    const { guest } = task.member;
    const isLacking = guest?.state !== "running" || isPending(guest.mark);
    return isLacking && !staysDown(task) && !movers.has(task.member) && (fitNow.has(task.member) || !takesRoom(task));
  };
  return new Set([...creates, ...changes].filter(reinforces));
}

function refuseStalls(
  { group, peers, moves, creates, changes, removals, budget }: Budgeted,
  early: Set<Task>,
  findings: Findings,
): void {
  const { floor } = budget;
  const size = sizeOf(group);
  const refuse = (message: string): void => findings.add({ path: pathOf(group), message });
  if (restarts(moves) > 0 && budgetFor(group, moves, null, findings)) {
    const isDown = (task: Task): boolean =>
      task.kind === "converge" && !task.recipe.vm.spare && (task.recipe.have?.state ?? "stopped") === "stopped";
    const late = [...creates, ...changes].filter((task) => isDown(task) && !staysDown(task) && !early.has(task));
    const spares = new Set([
      ...[...early].flatMap((task) => (task.kind === "converge" && task.recipe.vm.spare ? task.member : [])),
      ...peers.filter(({ guest }) => guest?.mark?.spare && guest.state === "running"),
    ]);
    const mover = moves.find(({ step }) => step.downtime === "restart");
    if (floor > 0 && size + spares.size - late.length - 1 < floor) {
      const keys = listed(late.map(({ step }) => step.key));
      const verb = late.every(({ step }) => step.action === "create") ? "created" : "started";
      refuse(
        `${mover?.step.key} must restart to move, while ${floor} stay available, but ${keys} can only be ${verb} after the move. Apply the two changes one at a time.`,
      );
    }
  }
  if (floor > size && [...changes, ...removals].some(({ step }) => step.downtime === "stop"))
    refuse(`${floor} must stay available, but only ${plural(size, "member")} would run. Lower minAvailable.`);
  if (creates.length > 0 && size > 0 && floor >= size + group.spares.length) {
    const whose = group.name === null ? "the VMs outside groups" : `the group "${group.name}"`;
    findings.warnings.add(`All of ${whose} must stay available, so a change that needs a restart will be refused.`);
  }
}

function paceGroup(fleet: string, tasks: Budgeted, early: Set<Task>): Omit<Pacing, "takesRoomFrom"> {
  const { group, peers, moves, quiet, creates, changes, removals, budget } = tasks;
  const { name } = group;
  const size = sizeOf(group);
  const { floor } = budget;
  const total = quiet.length + creates.length + changes.length + removals.length;
  const policy = { ...group.policy, maxFailures: resolveAmount(group.policy.maxFailures ?? 0, total, "down") };
  const { serial, approve, ...unbatched } = policy;
  const paced = (own: Task[], batches: number[]): GroupRollout => ({
    fleet,
    group: name,
    declared: group,
    policy,
    floor,
    batches,
    tasks: own,
    peers,
  });
  const unpaced = (own: Task[]): GroupRollout => ({
    ...freeRollout(fleet, name, own),
    declared: group,
    policy: unbatched,
  });
  const among = (own: Task[], isEarly: boolean): Task[] => own.filter((task) => early.has(task) === isEarly);
  const later = moves.length > 0 ? among([...creates, ...changes], false) : [];
  const awaiting = new Set(later.filter((task) => !staysDown(task)).map(({ member }) => member));
  // No failed move is put up with, since what follows it counts on the room.
  const moving = (move: Task): GroupRollout => ({
    ...paced([move], [1]),
    awaiting,
    policy: { ...policy, maxFailures: 0 },
  });
  const isLate = (move: Task): boolean => early.size > 0 && restartsToMove(move);
  const firstMoves = [...moves.filter((it) => !relocates(it)), ...moves.filter((it) => relocates(it) && !isLate(it))];
  const reinforcing = [unpaced(among(creates, true)), { ...paced(among(changes, true), budget.batches), awaiting }];

  const shrinking = resolveBudget(policy, { size, changing: removals.length, disruptive: 0 });
  const spares = new Set(group.spares.map(({ key }) => key));
  const isSpare = ({ member }: Task): boolean => member.guest?.mark?.spare ?? spares.has(member.key);
  const sparesLast = removals.toSorted((a, b) => Number(isSpare(a)) - Number(isSpare(b)));
  const isPaced = changes.length > 0 || (name !== null && removals.length > 0) || restarts(moves) > 0;
  const { window, batches, surge } = changes.length > 0 || "refusal" in shrinking ? budget : shrinking;
  return {
    group,
    moves: firstMoves.map(moving),
    prelude: early.size > 0 ? [...reinforcing, ...moves.filter(isLate).map(moving)] : [],
    quiet: freeRollout(fleet, name, quiet),
    creates: unpaced(among(creates, false)),
    changes: paced(among(changes, false), budget.batches),
    removals: paced(sparesLast, "batches" in shrinking ? shrinking.batches : [1]),
    planned: isPaced ? { group: name, size, floor, window, batches, surge } : undefined,
  };
}

/** Sorts each group's tasks into rollouts, and refuses those that could never get room under their floor. */
export function paceGroups(fleet: string, groups: readonly Budgeted[], findings: Findings): Pacing[] {
  const reinforced = groups.map((tasks) => ({ tasks, early: reinforcementsOf(tasks, groups) }));
  const lateMovers = reinforced.filter(({ early }) => early.size > 0).map(({ tasks }) => tasks);
  return reinforced.map(({ tasks, early }) => {
    refuseStalls(tasks, early, findings);
    const others = lateMovers.filter((other) => other !== tasks && takesRoomFrom(tasks, other));
    return { ...paceGroup(fleet, tasks, early), takesRoomFrom: others.map(({ group }) => group.name) };
  });
}
