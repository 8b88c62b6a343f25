import { randomUUID } from "node:crypto";
import type { Clock } from "../../base/clock.js";
import { DroverError } from "../../base/errors.js";
import { withDeadline } from "../../base/wait.js";
import type { RecordSet } from "../records.js";
import { LEASE_SHARE, pollDelayMs, type Ticket, TicketWatch } from "./queue.js";
import { thisRunner } from "./runner.js";

export interface LeaseSettings {
  queues: RecordSet<Ticket[]>;
  clock: Clock;
  leaseMs: number;
  /** Tokens that this registry is done with but could not take out of the store. */
  abandoned: Set<string>;
}

/** How long past its end a lease can be regained. After that, what the holder knew is too old to go on with. */
const LONGEST_STALL_MS = 60_000;
/** How long a call that was aborted still waits for its ticket to be taken out. */
const FAREWELL_MS = 2000;

/** One turn at a lock: a ticket is queued, renewed while it waits and while it holds, and taken out again. */
export class Lease {
  private readonly token = randomUUID();
  private readonly lost = new AbortController();
  private timer: { dueAt: number; cancel(): void } | undefined;
  private attempt: AbortController | undefined;
  /** After a stall the holder gets until then to find that nobody took the lock. */
  private graceUntil = Number.NEGATIVE_INFINITY;
  private verdict: { promise: Promise<void>; give(): void } | undefined;
  /** When the last renewal that is known to have been stored was begun. */
  private renewedAt = Number.NEGATIVE_INFINITY;
  private renewalError: unknown;
  private isQueued = false;
  /** Goes on counting if the ticket is dropped and queued again, so that no watcher takes it for the old one. */
  private beats = 0;
  /** Fires when the lease is lost. */
  readonly signal: AbortSignal = this.lost.signal;

  constructor(
    private readonly name: string,
    private readonly settings: LeaseSettings,
  ) {}

  /** Resolves once this ticket is first. `onHolder` hears who is in the way. */
  async acquire(signal: AbortSignal, onHolder: (holder: Ticket) => void): Promise<void> {
    const { queues, clock, leaseMs, abandoned } = this.settings;
    const watch = new TicketWatch(clock);
    const queuedAt = clock.now();
    for (;;) {
      const begunAt = clock.now();
      let isRenewed = false;
      const advance = (current: Ticket[] = []): Ticket[] => {
        const live = new Set(watch.live(current));
        const queue = current.filter((it) => it.token === this.token || (live.has(it) && !abandoned.has(it.token)));
        const place = queue.findIndex(({ token }) => token === this.token);
        const sinceMs = clock.now() - this.renewedAt;
        isRenewed = place < 0 || sinceMs < 0 || sinceMs >= leaseMs * LEASE_SHARE.renew;
        this.isQueued = true;
        if (place >= 0) return isRenewed ? this.renewed(queue) : queue;
        return [
          ...queue,
          { token: this.token, runner: thisRunner(), leaseMs, beat: this.beats++, queuedAt, renewedAt: begunAt },
        ];
      };
      const [first] = await queues.update(this.name, advance, { signal });
      if (isRenewed) this.renewedAt = begunAt;
      if (first && first.token !== this.token) {
        onHolder(first);
        await clock.sleep(Math.min(pollDelayMs(clock.now() - queuedAt, first), leaseMs * LEASE_SHARE.renew), signal);
      } else if (this.trustedMs() > 0) return;
    }
  }

  /** Starts renewing in the background. */
  keep(): void {
    this.wakeAt(this.renewedAt + this.settings.leaseMs * LEASE_SHARE.renew);
  }

  assertHeld(): void {
    if (this.trustedMs() <= 0) this.lose();
    if (this.signal.aborted) throw this.signal.reason;
    this.catchUp();
  }

  /**
   * If the lease ran out while this process stood still, a promise that resolves once it is renewed or lost. Others
   * take a lock only by removing its ticket, so a ticket that is still first shows that nobody has held it meanwhile.
   */
  regained(): Promise<void> | undefined {
    this.catchUp();
    if (this.signal.aborted || this.trustedMs() > 0) return undefined;
    if (!this.verdict) {
      let resolve = (): void => {};
      const promise = new Promise<void>((done) => {
        resolve = done;
      });
      // The lease's own timers keep nothing alive, and somebody now waits for them.
      const cancel = this.settings.clock.setTimer(LONGEST_STALL_MS, () => this.lose());
      const give = (): void => {
        this.verdict = undefined;
        cancel();
        resolve();
      };
      this.verdict = { promise, give };
    }
    return this.verdict.promise;
  }

