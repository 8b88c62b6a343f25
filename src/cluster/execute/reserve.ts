import { DroverError } from "../../base/errors.js";
import type { DesiredVm } from "../../model/desired.js";
import { markNicsOf } from "../../plan/fleet/nics.js";
import { Holdings, roomOf } from "../../plan/state/holdings.js";
import { addressesIn, appendTo, type Reservation, type World } from "../../plan/state/world.js";
import type { ConvergeTask, Task } from "../../plan/task.js";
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
async function assignIds(executing: Executing, tasks: readonly Task[], holdings: Holdings): Promise<void> {
  const waiting = new Map<string, ConvergeTask[]>();
  for (const task of tasks) {
    if (task.kind !== "converge" || task.recipe.have) continue;
    const { driver, record } = task.member;
    const picksIds = executing.session.runtime.driver(driver).proposeIds !== undefined;
    if (picksIds && record?.id !== undefined && !holdings.idHolder(driver, record.id, task.member))
      task.recipe.id ??= record.id;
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

function declaredNics({ networks = [] }: DesiredVm): Reservation["nics"] {
  const nics = networks
    .map(({ network, vlan, mac, address, ipv6 }) => ({
      network,
      vlan,
      mac,
      addresses: [address ?? [], ipv6?.address ?? []].flat(),
    }))
    .filter(({ mac, addresses }) => mac !== undefined || addresses.length > 0);
  return nics.length > 0 ? nics : undefined;
}

function reservationOf(task: Task): Reservation[] {
  const { uid, driver, guest } = task.member;
  const { host } = task.step;
  if (task.kind === "failover" && task.takeover) {
    const { cpus, memoryMiB } = task.takeover.lost;
    return [{ uid, driver, host, cpus, memoryMiB, hostDiskMiB: 0 }];
  }
  if (task.kind === "migrate") return guest && task.to ? [{ uid, driver, host, ...roomOf(guest) }] : [];
  if (task.kind !== "converge") return [];
  const { vm, id, resolution, have } = task.recipe;
  const { cpus, memoryMiB, hostDiskMiB } = resolution;
  // A VM that shrinks may yet be reverted.
  const size = { cpus: Math.max(cpus, have?.cpus ?? 0), memoryMiB: Math.max(memoryMiB, have?.memoryMiB ?? 0) };
  // Until an adopted VM has its mark, others would count its room twice.
  const isCounted = task.quiet && !have?.mark;
  return [{ uid, driver, host: isCounted ? null : host, id, ...size, hostDiskMiB, nics: declaredNics(vm) }];
}

async function storeReservations(session: Session, tasks: readonly Task[]): Promise<void> {
  for (const fleet of session.fleets) {
    const held = tasks.filter(({ member }) => member.fleet === fleet).flatMap(reservationOf);
    const change = (): Reservation[] | undefined => {
      session.assertActive();
      return held.length > 0 ? held : undefined;
    };
    await session.runtime.books.reservations.update(fleet, change, { signal: session.signal });
  }
}

/** Gives the tasks their ids, and tells other runners of the room, ids and declared addresses that they will use. */
export async function reserveFor(
  session: Session,
  storeId: string,
  world: World,
  tasks: readonly Task[],
): Promise<Executing> {
  const recipes = tasks.flatMap((task) => (task.kind === "converge" ? [task.recipe] : []));
  const holdings = recipes[0]?.holdings ?? new Holdings(world);
  const usedAddresses = recipes.length > 0 ? holdings.addresses() : new Set<string>();
  for (const recipe of recipes) {
    for (const { address } of addressesIn({ nics: markNicsOf(recipe) })) if (address) usedAddresses.add(address);
  }
  const usedIds = new Map([...world.platforms.keys()].map((driver) => [driver, holdings.ids(driver)]));
  const executing = { session, storeId, usedAddresses, usedIds };
  await assignIds(executing, tasks, holdings);
  await storeReservations(session, tasks);
  return executing;
}

export const withdrawReservations = (session: Session): Promise<void> => storeReservations(session, []);
