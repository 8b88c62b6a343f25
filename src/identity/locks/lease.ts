import { randomUUID } from "node:crypto";
import type { Clock } from "../../base/clock.js";
import { DroverError } from "../../base/errors.js";
import { linkSignals, withDeadline } from "../../base/wait.js";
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

/** One turn at a lock: a ticket is queued, renewed while it waits and while it holds, and taken out again. */
export class Lease {
  private readonly token = randomUUID();
  private readonly lost = new AbortController();
  private readonly timers: { renewal?: () => void; expiry?: () => void } = {};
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
    const { clock, leaseMs } = this.settings;
    this.timers.expiry?.();
    this.timers.expiry = clock.setTimer(this.trustedMs(), () => this.lose(), { background: true });
    this.renewIn(this.renewedAt + leaseMs * LEASE_SHARE.renew - clock.now());
  }

  assertHeld(): void {
    if (this.trustedMs() <= 0) this.lose();
    if (this.signal.aborted) throw this.signal.reason;
  }

  /** Never rejects: a ticket that stays behind runs out by itself. */
  async release(): Promise<void> {
    const { queues, clock, leaseMs, abandoned } = this.settings;
    this.lose("was released, so work that outlives its callback must stop");
    if (!this.isQueued) return;
    const leave = (current: Ticket[] = []): Ticket[] | undefined => {
      const rest = current.filter(({ token }) => token !== this.token);
      return rest.length > 0 ? rest : undefined;
    };
    const deadline = { clock, timeoutMs: leaseMs * LEASE_SHARE.renew, what: "the store" };
    await withDeadline(deadline, (signal) => queues.update(this.name, leave, { signal })).catch(() => {
      abandoned.add(this.token);
    });
  }

  private trustedMs(): number {
    return this.renewedAt + this.settings.leaseMs * LEASE_SHARE.trust - this.settings.clock.now();
  }

  private renewed(queue: Ticket[]): Ticket[] {
    const renewedAt = this.settings.clock.now();
    return queue.map((it) => (it.token === this.token ? { ...it, beat: this.beats++, renewedAt } : it));
  }

  private renewIn(ms: number): void {
    this.timers.renewal = this.settings.clock.setTimer(Math.max(0, ms), () => void this.renew(), { background: true });
  }

  private async renew(): Promise<void> {
    const { queues, clock, leaseMs } = this.settings;
    const begunAt = clock.now();
    // A call that hangs must leave time for another try.
    const link = linkSignals(this.signal);
    const cancel = clock.setTimer(leaseMs * LEASE_SHARE.renew, () => link.abort(), { background: true });
    try {
      const queue = await queues.update(this.name, (now) => now && this.renewed(now), { signal: link.signal });
      if (this.signal.aborted) return;
      if (queue?.[0]?.token !== this.token) return this.lose("was taken over by another runner. Run this again");
      [this.renewedAt, this.renewalError] = [begunAt, undefined];
      this.keep();
    } catch (error) {
      this.renewalError = error;
      if (!this.signal.aborted) this.renewIn(leaseMs / 20);
    } finally {
      cancel();
      link.release();
    }
  }

  private lose(
    why = "was not renewed in time, so another runner may hold it. Check the store and run this again",
  ): void {
    this.timers.renewal?.();
    this.timers.expiry?.();
    if (this.signal.aborted) return;
    const message = `The lock ${JSON.stringify(this.name)} ${why}.`;
    this.lost.abort(new DroverError("lease-lost", message, { cause: this.renewalError }));
  }
}
