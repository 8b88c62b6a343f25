import { mapLimited } from "../../base/concurrency.js";
import { abortError, DroverError, isDroverError, messageOf } from "../../base/errors.js";
import { addressesOf } from "../../plan/apply/check.js";
import { type Consent, guard } from "../../plan/guard.js";
import type { Lane, Refresh, Task, Work } from "../../plan/work.js";
import { guestsOf } from "../../plan/world.js";
import { resolveAmount } from "../../rollout/budget.js";
import type { Survey } from "../observe/world.js";
import type { Result } from "../result.js";
import type { Session } from "../session.js";
import { Account } from "./account.js";
import { assignIds, reserve } from "./reserve.js";
import { runStage } from "./stage.js";
import { syncStore } from "./sync.js";
import { type Executing, recordSettled, remark } from "./writes.js";

const REFRESHES_AT_ONCE = 8;

export const tasksOf = ({ lanes }: Pick<Work, "lanes">): Task[] =>
  lanes.flatMap(({ stages }) => stages.flatMap(({ tasks }) => tasks));

/** Work that is ready to run: the store knows the marks, and other runners know of the room that it will take. */
export interface Execution {
  work: Work;
  executing: Executing;
  account: Account;
}

/** Makes the first writes, to the store alone. Call it under `whilePlacing` if the work takes room or ids. */
export async function beginWork(session: Session, seen: Survey, work: Work, consent: Consent = {}): Promise<Execution> {
  const { world } = seen;
  const tasks = tasksOf(work);
  guard(work.plan, tasks, consent);
  const { storeId, warnings } = await syncStore(session, seen, work.members);
  const taken = new Map(
    [...world.platforms].map(([name, { guests }]) => {
      const reserved = world.reservations.flatMap(({ driver, id }) =>
        driver === name && id !== undefined ? [id] : [],
      );
      return [name, new Set([...guests.filter(({ phase }) => phase !== "remnant").map(({ id }) => id), ...reserved])];
    }),
  );
  const usedIds = new Map([...taken].map(([name, ids]) => [name, new Set(ids)]));
  for (const { records } of world.fleets.values()) {
    for (const { driver, id } of records.values()) if (id !== undefined) usedIds.get(driver)?.add(id);
  }
  const declared = tasks.flatMap((task) => (task.kind === "converge" ? (task.recipe.vm.networks ?? []) : []));
  const usedAddresses = new Set(
    [...guestsOf(world).flatMap(addressesOf), ...declared].flatMap(({ address }) => address ?? []),
  );

  const executing = { session, storeId, usedAddresses, usedIds };
  await assignIds(executing, tasks, taken);
  await reserve(session, tasks);
  const account = new Account(work, session.runtime.events);
  account.warnings.push(...warnings);
  session.runtime.events.emit("plan", work.plan);
  return { work, executing, account };
}

/** Runs a lane's stages in turn, with `maxFailures` counted over all of them. It says whether the lane got through. */
export async function runLane({ executing, account }: Execution, { stages }: Pick<Lane, "stages">): Promise<boolean> {
  const total = stages.reduce((sum, { tasks }) => sum + tasks.length, 0);
  let failures = 0;
  for (const stage of stages) {
    const { signal } = executing.session;
    const maxFailures = Math.max(0, resolveAmount(stage.policy.maxFailures ?? 0, total, "down") - failures);
    const stop = signal.aborted
      ? abortError(signal)
      : await runStage(executing, { ...stage, policy: { ...stage.policy, maxFailures } }, account).then(
          (stopped) => stopped?.error,
          (cause: unknown) =>
            isDroverError(cause) ? cause : new DroverError("apply-failed", messageOf(cause), { cause }),
        );
    failures += stage.tasks.filter((task) => account.hasFailed(task)).length;
    if (stop) {
      account.stops.push(stop);
      return false;
    }
  }
  return true;
}

async function runLanes(execution: Execution): Promise<void> {
  const lanes = new Map(execution.work.lanes.map((lane) => [lane.name, lane]));
  const runs = new Map<string, Promise<boolean>>();
  const start = (name: string): Promise<boolean> => {
    const lane = lanes.get(name);
    const run =
      runs.get(name) ??
      Promise.resolve().then(
        async () => !lane || ((await Promise.all(lane.after.map(start))).every(Boolean) && runLane(execution, lane)),
      );
    runs.set(name, run);
    return run;
  };
  await Promise.all([...lanes.keys()].map(start));
}

async function refreshMarks({ executing, account }: Execution, refreshes: readonly Refresh[]): Promise<void> {
  await mapLimited(refreshes, REFRESHES_AT_ONCE, async ({ member, mark }) => {
    if (executing.session.signal.aborted) return;
    try {
      const guest = await remark(executing, member, (have) =>
        have.mark.pending || have.phase !== "settled"
          ? undefined
          : { ...mark, heldOn: mark.heldOn && (have.host ?? undefined) },
      );
      await recordSettled(executing.session, member, guest);
    } catch (error) {
      account.warnings.push(
        `The rules in the mark of ${member.key} are out of date until the next apply: ${messageOf(error)}`,
      );
    }
  });
}

/** Withdraws the reservations, and gives the result or rejects with it. */
export async function endWork({ executing: { session }, account }: Execution): Promise<Result> {
  // One that is left behind lapses with the fleet's lock.
  await reserve(session, []).catch(() => {});
  account.warnings.push(...session.warnings);
  session.warnings.clear();
  return account.conclude();
}

/** Runs the lanes side by side, each after those that it names, and ends the work. */
export async function carryOut(execution: Execution): Promise<Result> {
  await runLanes(execution);
  await refreshMarks(execution, execution.work.refreshes);
  return endWork(execution);
}

/** The result of a dry run: every step skipped, and nothing written. */
export function rehearse(session: Session, work: Work, consent: Consent = {}): Result {
  guard(work.plan, tasksOf(work), { ...consent, allowDataLoss: true });
  const account = new Account(work, session.runtime.events);
  account.warnings.push(...session.warnings);
  return account.result();
}
