// The states that a killed runner can leave a mark in, and the steps between them.
//
//   at rest ──beginChange──▶ create | update | restart | delete ──atRest──▶ at rest
//                            update ──reverted──▶ revert ──atRest──▶ at rest
//   any of these ──beginMove──▶ the same (or `migrate`, if at rest), with a move ──endMove──▶ as before
//   any of these ──beginFailover──▶ the same (or `failover`), with a lost host ──endFailover──▶ as before, without a move
//   any of these ──beginFreeze──▶ the same (or `snapshot`), perhaps frozen ──endFreeze──▶ as before
//   any of these ──owingStart──▶ restart ──beginRestore──▶ restore ──owingStart──▶ restart ──endSnapshot──▶ at rest
//
// `heldOn` says one thing: a stopped copy on that host is the real VM, because Drover stopped it there or may be about to.
import type { Mark, PendingChange } from "./mark.js";
import type { VmState } from "./vm.js";

/** Where a VM was last seen, and in what state. */
interface Seen {
  host: string | null;
  state: VmState;
}

/** A migration that has begun and may have been cut off. */
export interface PendingMove {
  from: string;
  to: string;
  /** It stops a VM that ran, so whoever finishes it starts the VM and runs its hooks. */
  resume: boolean;
}

export const isPending = (mark: Mark | undefined): boolean => mark?.pending !== undefined;

export function pendingMove(mark: Mark | undefined): PendingMove | undefined {
  const { from, to, resume = false } = mark?.pending ?? {};
  return from === undefined || to === undefined ? undefined : { from, to, resume };
}

/** What is unfinished, apart from a move. */
export function pendingChange(mark: Mark | undefined): Exclude<PendingChange["action"], "migrate"> | undefined {
  const action = mark?.pending?.action;
  return action === "migrate" ? undefined : action;
}

export const isCreating = (mark: Mark | undefined): boolean => pendingChange(mark) === "create";

export const isDeleting = (mark: Mark | undefined): boolean => pendingChange(mark) === "delete";

/** Whether something is unfinished that only an apply can finish, since it takes the VM's declaration. */
export const needsApply = (mark: Mark): boolean => ![undefined, "restart"].includes(pendingChange(mark));

/** Whether the `after` hook has yet to run, so that the VM may be out of service however healthy it looks. */
export const owesHooks = (mark: Mark): boolean =>
  pendingChange(mark) !== undefined || pendingMove(mark)?.resume === true;

export const isHeldOn = ({ heldOn }: Mark, host: string | null): boolean => heldOn === host;

/** What a revert would return the mark to. */
export const baselineOf = ({ pending }: Mark): PendingChange["before"] => pending?.before;

/** The first mark of a VM that is created, or that is adopted along with a change. */
export const firstMark = (mark: Mark, action: "create" | "update", host: string | null): Mark => ({
  ...mark,
  pending: { action },
  heldOn: host ?? undefined,
});

/** An earlier unfinished change keeps its entry. `isSettled` says that nothing of it is left on the platform. */
export function beginChange(
  mark: Mark,
  action: "update" | "restart" | "delete",
  { host, isSettled, size }: { host: string | null; isSettled: boolean; size?: PendingChange["size"] },
): Mark {
  const { image, nics, digests } = mark;
  const earlier = mark.pending?.action === "revert" || mark.pending?.action === "restore" ? undefined : mark.pending;
  // Once an earlier change has been confirmed, a revert can only return to its result.
  const isBaseline = action === "update" && (!earlier || isSettled);
  // These end without hooks, so they must not stand for a change that is about to run its own.
  const entry =
    earlier && ["migrate", "snapshot", "failover"].includes(earlier.action) ? { ...earlier, action } : earlier;
  const pending = { action, ...entry, ...(isBaseline && { before: { image, nics, digests }, size }) };
  return { ...mark, heldOn: host ?? undefined, pending };
}

/** The `wanted` mark, still in the state that `current` is in. */
export const stillPending = (wanted: Mark, { generation, pending, heldOn }: Mark): Mark => ({
  ...wanted,
  generation,
  pending,
  heldOn,
});

