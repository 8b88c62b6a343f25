import { DroverError, isDroverError, messageOf } from "../base/errors.js";
import { plural } from "../base/text.js";
import { parseDuration } from "../base/units.js";
import { resolveAmount } from "./budget.js";
import type { Outcome, RolloutJob, Stop } from "./job.js";
import type { Happening } from "./policy.js";

/** An item or a bystander, and what the run knows of it. */
export interface Member<T> {
  readonly item: T;
  readonly disruptive: boolean;
  outcome: Outcome;
  /** In flight or gone for good, so it is not looked at. */
  withdrawn: boolean;
  /** Between `before` and `after`: however healthy, it does not count. */
  drained: boolean;
  /** Whether it counted as available when last seen. */
  available: boolean;
  /** Since when every look has found it healthy. */
  healthySince: number | undefined;
  /** Every look of this run has found it down, so changing it takes nothing away. */
  alwaysDown: boolean | undefined;
}

export interface Timings {
  intervalMs: number;
  healthTimeoutMs: number;
  minReadyMs: number;
  floorTimeoutMs: number;
  /** For one call of `health`. */
  probeTimeoutMs: number;
}

const PROBE_PATIENCE_MS = 30_000;

function readTimings<T>({ policy, healthPatienceMs = 0 }: RolloutJob<T>): Timings {
  const { health, healthInterval = "1s", healthTimeout = "5m", minReady = "0s", floorTimeout = healthTimeout } = policy;
  const healthTimeoutMs = parseDuration(healthTimeout);
  const ownTimeoutMs = typeof health === "object" && health.timeout ? parseDuration(health.timeout) : healthPatienceMs;
  return {
    intervalMs: parseDuration(healthInterval),
    healthTimeoutMs,
    minReadyMs: parseDuration(minReady),
    floorTimeoutMs: parseDuration(floorTimeout),
    probeTimeoutMs: Math.min(healthTimeoutMs, Math.max(PROBE_PATIENCE_MS, healthTimeoutMs / 5, ownTimeoutMs)),
  };
}

/** The state that the scheduler and the members in flight share. */
export class Run<T> {
  readonly timings: Timings;
  readonly changing: Member<T>[];
  readonly everyone: Member<T>[];
  stopped: Stop | undefined;
  done = 0;
  private available: number;
  private failures = 0;
  private readonly maxFailures: number;

  constructor(readonly job: RolloutJob<T>) {
    const enrol = (item: T, disruptive: boolean): Member<T> => ({
      item,
      disruptive,
      outcome: { status: "skipped" },
      withdrawn: false,
      drained: false,
      available: true,
      healthySince: Number.NEGATIVE_INFINITY,
      alwaysDown: undefined,
    });
    this.timings = readTimings(job);
    this.changing = job.items.map((item) => enrol(item, job.isDisruptive?.(item) ?? true));
    this.everyone = this.changing.concat((job.bystanders ?? []).map((item) => enrol(item, false)));
    this.available = this.everyone.length;
    this.maxFailures = resolveAmount(job.policy.maxFailures ?? 0, job.items.length, "down");
  }

  /** Whether anything can tell a healthy member from one that is not. */
  get canSee(): boolean {
    return this.job.observe !== undefined || this.job.health !== undefined;
  }

  namesOf(members: readonly Member<T>[]): string[] {
    return members.flatMap(({ item }) => this.job.nameOf?.(item) ?? []);
  }

  setAvailable(member: Member<T>, available: boolean): void {
    this.available += Number(available) - Number(member.available);
    member.available = available;
  }

  /** Starts nothing more. The first reason stands. */
  stop(reason: Stop["reason"], error: DroverError): void {
    this.stopped ??= { reason, error };
  }

  /** Stops the run if this runner may no longer act. */
  isActive(): boolean {
    try {
      this.job.assertActive?.();
      return true;
    } catch (cause) {
      this.stop("inactive", isDroverError(cause) ? cause : new DroverError("lease-lost", messageOf(cause), { cause }));
      return false;
    }
  }

  fail(member: Member<T>, error: unknown): void {
    member.outcome = { status: "failed", error, reverted: false };
    member.healthySince = undefined;
    if (++this.failures > this.maxFailures) {
      const message =
        `The rollout stopped after ${plural(this.failures, "failure")}, with maxFailures at ${this.maxFailures}. ` +
        `Fix the cause and run it again. The last failure: ${[...this.namesOf([member]), messageOf(error)].join(": ")}`;
      this.stop("failures", new DroverError("rollout-failed", message, { cause: error }));
    }
    this.emit({ type: "failed", item: member.item, error });
  }

  emit(happening: Happening<T>): void {
    const { onEvent, floor, items } = this.job;
    if (!onEvent) return;
    // A faulty listener must not leave a member half changed.
    try {
      const event = { available: this.available, floor, done: this.done, total: items.length, ...happening };
      Promise.resolve(onEvent(event)).catch(() => {});
    } catch {}
  }
}
