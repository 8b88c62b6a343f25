import { isDroverError } from "../../base/errors.js";
import { sameJson } from "../../base/json.js";
import { retry } from "../../base/retry.js";
import type { Driver, DriverContext } from "../../drivers/driver.js";
import type { Found } from "../../drivers/observed.js";
import type { Mark, PendingChange } from "../../model/mark.js";
import { beginChange, isPending } from "../../model/pending.js";
import type { MarkedGuest } from "../../plan/state/presence.js";
import { type Claim, claimsOf, type Guest, guestOf, recordOf, type VmRecord } from "../../plan/state/world.js";
import type { Member } from "../../plan/task.js";
import type { ChangeContext } from "../../rollout/job.js";
import { fresh } from "../observe/members.js";
import { type Session, WriteTimeout } from "../session.js";

/** What a task's handlers work with. */
export interface Executing {
  session: Session;
  storeId: string;
  /** Addresses in use that the store may not know of. */
  usedAddresses: ReadonlySet<string>;
  /** Ids that are in use, or that another create has been given, by driver. */
  usedIds: Map<string, Set<string>>;
}

/** The parts of one task, in the order that a rollout calls them. */
export interface Handler {
  prepare(): Promise<void>;
  /** It calls `assertRoom` just before it takes a running VM down, since it may have waited or retried. */
  change(context: ChangeContext): Promise<void>;
  confirm?(): Promise<void>;
  commit(): Promise<void>;
  revert?(): Promise<void>;
}

// A write that outlasted its deadline may still be going on, so it is left to the next run.
const shouldRetry = (error: unknown): boolean =>
  isDroverError(error) && (error.retryable || error.outcomeUnknown) && !(error instanceof WriteTimeout);

/**
 * Repeats a write that failed for a passing reason or whose reply was lost. Each attempt takes the driver's permit
 * first, and `work` must then begin with a fresh look, so that nothing waits between the look and the write.
 */
export function persist<T>(session: Session, member: Member, work: (attempt: number) => Promise<T>): Promise<T> {
  const { runtime, signal } = session;
  const options = { clock: runtime.clock, signal, attempts: 4, firstDelayMs: 500, shouldRetry };
  return retry(options, (attempt) => session.withPermit(member, () => work(attempt)));
}

/** A write that returns the VM, which becomes the member's latest view. */
export async function writeVm(
  session: Session,
  member: Member,
  what: string,
  call: (driver: Driver, context: DriverContext) => Promise<Found>,
): Promise<Guest> {
  const guest = guestOf(await session.write(member, what, call), member.driver);
  member.guest = guest;
  return guest;
}

/** Reads the VM afresh and gives it the mark that `next` returns, if any, one generation on. */
export function updateMark(
  { session, storeId }: Executing,
  member: Member,
  next: (guest: MarkedGuest) => Mark | undefined,
): Promise<Guest> {
  return persist(session, member, async () => {
    const have = await fresh(session, member);
    const wanted = next(have);
    if (!wanted) return have;
    const mark = {
      ...wanted,
      id: have.id,
      generation: have.mark.generation + 1,
      store: storeId,
      notes: have.mark.notes,
    };
    return writeVm(session, member, "the mark", (driver, context) => driver.writeMark(have, mark, context));
  });
}

/** Records on the VM that a change begins, so that a rerun finishes it. An earlier unfinished one keeps its entry. */
export function markPending(
  executing: Executing,
  member: Member,
  action: "update" | "restart" | "delete",
  next?: PendingChange["size"],
): Promise<Guest> {
  return updateMark(executing, member, ({ mark, host, phase, cpus, memoryMiB }) => {
    if (phase === "unconfirmed") return undefined;
    const size = next && (next.cpus < cpus || next.memoryMiB < memoryMiB) ? { cpus, memoryMiB } : undefined;
    const noted = beginChange(mark, action, { host, isSettled: phase === "settled", size });
    return sameJson(noted, mark) ? undefined : noted;
  });
}

export async function saveRecord(session: Session, member: Member, record: VmRecord | undefined): Promise<void> {
  const change = (): VmRecord | undefined => {
    session.assertActive();
    return record;
  };
  member.record = await session.runtime.books.vms(member.fleet).update(member.uid, change, { signal: session.signal });
}

/** Frees values that no VM uses any more. One whose pool has left the configuration stays taken. */
export async function release(session: Session, claims: readonly Claim[]): Promise<void> {
  const { registry, pools } = session.runtime;
  for (const { pool, key } of claims) {
    session.assertActive();
    if (pools.has(pool)) await registry.release(pool, key, { signal: session.signal });
  }
}

/** Brings the record in line with the VM's settled mark. */
export async function recordSettled(session: Session, member: Member, guest: Guest): Promise<void> {
  if (!guest.mark) return;
  const held = claimsOf(guest.mark);
  const isHeld = ({ pool, key }: Claim): boolean => held.some((claim) => claim.pool === pool && claim.key === key);
  await release(session, isPending(guest.mark) ? [] : (member.record?.claims ?? []).filter((claim) => !isHeld(claim)));
  await saveRecord(session, member, recordOf(guest, guest.mark, isPending(guest.mark) ? member.record?.claims : []));
}
