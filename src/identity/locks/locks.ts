import type { CallOptions } from "../../base/call.js";
import type { Clock } from "../../base/clock.js";
import { DroverError, throwIfAborted } from "../../base/errors.js";
import { printable } from "../../base/text.js";
import { type Duration, formatDuration, parseDuration } from "../../base/units.js";
import { linkSignals, untilAborted } from "../../base/wait.js";
import { keyedMutex } from "../keyed-mutex.js";
import { recordSet } from "../records.js";
import { shared } from "../signals.js";
import type { Store } from "../store.js";
import { Lease } from "./lease.js";
import { pollDelayMs, queueSchema, type Ticket, TicketWatch } from "./queue.js";
import { thisRunner } from "./runner.js";

/** What the work under a lock is given. */
export interface HeldLock {
  /** Fires when the lease is lost, and when the signal given to `withLock` fires. */
  signal: AbortSignal;
  /** Throws `lease-lost` if the lease may have run out, even if no timer has fired yet. Call it before each write. */
  assertHeld(): void;
}

/** How long to wait for a lock. */
export interface LockOptions {
  /** The longest wait for the lock, 10 minutes by default. It does not limit the work. */
  timeout?: Duration | undefined;
  signal?: AbortSignal | undefined;
}

/** The process that holds a lock. */
export interface LockHolder {
  host: string;
  pid: number;
  /** When it asked for the lock, by its own clock, in ISO 8601. */
  since: string;
}

export interface Locks {
  withLock<T>(name: string, work: (lock: HeldLock) => T | Promise<T>, options?: LockOptions): Promise<T>;
  holder(name: string, options?: CallOptions): Promise<LockHolder | undefined>;
}

const toHolder = ({ runner: { host, pid }, queuedAt }: Pick<Ticket, "runner" | "queuedAt">): LockHolder => ({
  host,
  pid,
  since: new Date(queuedAt).toISOString(),
});

function timedOut(name: string, timeoutMs: number, holder: LockHolder | undefined): DroverError {
  const isOurs = holder?.host === thisRunner().host && holder.pid === process.pid;
  const who = holder && `process ${holder.pid} on ${holder.host}${isOurs ? " (this process)" : ""}`;
  const why = holder
    ? `It is held by ${who}, which asked for it at ${holder.since}. Let that finish, or give a longer timeout.`
    : "The store did not answer in that time. Check it, or give a longer timeout.";
  const message = `Timed out after ${formatDuration(timeoutMs)} waiting for the lock ${JSON.stringify(name)}. ${why}`;
  return new DroverError("lock-timeout", printable(message), { retryable: true });
}

export function createLocks(store: Store, prefix: string, clock: Clock, leaseMs: number): Locks {
  const queues = recordSet(store, prefix, queueSchema());
  const settings = { queues, clock, leaseMs, abandoned: new Set<string>() };
  const inTurn = keyedMutex();
  /** For each lock in use here: how many calls hold it or wait for it, and who was last seen to hold it. */
  const interests = new Map<string, { calls: number; holder?: LockHolder }>();
  const watches = new Map<string, TicketWatch>();

  async function hold<T>(lease: Lease, work: (lock: HeldLock) => T | Promise<T>, signal?: AbortSignal): Promise<T> {
    throwIfAborted(signal);
    lease.keep();
    const link = linkSignals(shared(signal), lease.signal);
    try {
      const result = await work({ signal: link.signal, assertHeld: () => lease.assertHeld() });
      lease.assertHeld();
      return result;
    } finally {
      link.release();
    }
  }

  return {
    async withLock(name, work, { timeout = "10m", signal } = {}) {
      const timeoutMs = parseDuration(timeout, "timeout");
      const wait = linkSignals(shared(signal));
      const interest = interests.get(name) ?? { calls: 0 };
      interests.set(name, interest);
      interest.calls++;
      let isOverdue = false;
      const giveUp = (): void => wait.abort(timedOut(name, timeoutMs, interest.holder));
      // However short the timeout, a free lock is taken and a held one is named: the store gets one lease to answer.
      let cancel = clock.setTimer(timeoutMs, () => {
        isOverdue = true;
        if (interest.holder) giveUp();
        else cancel = clock.setTimer(leaseMs, giveUp);
      });
      const onHolder = (ticket: Ticket): void => {
        interest.holder = toHolder(ticket);
        if (isOverdue) giveUp();
      };
      try {
        return await inTurn(name, wait.signal, async () => {
          const lease = new Lease(name, settings);
          try {
            await untilAborted(lease.acquire(wait.signal, onHolder), wait.signal);
            cancel();
            interest.holder = toHolder({ runner: thisRunner(), queuedAt: clock.now() });
            return await hold(lease, work, signal);
          } finally {
            await lease.release();
          }
        });
      } finally {
        cancel();
        wait.release();
        if (--interest.calls === 0) interests.delete(name);
      }
    },

    async holder(name, options) {
      const watch = watches.get(name) ?? new TicketWatch(clock);
      watches.set(name, watch);
      const begunAt = clock.now();
      const firstBeats = new Map<string, number>();
      for (;;) {
        const queue = (await queues.get(name, options)) ?? [];
        if (queue.length === 0) watches.delete(name);
        const first = watch.live(queue).find(({ token }) => !settings.abandoned.has(token));
        if (!first) return undefined;
        // The other clock is believed only when it says "alive", which is the safe mistake.
        const looksFresh = Math.abs(clock.now() - first.renewedAt) < first.leaseMs;
        if (looksFresh || (firstBeats.get(first.token) ?? first.beat) !== first.beat) return toHolder(first);
        firstBeats.set(first.token, first.beat);
        await clock.sleep(pollDelayMs(clock.now() - begunAt, first), shared(options?.signal));
      }
    },
  };
}