/** The mark that a revert writes, if there is anything to return to. It stays pending until the gate has passed. */
export function reverted(mark: Mark): Mark | undefined {
  const before = baselineOf(mark);
  return before && { ...mark, image: undefined, ...before, pending: { action: "revert" } };
}

/** The mark of a VM on which nothing is under way. */
export const atRest = (mark: Mark, { state, host }: Seen): Mark => ({
  ...mark,
  pending: undefined,
  heldOn: state === "stopped" && mark.heldOn !== undefined ? (host ?? undefined) : undefined,
});

/** A `wanted` mark at rest, for a VM that may have moved since it was planned. */
export const restingOn = (wanted: Mark, host: string | null): Mark => ({
  ...wanted,
  heldOn: wanted.rules.stopped ? (host ?? undefined) : undefined,
});

/** Names both hosts, so that a rerun can finish or undo the move. A `cold` move stops the VM. */
export function beginMove(mark: Mark, move: { from: string; to: string; cold: boolean }, state: VmState): Mark {
  const { from, to, cold } = move;
  const heldOn = cold || state === "stopped" ? from : undefined;
  const resume = (cold && state === "running") || undefined;
  return { ...mark, heldOn, pending: { action: "migrate", ...mark.pending, from, to, resume } };
}

/** A change that was pending before the move still is. */
export function endMove(mark: Mark, seen: Seen): Mark {
  const { from, to, resume, ...change } = mark.pending ?? { action: "migrate" };
  return { ...atRest(mark, seen), pending: change.action === "migrate" ? undefined : change };
}

export const lostHostOf = (mark: Mark | undefined): string | undefined => mark?.pending?.lostHost;

export const runsAfterFailover = (mark: Mark): boolean => !mark.rules.stopped && !isDeleting(mark);

// The dead host may hold a few writes that were never copied beside the disks, and its mark must lose to this one.
const FAILOVER_GENERATIONS = 100;

/** A move that the outage cut off is over, though the hooks that it owed still are. */
export function beginFailover(mark: Mark, lostHost: string, host: string): Mark {
  const { from, to, resume, ...earlier } = mark.pending ?? {};
  const action = pendingChange(mark) ?? (resume ? "restart" : "failover");
  const generation = mark.generation + FAILOVER_GENERATIONS;
  return { ...mark, generation, heldOn: host, pending: { ...earlier, action, lostHost } };
}

/** A change that was pending before the outage still is. */
export function endFailover(mark: Mark, seen: Seen): Mark {
  const { lostHost, ...change } = mark.pending ?? { action: "failover" };
  return change.action === "failover" ? atRest(mark, seen) : { ...mark, pending: change };
}

export const mayBeFrozen = (mark: Mark | undefined): boolean => mark?.pending?.frozen === true;

export const beginFreeze = (mark: Mark): Mark => ({
  ...mark,
  pending: { action: "snapshot", ...mark.pending, frozen: true },
});

export function endFreeze(mark: Mark): Mark {
  const { frozen, ...change } = mark.pending ?? { action: "snapshot" };
  return { ...mark, pending: change.action === "snapshot" ? undefined : change };
}

/** Whether the VM is to run once a snapshot operation is through: it does now, or unfinished work has stopped it. */
export function runsAfterSnapshot(mark: Mark, state: VmState): boolean {
  if (state !== "stopped") return state !== "paused";
  const change = pendingChange(mark);
  return change === "restore"
    ? mark.pending?.resume === true
    : change !== undefined && change !== "snapshot" && !mark.rules.stopped;
}

/** The VM is, or is about to be, stopped with sound disks. Any operation may start it. It ends an earlier change. */
export const owingStart = (mark: Mark, host: string | null): Mark => ({
  ...mark,
  heldOn: host ?? undefined,
  pending: { action: "restart" },
});

export const beginRestore = (mark: Mark, host: string | null, resume: boolean): Mark => ({
  ...mark,
  heldOn: host ?? undefined,
  pending: { action: "restore", resume: resume || undefined },
});

/** Some disks may be back and others not, so nothing but a restore, or a person, may start it. */
export const isHalfRestored = (mark: Mark | undefined, state: VmState): boolean =>
  pendingChange(mark) === "restore" && state === "stopped";

export const endSnapshot = (mark: Mark, seen: Seen): Mark | undefined =>
  mark.pending ? atRest(mark, seen) : undefined;
