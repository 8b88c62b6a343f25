import type { CallOptions } from "../../base/call.js";
import type { Clock } from "../../base/clock.js";
import { DroverError, throwIfAborted } from "../../base/errors.js";
import { shared } from "../../base/signals.js";
import { printable } from "../../base/text.js";
import { type Duration, formatDuration, parseDuration } from "../../base/units.js";
import { linkSignals, untilAborted } from "../../base/wait.js";
import { keyedMutex } from "../keyed-mutex.js";
import { recordSet } from "../records.js";
import type { Store } from "../store.js";
import { Lease } from "./lease.js";
import { pollDelayMs, queueSchema, type Ticket, TicketWatch } from "./queue.js";
import { isSeenDead, thisRunner } from "./runner.js";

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
  /** Like `holder`, but takes the tickets of dead runners out, so that they cannot resume and nobody watches them again. */
  holderAfterEviction(name: string, options?: CallOptions): Promise<LockHolder | undefined>;
  /** Like `holder`, but believes the holder's clock instead of waiting. Nothing may be written on its word. */
  likelyHolder(name: string, options?: CallOptions): Promise<LockHolder | undefined>;
  /** After a stall, a promise that resolves once each lock that is held here is renewed or lost. */
  regained(): Promise<unknown> | undefined;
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
  const held = new Set<Lease>();
  const watches = new Map<string, TicketWatch>();

  async function hold<T>(lease: Lease, work: (lock: HeldLock) => T | Promise<T>, signal?: AbortSignal): Promise<T> {
    throwIfAborted(signal);
    lease.keep();
    held.add(lease);
    const link = linkSignals(shared(signal), lease.signal);
    try {
      const result = await work({ signal: link.signal, assertHeld: () => lease.assertHeld() });
      const regained = lease.regained();
      if (regained) await untilAborted(regained, link.signal);
      lease.assertHeld();
      return result;
    } finally {
      held.delete(lease);
      link.release();
    }
  }

  const looksFresh = ({ renewedAt, leaseMs }: Ticket): boolean => Math.abs(clock.now() - renewedAt) < leaseMs;
  const isAbandoned = ({ token }: Ticket): boolean => settings.abandoned.has(token);

  async function watchHolder(name: string, evicts: boolean, options?: CallOptions): Promise<LockHolder | undefined> {
    const watch = watches.get(name) ?? new TicketWatch(clock);
    watches.set(name, watch);
    const living = (queue: Ticket[] = []): Ticket[] | undefined => {
      if (queue.length === 0) watches.delete(name);
      const live = watch.live(queue).filter((ticket) => !isAbandoned(ticket));
      return live.length > 0 ? live : undefined;
    };
    const begunAt = clock.now();
    const firstBeats = new Map<string, number>();
    for (;;) {
      const [first] =
        (evicts ? await queues.update(name, living, options) : living(await queues.get(name, options))) ?? [];
      if (!first) return undefined;
      // The other clock is believed only when it says "alive", which is the safe mistake.
      if (looksFresh(first) || (firstBeats.get(first.token) ?? first.beat) !== first.beat) return toHolder(first);
      firstBeats.set(first.token, first.beat);
      await clock.sleep(pollDelayMs(clock.now() - begunAt, first), shared(options?.signal));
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
            await lease.release(shared(signal));
          }
        });
      } finally {
        cancel();
        wait.release();
        if (--interest.calls === 0) interests.delete(name);
      }
    },

    holder: (name, options) => watchHolder(name, false, options),
    holderAfterEviction: (name, options) => watchHolder(name, true, options),
    async likelyHolder(name, options) {
      const isAlive = (it: Ticket): boolean =>
        clock.now() - it.renewedAt < it.leaseMs && !isAbandoned(it) && !isSeenDead(it.runner);
      const first = (await queues.get(name, options))?.find(isAlive);
      return first && toHolder(first);
    },
    regained() {
      const waits = [...held].flatMap((lease) => lease.regained() ?? []);
      return waits.length > 0 ? Promise.all(waits) : undefined;
    },
  };
}