  /** Never rejects: a ticket that stays behind runs out by itself. `hurry` cuts the wait for the store short. */
  async release(hurry?: AbortSignal): Promise<void> {
    const { queues, clock, leaseMs, abandoned } = this.settings;
    this.lose("was released, so work that outlives its callback must stop");
    if (!this.isQueued) return;
    const leave = (current: Ticket[] = []): Ticket[] | undefined => {
      const rest = current.filter(({ token }) => token !== this.token);
      return rest.length > 0 ? rest : undefined;
    };
    const patience = new AbortController();
    let cancel = (): void => {};
    const countDown = (): void => {
      cancel = clock.setTimer(FAREWELL_MS, () => patience.abort());
    };
    if (hurry?.aborted) countDown();
    else hurry?.addEventListener("abort", countDown);
    const deadline = { clock, signal: patience.signal, timeoutMs: leaseMs * LEASE_SHARE.renew, what: "the store" };
    await withDeadline(deadline, (signal) => queues.update(this.name, leave, { signal })).catch(() => {
      abandoned.add(this.token);
    });
    hurry?.removeEventListener("abort", countDown);
    cancel();
  }

  private trustedMs(): number {
    return this.renewedAt + this.settings.leaseMs * LEASE_SHARE.trust - this.settings.clock.now();
  }

  private renewed(queue: Ticket[]): Ticket[] {
    const renewedAt = this.settings.clock.now();
    return queue.map((it) => (it.token === this.token ? { ...it, beat: this.beats++, renewedAt } : it));
  }

  private giveUpAt(): number {
    return Math.max(this.renewedAt + this.settings.leaseMs * LEASE_SHARE.trust, this.graceUntil);
  }

  private wakeAt(time: number): void {
    const { clock } = this.settings;
    const now = clock.now();
    const dueAt = Math.max(now, Math.min(time, this.giveUpAt()));
    this.timer?.cancel();
    this.timer = { dueAt, cancel: clock.setTimer(dueAt - now, () => void this.renew(), { background: true }) };
  }

  /** Work that never returns to the event loop lets no timer fire, so its own calls stand in for the timer. */
  private catchUp(): void {
    if (this.timer && this.settings.clock.now() > this.timer.dueAt) void this.renew();
  }

  /** A timer that is long overdue shows that the process stood still, which says nothing about the store. */
  private allowForStall(): void {
    const { clock, leaseMs } = this.settings;
    const now = clock.now();
    const isLate = this.timer !== undefined && now - this.timer.dueAt > leaseMs * LEASE_SHARE.retry;
    if (isLate && -this.trustedMs() < LONGEST_STALL_MS) this.graceUntil = now + leaseMs * LEASE_SHARE.renew;
  }

  private async renew(): Promise<void> {
    const { queues, clock, leaseMs } = this.settings;
    const begunAt = clock.now();
    this.allowForStall();
    if (begunAt >= this.giveUpAt()) return this.lose();
    // A call that hangs is given up for another try.
    this.attempt?.abort();
    this.attempt = new AbortController();
    const { signal } = this.attempt;
    this.wakeAt(begunAt + leaseMs * LEASE_SHARE.renew);
    try {
      const queue = await queues.update(this.name, (now) => now && this.renewed(now), { signal });
      if (signal.aborted) return;
      if (queue?.[0]?.token !== this.token) return this.lose("was taken over by another runner. Run this again");
      [this.renewedAt, this.renewalError] = [begunAt, undefined];
      this.allowForStall();
      this.keep();
      if (this.trustedMs() > 0) this.verdict?.give();
    } catch (error) {
      if (signal.aborted) return;
      this.renewalError = error;
      this.allowForStall();
      this.wakeAt(clock.now() + leaseMs * LEASE_SHARE.retry);
    }
  }

  private lose(
    why = "was not renewed in time, so another runner may hold it. Check the store and run this again",
  ): void {
    this.timer?.cancel();
    this.timer = undefined;
    this.attempt?.abort();
    this.verdict?.give();
    if (this.signal.aborted) return;
    const message = `The lock ${JSON.stringify(this.name)} ${why}.`;
    this.lost.abort(new DroverError("lease-lost", message, { cause: this.renewalError }));
  }
}
