import { DroverError, messageOf } from "../../base/errors.js";
import type { VmRollout } from "../../model/fleet.js";
import { isPending, owesHooks } from "../../model/pending.js";
import type { Vm } from "../../model/vm.js";
import type { GroupRollout } from "../../plan/graph.js";
import { type Member, staysDown, type Task } from "../../plan/task.js";
import { runRollout } from "../../rollout/executor.js";
import type { RolloutJob, Stop } from "../../rollout/job.js";
import type { RolloutPolicy } from "../../rollout/policy.js";
import { checkHealth, type Patient, patienceFor, quoteConsole } from "../guest/health.js";
import { isAdopteeRunning, lookAt } from "../observe/members.js";
import { isVm, toVm } from "../observe/views.js";
import type { Session } from "../session.js";
import { TASKS_A_GROUP } from "./graph.js";
import type { Progress } from "./progress.js";
import { Converge } from "./tasks/converge.js";
import { failoverHandler } from "./tasks/failover.js";
import { migrateHandler } from "./tasks/migrate.js";
import { powerHandler } from "./tasks/power.js";
import { removeHandler } from "./tasks/remove.js";
import { closeReverted } from "./tasks/settle.js";
import { snapshotHandler } from "./tasks/snapshot.js";
import type { Executing, Handler } from "./writes.js";

/** A member in a rollout, with its task if it has one. */
interface Item {
  name: string;
  member: Member;
  task?: Task;
  handler?: Handler;
  /** It has no task here, and is one of the rollout's `awaiting`. */
  isAwaiting?: boolean | undefined;
  /** What the `after` hook is shown of a VM that no longer exists. */
  lastView?: Vm;
}

function handlerFor(executing: Executing, task: Task): Handler {
  if (task.kind === "converge") return new Converge(executing, task);
  if (task.kind === "failover") return failoverHandler(executing, task);
  if (task.kind === "snapshot") return snapshotHandler(executing, task);
  if (task.kind === "remove") return removeHandler(executing, task);
  return task.kind === "migrate" ? migrateHandler(executing, task) : powerHandler(executing, task);
}

function viewOf({ member, task, lastView }: Item): Vm {
  const { name, group, host } = task?.step ?? {};
  return lastView && !isVm(member) ? lastView : toVm(member, { name, group, host });
}

/** The user's callbacks take VMs. */
function policyForItems({ health, order, before, after, approve, ...rest }: VmRollout): RolloutPolicy<Item> {
  // The number of parameters tells a rank from a comparator.
  const rank = order && ((item: Item) => (order as (vm: Vm) => number)(viewOf(item)));
  return {
    ...rest,
    order: order && (order.length < 2 ? rank : (a, b) => order(viewOf(a), viewOf(b))),
    before: before && ((item, context) => before(viewOf(item), context)),
    after: after && ((item, context) => after(viewOf(item), context)),
    approve:
      approve &&
      (({ batch, done, failed, remaining }, context) => {
        const failures = failed.map(({ item, error }) => ({ item: viewOf(item), error }));
        return approve({ batch, done: done.map(viewOf), failed: failures, remaining: remaining.map(viewOf) }, context);
      }),
  };
}

async function observeItems(session: Session, items: Item[]): Promise<(boolean | undefined)[]> {
  const known = items.filter(({ member }) => member.guest ?? member.record).map(({ member }) => member);
  const adoptees = known.filter((member) => isVm(member) && !member.guest?.mark);
  const [presences, adopteesRunning] = await Promise.all([
    lookAt(session, known),
    Promise.all(adoptees.map(async (member) => [member, await isAdopteeRunning(session, member)] as const)),
  ]);
  const byId = new Map(adopteesRunning);
  return items.map(({ member, task, isAwaiting }) => {
    if (byId.has(member)) return byId.get(member);
    const presence = presences.get(member);
    if (presence?.status === "unknown" || presence?.status === "conflict") return undefined;
    if (presence?.status !== "present") return false;
    const { state, phase, mark } = presence.guest;
    if (!task && !isAwaiting && owesHooks(mark) && state === "running") return undefined;
    return state === "running" ? true : phase === "busy" ? undefined : false;
  });
}

