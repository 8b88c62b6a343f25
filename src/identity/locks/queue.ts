import * as z from "zod/mini";
import type { Clock } from "../../base/clock.js";
import { isSeenDead, type Runner } from "./runner.js";

/** A runner's place in a lock's queue. The first ticket holds the lock. */
export interface Ticket {
  token: string;
  runner: Runner;
  leaseMs: number;
  /** Counts renewals. */
  beat: number;
  /** Both by the runner's own clock, so expiry never rests on them. */
  queuedAt: number;
  renewedAt: number;
}

export function queueSchema(): z.ZodMiniType<Ticket[]> {
  const text = z.optional(z.string());
  const time = z.number().check(z.gte(-8.64e15), z.lte(8.64e15));
  const runner = z.object({ host: z.string(), pid: z.int().check(z.gte(0)), machine: text, started: text });
  const leaseMs = z.number().check(z.gt(0));
  return z.array(z.object({ token: z.string(), runner, leaseMs, beat: z.int(), queuedAt: time, renewedAt: time }));
}

/**
 * Shares of a lease. The holder gives up before others take over, which allows for clocks that run at different
 * rates, and they take over early enough to be at work when the lease ends.
 */
export const LEASE_SHARE = { retry: 0.05, renew: 0.25, trust: 0.8, expire: 0.9 } as const;

interface Sighting {
  beat: number;
  at: number;
  silentMs: number;
}

/** Judges tickets by how long this runner has watched them go unrenewed. */
export class TicketWatch {
  private sightings = new Map<string, Sighting>();

  constructor(private readonly clock: Clock) {}

  /** Notes a queue that was just read, and gives the tickets that may still have a runner behind them. */
  live(queue: readonly Ticket[]): Ticket[] {
    const [before, at] = [this.sightings, this.clock.now()];
    this.sightings = new Map();
    return queue.filter(({ token, beat, leaseMs, runner }) => {
      const last = before.get(token);
      // One step counts for only so much, in case the clock was set forward.
      const stepMs = last ? Math.min(Math.max(at - last.at, 0), leaseMs * LEASE_SHARE.renew) : 0;
      const silentMs = last?.beat === beat ? last.silentMs + stepMs : 0;
      this.sightings.set(token, { beat, at, silentMs });
      return silentMs < leaseMs * LEASE_SHARE.expire && !isSeenDead(runner);
    });
  }
}

/** Looks often at first, when a short hold is about to end, and then twenty times a lease or more. */
export function pollDelayMs(waitedMs: number, { leaseMs }: Ticket): number {
  return Math.ceil(Math.max(4, Math.min(waitedMs / 8, leaseMs / 20, 1000)));
}
