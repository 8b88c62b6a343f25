import { type Problem, ValidationError } from "../base/errors.js";
import { parse } from "../base/schema.js";
import type { DesiredFleet, DesiredVm } from "../model/desired.js";
import { describeLosses, type Loss, lossesOf } from "../model/loss.js";
import { tasksOf, type Work } from "./graph.js";
import { type AllowDataLoss, allowDataLossSchema, permissionFor, readPermissions } from "./permission.js";
import type { Plan, Step } from "./plan.js";
import { assertWithinReview } from "./review.js";
import type { SnapshotStep } from "./snapshots/types.js";
import { findHandsOff } from "./state/hands-off.js";
import type { World } from "./state/world.js";
import type { Task } from "./task.js";

/** What the caller has agreed to. Left empty, it lets nothing be lost. */
export interface Consent {
  /** Its `protect` holds beside that of the marks, and its `handsOff` in place of the last apply's. */
  declared?: DesiredFleet | undefined;
  allowDataLoss?: AllowDataLoss | undefined;
  reviewed?: Plan | undefined;
}

/** The disks that must outlive the task. A disk on a host that is gone is past saving. */
function keptBy(task: Task): readonly string[] {
  if ("keep" in task) return task.keep;
  const disks = task.member.guest?.mark?.disks ?? [];
  return disks.filter(({ keep }) => keep).map(({ name }) => name);
}

const describeOwn = (losses: readonly Loss[]): string =>
  `${losses[0]?.kind === "other" ? "" : "its "}${describeLosses(losses)}`;

function findBreach(task: Task, vm: DesiredVm | undefined, declared: DesiredFleet | undefined): Problem | undefined {
  const { step, member } = task;
  // `protect` guards the VM's present data, and would otherwise let its snapshots pile up.
  const doomed =
    task.kind === "snapshot" && task.step.snapshot.action === "delete" ? task.step.snapshot.name : undefined;
  const losses = lossesOf(step).filter((loss) => loss.kind !== "snapshot" || loss.name !== doomed);
  if (losses.length === 0) return undefined;
  // A task that writes the declaration lifts `protect` as it goes. Any other leaves the mark's in force.
  // No apply can reach the mark of a superseded VM, so its key's declaration speaks for it.
  const isDeclared = task.kind === "converge" || (task.kind === "remove" && task.isSuperseded && vm);
  const isMarked = !isDeclared && (member.guest?.mark ?? member.record?.mark)?.rules.protect;
  if (task.kind === "remove" && (isMarked || vm?.protect)) {
    const remedy = isMarked ? "Apply it with protect: false first, or disown it." : "Remove protect first.";
    return { path: step.key, message: `It is protected, so it is not deleted. ${remedy}` };
  }
  if (isMarked || vm?.protect) {
    const path = vm?.protect && declared ? declared.pathOf(vm, "protect") : step.key;
    return { path, message: `${step.name} is protected, and this would lose ${describeOwn(losses)}.` };
  }
  const kept = losses.filter((loss) => loss.kind === "disk" && keptBy(task).includes(loss.name));
  if (kept.length === 0) return undefined;
  const message = `This would lose ${describeOwn(kept)}, which is kept. Apply it with keep: false first.`;
  return { path: step.key, message };
}

/** The losses that `protect` and `keep` forbid, whatever the caller allows. */
export function findForbiddenLosses(tasks: readonly Task[], declared: DesiredFleet | undefined): Problem[] {
  const losing = tasks.filter(({ step }) => step.loses.length > 0);
  if (losing.length === 0) return [];
  const all = declared?.groups.flatMap(({ members }) => members) ?? [];
  const vms = new Map(all.map((vm) => [vm.key, vm]));
  const renamedFrom = (task: Task): DesiredVm | undefined =>
    task.kind === "remove" && task.isSuperseded
      ? all.find(({ formerly }) => formerly.includes(task.step.key))
      : undefined;
  return losing.flatMap((task) => findBreach(task, vms.get(task.step.key) ?? renamedFrom(task), declared) ?? []);
}

/**
 * Throws the `data-loss` error that applying a plan or a dry run with `allowed` would end in.
 *
 * @example
 * ```ts
 * import { assertLossAllowed, type Plan } from "drover";
 * declare const plan: Plan;
 *
 * assertLossAllowed(plan, [{ group: "web", rootDisk: true }]);
 * ```
 */
export function assertLossAllowed(
  { steps }: { steps: readonly (Step & Partial<SnapshotStep>)[] },
  allowed?: AllowDataLoss,
): void {
  const mayLose = readPermissions(parse(allowDataLossSchema, allowed ?? false, "allowDataLoss"));
  const problems = steps.flatMap((step): Problem[] => {
    const losses = lossesOf(step);
    const refused = losses.filter((loss) => !mayLose(step, loss));
    if (refused.length === 0) return [];
    // A deleted VM takes everything with it, so a narrower entry would spare nothing.
    const entry = JSON.stringify(step.action === "delete" ? step.key : permissionFor(step.key, losses));
    const message = `To ${step.snapshot?.action === "restore" ? "restore" : step.action} it loses ${describeLosses(refused)}. If that is meant, add ${entry} to allowDataLoss.`;
    return [{ path: step.key, message }];
  });
  if (problems.length > 0) throw new ValidationError("The plan", problems, "data-loss");
}

/** Stands between every planner and the executor. It reads only the steps, so it holds for any kind of task. */
export function guard(work: Work, world: World, { declared, allowDataLoss, reviewed }: Consent): void {
  const { plan } = work;
  const tasks = tasksOf(work);
  const isHandsOff = findHandsOff(world, declared && [declared]);
  const message = "It is hands off, so nothing is done to it. Apply its fleet without handsOff first.";
  const untouchable = tasks.filter(({ member }) => isHandsOff(member)).map(({ step }) => ({ path: step.key, message }));
  const forbidden = [...untouchable, ...findForbiddenLosses(tasks, declared)];
  if (forbidden.length > 0) throw new ValidationError("The plan", forbidden, "protected");
  if (reviewed) assertWithinReview(plan, reviewed);
  assertLossAllowed({ steps: tasks.map(({ step }) => step) }, allowDataLoss);
}