/** Runs one node through the rollout executor, and enters each task's outcome. It says why it stopped, if it did. */
export async function runGroupRollout(
  executing: Executing,
  rollout: GroupRollout,
  progress: Progress,
): Promise<Stop | undefined> {
  const { session } = executing;
  const { clock, events } = session.runtime;
  const { fleet, group, policy, floor, batches, tasks, peers, awaiting } = rollout;
  const maxFailures = Math.max(0, (policy.maxFailures ?? 0) - progress.failuresIn(rollout));
  const changing = new Set(tasks.map(({ member }) => member));
  const items = tasks.map(
    (task): Item => ({ name: task.step.key, member: task.member, task, handler: handlerFor(executing, task) }),
  );
  const { health } = policy;
  const patientOf = (item: Item): Patient => ({ member: item.member, view: viewOf(item), group: rollout.declared });
  const isQuiet = ({ task }: Item): boolean => task?.kind === "converge" && task.quiet;

  const job: RolloutJob<Item> = {
    items,
    bystanders:
      floor > 0
        ? peers
            .filter((member) => !changing.has(member))
            .map((member) => ({ name: member.key, member, isAwaiting: awaiting?.has(member) }))
        : [],
    floor,
    batches,
    policy: { ...policyForItems(policy), maxFailures },
    nameOf: ({ name }) => name,
    observe: items.every(isQuiet) ? undefined : (seen) => observeItems(session, seen),
    health: health && ((item, { signal }) => checkHealth(session, health, patientOf(item), signal)),
    healthPatienceMs: patienceFor(health),
    evidence: (item) => quoteConsole(session, patientOf(item)),
    isDisruptive: ({ task }) => task?.disruptive ?? false,
    isUnfinished: ({ member }) => isPending(member.guest?.mark),
    // A move that was cut off is gated by the change that follows it, which may have to start the VM.
    staysDown: ({ task }) =>
      task !== undefined &&
      (staysDown(task) || (task.kind === "migrate" && !task.disruptive && !task.hooks && task.to === undefined)),
    usesHooks: ({ task, isAwaiting }) => task?.hooks ?? isAwaiting ?? false,
    async prepare(item) {
      if (item.task?.kind === "remove") item.lastView = viewOf(item);
      await item.handler?.prepare();
    },
    change: ({ handler }, context) => handler?.change(context),
    confirm: ({ handler }) => handler?.confirm?.(),
    async commit(item) {
      await item.handler?.commit();
      // A large fleet's finished handlers add up to megabytes.
      item.handler = undefined;
    },
    async revert({ handler, task, member }) {
      if (!handler?.revert || task?.step.action === "create")
        throw new DroverError("unsupported", `${member.key} has no earlier state to return to.`);
      await handler.revert();
    },
    concurrency: TASKS_A_GROUP,
    assertActive: session.assertActive,
    clock,
    signal: session.signal,
    onEvent({ type, item: { task, member }, available, done, total }) {
      if (task && type === "started") progress.start(task);
      events.emit("rollout", { type, fleet, group, key: member.key, available, floor, done, total });
      if (task && type === "done") progress.end(task, { status: "done" });
    },
  };
  const { outcomes, stopped } = await runRollout(job);
  for (const { item, ...outcome } of outcomes) {
    if (outcome.status === "failed" && outcome.reverted) {
      await closeReverted(executing, item.member).catch((error: unknown) => {
        progress.warnings.push(
          `${item.name} is reverted, but marked as unfinished until the next apply: ${messageOf(error)}`,
        );
      });
    }
    if (item.task) progress.end(item.task, outcome);
  }
  return stopped;
}
