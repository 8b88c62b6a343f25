import { DroverError } from "../../base/errors.js";
import type { ConvergeTask, Task } from "../../plan/work.js";
import { appendTo, type Reservation } from "../../plan/world.js";
import type { Session } from "../session.js";
import type { Executing } from "./writes.js";

const PLACEMENT_LOCK = "drover/placement";

/** Runs `decide` while no other runner is between looking at the hosts and reserving room on them. */
export function whilePlacing<T>({ runtime, signal, isReadOnly }: Session, decide: () => Promise<T>): Promise<T> {
  return isReadOnly
    ? decide()
    : runtime.registry.withLock(PLACEMENT_LOCK, decide, { signal, timeout: runtime.settings.lockTimeout });
}

/** Ids that no guest has and no create has been given. Empty where the platform assigns them. */
export async function proposeIds({ session, usedIds }: Executing, driver: string, uids: string[]): Promise<string[]> {
  const used = usedIds.get(driver) ?? new Set();
  usedIds.set(driver, used);
  const ids = await session.read(driver, "the search for free ids", async (it, context) =>
    it.proposeIds?.(uids, used, context),
  );
  if (ids && ids.length < uids.length) {
    throw new DroverError(
      "pool-exhausted",
      `The driver "${driver}" has only ${ids.length} free ids for ${uids.length} VMs. Widen its range.`,
    );
  }
  for (const id of ids ?? []) used.add(id);
  return ids ?? [];
}

/** Gives each new VM its id: the recorded one while that is free, so that a late create cannot make a second VM. */
export async function assignIds(
  executing: Executing,
  tasks: readonly Task[],
  taken: ReadonlyMap<string, ReadonlySet<string>>,
): Promise<void> {
  const waiting = new Map<string, ConvergeTask[]>();
  for (const task of tasks) {
    if (task.kind !== "converge" || task.recipe.have) continue;
    const { driver, record } = task.member;
    const picksIds = executing.session.runtime.driver(driver).proposeIds !== undefined;
    if (picksIds && record?.id !== undefined && !taken.get(driver)?.has(record.id)) task.recipe.id ??= record.id;
    if (task.recipe.id !== undefined) executing.usedIds.get(driver)?.add(task.recipe.id);
    else if (picksIds) appendTo(waiting, driver, task);
  }
  for (const [driver, own] of waiting) {
    const ids = await proposeIds(
      executing,
      driver,
      own.map(({ member }) => member.uid),
    );
    for (const [index, { recipe }] of own.entries()) recipe.id = ids[index];
  }
}

function reservationOf(task: Task): Reservation[] {
  const { uid, driver, guest } = task.member;
  const size =
    task.kind === "converge" && !task.quiet
      ? task.recipe.resolution
      : task.kind === "migrate" && task.to
        ? guest
        : undefined;
  if (!size) return [];
  const { cpus, memoryMiB, hostDiskMiB } = size;
  return [
    {
      uid,
      driver,
      host: task.step.host,
      id: task.kind === "converge" ? task.recipe.id : undefined,
      cpus,
      memoryMiB,
      hostDiskMiB,
    },
  ];
}

/** Tells other runners of the room and ids that the tasks will use. With no tasks, it withdraws that. */
export async function reserve(session: Session, tasks: readonly Task[]): Promise<void> {
  for (const fleet of session.fleets) {
    const held = tasks.filter(({ member }) => member.fleet === fleet).flatMap(reservationOf);
    const change = (): Reservation[] | undefined => {
      session.assertActive();
      return held.length > 0 ? held : undefined;
    };
    await session.runtime.books.reservations.update(fleet, change, { signal: session.signal });
  }
}
