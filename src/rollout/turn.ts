import { DroverError, throwIfAborted } from "../base/errors.js";
import { untilAborted } from "../base/wait.js";
import type { Gate } from "./gate.js";
import { takeHeadcount } from "./headcount.js";
import type { RolloutHook } from "./policy.js";
import type { Member, Run } from "./run.js";

export interface TurnTools<T> {
  gate: Gate<T>;
  /** Whether the floor, judged afresh, still lets the member go down. */
  recheck(): Promise<boolean>;
  signal: AbortSignal;
}

/** `deferred`: it was put back unchanged. `gone`: it is down for good. */
export type TurnEnd = "ended" | "deferred" | "gone";

/** Takes one admitted member through its hooks, change and gate, and records the outcome. It never rejects. */
export async function takeTurn<T>(run: Run<T>, member: Member<T>, tools: TurnTools<T>): Promise<TurnEnd> {
  const { job } = run;
  const { item } = member;
  const { signal } = tools;
  const { before, after } = job.usesHooks?.(item) === false ? { before: undefined, after: undefined } : job.policy;
  const staysDown = job.staysDown?.(item) ?? false;
  const wasUnfinished = job.isUnfinished?.(item) ?? false;
  const wasServing = member.disruptive && member.healthySince !== undefined;
  let revertible = false;
  let wasGated = false;
  let judgedAt = job.clock.now();
  let noRoom: DroverError | undefined;

  async function call(hook: RolloutHook<T> | undefined): Promise<void> {
    if (!hook) return;
    throwIfAborted(signal);
    await untilAborted(Promise.resolve(hook(item, { signal })), signal);
  }

  async function rejoin(gone = false): Promise<void> {
    job.assertActive?.();
    await call(after && (() => after(item, { signal, gone })));
    member.drained = false;
  }

  function markHealthy(): void {
    member.healthySince = Number.NEGATIVE_INFINITY;
    member.withdrawn = false;
    run.setAvailable(member, true);
  }

  async function hasRoom(isStale = false): Promise<boolean> {
    if (!member.disruptive || job.floor === 0) return true;
    if (!isStale && job.clock.now() - judgedAt <= run.timings.intervalMs) return true;
    const answer = await tools.recheck();
    judgedAt = job.clock.now();
    return answer;
  }

  async function assertRoom(): Promise<void> {
    if (!run.stopped && (await hasRoom())) return;
    noRoom = new DroverError("floor", "Too few members are available to take this one down.");
    throw noRoom;
  }

  async function getReady(): Promise<boolean> {
    await call(job.prepare);
    if (run.stopped || !run.isActive()) return false;
    member.drained = before !== undefined;
    await call(before);
    return hasRoom(before !== undefined);
  }

  /** Whether the change was made. */
  async function change(): Promise<boolean> {
    throwIfAborted(signal);
    member.outcome = { status: "unknown" };
    revertible = !staysDown;
    try {
      await call(() => job.change(item, { signal, assertRoom }));
      return true;
    } catch (error) {
      if (!noRoom || error !== noRoom) throw error;
      member.outcome = { status: "skipped" };
      revertible = false;
      return false;
    }
  }

  async function finish(): Promise<void> {
    if (!staysDown) {
      wasGated = true;
      await tools.gate(item, signal);
      run.emit({ type: "healthy", item });
    }
    // A confirmation that failed may have discarded what a revert would return to.
    revertible = false;
    await call(job.confirm);
    member.drained = after !== undefined;
    await rejoin(staysDown);
    await call(job.commit);
    member.outcome = { status: "done" };
    run.done++;
    if (!staysDown) markHealthy();
    run.emit({ type: "done", item });
  }

  /** A change that threw may have left its member serving, and a revert would take it down. */
  async function assertRoomToRevert(): Promise<void> {
    if (wasGated || job.floor === 0 || !run.canSee) return;
    const others = await takeHeadcount(run, [member], signal);
    const isServing = member.healthySince !== undefined;
    member.healthySince = undefined;
    if (isServing && others.size < job.floor)
      throw new DroverError("floor", "It is healthy, and too few other members are available to take it down.");
  }

  async function recover(error: unknown): Promise<void> {
    run.fail(member, error);
    if (revertible && job.revert && job.policy.onFailure === "revert" && run.isActive()) {
      try {
        await assertRoomToRevert();
        await call(job.revert);
        await tools.gate(item, signal);
        await rejoin();
        member.outcome = { status: "failed", error, reverted: true };
        markHealthy();
        return run.emit({ type: "reverted", item });
      } catch (revertError) {
        member.outcome = { status: "failed", error, reverted: false, revertError };
      }
    }
    // An earlier run may have drained it.
    member.drained ||= after !== undefined && wasUnfinished;
    member.withdrawn = !run.canSee;
  }

  try {
    const isReady = await getReady();
    // Checked first, because the member may be in another runner's hands by now.
    if (!run.isActive()) return "ended";
    if (!isReady || run.stopped || !(await change())) {
      if (member.drained && wasServing) await rejoin();
      member.withdrawn = false;
      return "deferred";
    }
    await finish();
    return staysDown ? "gone" : "ended";
  } catch (error) {
    if (!signal.aborted) await recover(error);
    return "ended";
  }
}
