import { abortError, DroverError, messageOf, throwIfAborted } from "../base/errors.js";
import { listed } from "../base/text.js";
import { formatDuration } from "../base/units.js";
import { linkSignals, untilAborted } from "../base/wait.js";
import { createGate, type Gate } from "./gate.js";
import { takeHeadcount } from "./headcount.js";
import type { BatchReport } from "./policy.js";
import { inPolicyOrder, Queue } from "./queue.js";
import { rejoinUnfinished } from "./rejoin.js";
import type { Member, Run } from "./run.js";
import { takeTurn } from "./turn.js";

// A headcount probes everyone, so in a large group those that come back at about the same time share one.
const PROBES_EARNED_PER_TURN = 64;

/** Decides who starts when. Only this class takes a member out of service, and never while a headcount is under way. */
export class Scheduler<T> {
  private readonly gate: Gate<T>;
  /** Those that go in batches, and those that need not. */
  private paced = new Queue<T>([]);
  private unpaced = new Queue<T>([]);
  // Each has its own signal, because listeners on a shared one cost time in proportion to their number.
  private readonly inFlight = new Map<Member<T>, (reason: unknown) => void>();
  private readonly rechecks = new Map<Member<T>, (mayGo: boolean) => void>();
  private disrupting = 0;
  private gone = 0;
  private batch = 0;
  private leftInBatch = 0;
  private turnsSinceHeadcount = 0;
  private headcountDueAt = Number.NEGATIVE_INFINITY;
  private headcountError: unknown;
  private stalledSince: number | undefined;
  private announced: Member<T> | undefined;
  private wake: () => void = () => {};

  constructor(
    private readonly run: Run<T>,
    private readonly signal: AbortSignal,
  ) {
    this.gate = createGate(run, signal);
  }

  /** Resolves when nothing is in flight and nothing more will start. */
  async finish(): Promise<void> {
    const { run, signal } = this;
    const abort = (): void => {
      run.stop("aborted", abortError(signal));
      for (const abortTurn of this.inFlight.values()) abortTurn(signal.reason);
      this.wake();
    };
    signal.addEventListener("abort", abort, { once: true });
    try {
      throwIfAborted(signal);
      await this.lineUp();
      while (!run.stopped && (this.paced.first || this.unpaced.first || this.inFlight.size > 0)) await this.advance();
    } catch (cause) {
      if (signal.aborted) abort();
      const message = `The rollout stopped because its order or approve callback threw: ${messageOf(cause)}`;
      run.stop("callback", new DroverError("rollout-failed", message, { cause }));
    }
    while (this.inFlight.size > 0) {
      this.answerRechecks([...this.rechecks.keys()], () => false);
      await this.pause();
    }
    signal.removeEventListener("abort", abort);
  }

  private async lineUp(): Promise<void> {
    const { job, changing } = this.run;
    const ordered = await untilAborted(inPolicyOrder(changing, job.policy.order), this.signal);
    const needsLook = changing.some(({ disruptive }) => disruptive) && (job.floor > 0 || changing.length > 1);
    let counted = needsLook ? await this.headcount([]) : undefined;
    if (await rejoinUnfinished(this.run, this.gate, this.signal)) counted = undefined;
    const urgency = (member: Member<T>): number =>
      (job.isUnfinished?.(member.item) ? 2 : 0) + (member.alwaysDown ? 1 : 0);
    const members = ordered.toSorted((a, b) => urgency(b) - urgency(a));
    const isPaced = (member: Member<T>): boolean => member.disruptive || job.policy.serial !== undefined;
    this.paced = new Queue(members.filter(isPaced));
    this.unpaced = new Queue(members.filter((member) => !isPaced(member)));
    this.leftInBatch = job.batches[0] ?? members.length;
    this.admit(counted);
  }

  private async advance(): Promise<void> {
    const { job } = this.run;
    this.admit(undefined);
    if (this.run.stopped) return;
    if (this.inFlight.size === 0 && this.leftInBatch === 0) return this.openNextBatch();
    if (this.rechecks.size === 0 && !this.nextInLine()) return this.pause();

    const isEarned = this.turnsSinceHeadcount * PROBES_EARNED_PER_TURN >= this.run.everyone.length;
    const isAlone = this.turnsSinceHeadcount > 0 && this.inFlight.size === this.rechecks.size;
    const waitMs = this.headcountDueAt - job.clock.now();
    if (waitMs > 0 && !isEarned && !isAlone) return this.pause(waitMs);

    const asking = [...this.rechecks.keys()];
    const counted = await this.headcount(asking.filter(({ alwaysDown }) => alwaysDown));
    this.answerRechecks(asking, (member) => counted !== undefined && this.keepsFloor(member, counted));
    this.admit(counted);
    this.watchStall(counted?.size ?? 0);
  }

  private async headcount(also: Member<T>[]): Promise<Set<Member<T>> | undefined> {
    this.turnsSinceHeadcount = 0;
    this.headcountError = undefined;
    try {
      return await takeHeadcount(this.run, also, this.signal);
    } catch (error) {
      throwIfAborted(this.signal);
      this.headcountError = error;
      return undefined;
    } finally {
      this.headcountDueAt = this.run.job.clock.now() + this.run.timings.intervalMs;
    }
  }

  private keepsFloor(member: Member<T>, counted: Set<Member<T>>): boolean {
    return member.alwaysDown === true || counted.size - Number(counted.has(member)) >= this.run.job.floor;
  }

  private get hasFreeHands(): boolean {
    return !this.run.stopped && this.inFlight.size < (this.run.job.concurrency ?? Number.POSITIVE_INFINITY);
  }

  /** The member that only the floor could hold back. */
  private nextInLine(): Member<T> | undefined {
    const member = this.paced.first;
    if (!member || !this.hasFreeHands || this.leftInBatch === 0) return undefined;
    // Members that look down are held to the window too: it may be the probe that is broken.
    const window = Math.max(1, this.run.everyone.length - this.gone - this.run.job.floor);
    return member.disruptive && this.disrupting >= window ? undefined : member;
  }

  /** Starts all that may start. `counted` is from a headcount that has only just ended. */
  private admit(counted: Set<Member<T>> | undefined): void {
    let down: Member<T>[] | undefined;
    for (let member = this.nextInLine(); member; member = this.nextInLine()) {
      if (member.disruptive && this.run.job.floor > 0) {
        if (!counted) break;
        if (!this.keepsFloor(member, counted)) {
          // Changing one that is down may be what makes room.
          down ??= this.paced.list().filter(({ alwaysDown }) => alwaysDown);
          member = down.shift();
          if (!member) break;
        }
      }
      counted?.delete(member);
      this.start(member, this.paced);
    }
    while (this.unpaced.first && this.hasFreeHands) this.start(this.unpaced.first, this.unpaced);
  }

  private start(member: Member<T>, queue: Queue<T>): void {
    const { run } = this;
    if (!run.isActive()) return;
    const slots = queue === this.paced ? 1 : 0;
    const { signal, abort } = linkSignals();
    queue.remove(member);
    this.inFlight.set(member, abort);
    this.leftInBatch -= slots;
    this.disrupting += Number(member.disruptive);
    member.withdrawn = true;
    run.setAvailable(member, false);
    run.emit({ type: "started", item: member.item });

    const recheck = (): Promise<boolean> =>
      new Promise((answer) => {
        this.rechecks.set(member, answer);
        this.turnsSinceHeadcount++;
        this.wake();
      });
    void takeTurn(run, member, { gate: this.gate, recheck, signal }).then((end) => {
      this.inFlight.delete(member);
      this.disrupting -= Number(member.disruptive);
      if (end === "deferred") {
        queue.restore(member);
        this.leftInBatch += slots;
        this.stalledSince ??= run.job.clock.now();
      } else {
        this.gone += Number(end === "gone");
        this.turnsSinceHeadcount++;
        this.stalledSince = undefined;
      }
      this.wake();
    });
  }

  private answerRechecks(members: Member<T>[], mayGo: (member: Member<T>) => boolean): void {
    for (const member of members) {
      const answer = mayGo(member);
      this.rechecks.get(member)?.(answer);
      this.rechecks.delete(member);
      // Also ends a run whose `before` hook itself breaks the floor each time.
      if (!answer && this.inFlight.size === members.length) this.giveUpIfOverdue("after the before hook, too few were");
    }
  }

  private watchStall(available: number): void {
    const { run } = this;
    const member = this.nextInLine();
    // A member that came back during the headcount has not been counted yet.
    if (!member || this.turnsSinceHeadcount > 0) return;
    if (this.announced !== member) run.emit({ type: "waiting", item: member.item });
    this.announced = member;
    if (this.inFlight.size > 0) return;
    this.stalledSince ??= run.job.clock.now();
    this.giveUpIfOverdue(`${available} of ${run.everyone.length - this.gone} are`);
  }

  private giveUpIfOverdue(howMany: string): void {
    const { job, timings, canSee, everyone } = this.run;
    if (this.stalledSince === undefined) return;
    const waitedMs = job.clock.now() - this.stalledSince;
    if (canSee && waitedMs < timings.floorTimeoutMs) return;
    const cause = this.headcountError;
    const seen =
      cause === undefined ? `${howMany} available` : `the members could not be observed (${messageOf(cause)})`;
    const isGone = ({ outcome, withdrawn }: Member<T>): boolean => outcome.status === "done" && withdrawn;
    const down = this.run.namesOf(everyone.filter((it) => !it.available && !isGone(it) && !this.inFlight.has(it)));
    const whom =
      down.length > 0 && cause === undefined
        ? `the members that are down (${listed(down)})`
        : "the members that are down";
    const message =
      `The rollout stopped after waiting ${formatDuration(waitedMs)} for room: ${job.floor} must stay available, and ` +
      `${seen}. Repair ${whom}, or lower the floor, and run it again.`;
    this.run.stop("floor", new DroverError("floor", message, { cause }));
  }

  private async openNextBatch(): Promise<void> {
    const { policy, batches } = this.run.job;
    this.batch++;
    if (policy.approve) {
      const answer = policy.approve(this.report(), { signal: this.signal });
      if ((await untilAborted(Promise.resolve(answer), this.signal)) !== true) {
        const message = `The rollout was not approved after batch ${this.batch}. Run it again to go on.`;
        return this.run.stop("declined", new DroverError("rollout-failed", message));
      }
    }
    this.leftInBatch = Math.max(1, batches[this.batch] ?? batches.at(-1) ?? 1);
  }

  private report(): BatchReport<T> {
    const { changing } = this.run;
    return {
      batch: this.batch,
      done: changing.filter(({ outcome }) => outcome.status === "done").map(({ item }) => item),
      failed: changing.flatMap(({ item, outcome }) =>
        outcome.status === "failed" ? [{ item, error: outcome.error }] : [],
      ),
      remaining: this.paced.list().map(({ item }) => item),
    };
  }

  /** Until a member has news, or `ms` have passed. */
  private pause(ms?: number): Promise<void> {
    return new Promise((resolve) => {
      const cancel = ms === undefined ? undefined : this.run.job.clock.setTimer(ms, resolve);
      this.wake = () => {
        cancel?.();
        resolve();
      };
    });
  }
}
