import type { HookContext } from "../base/call.js";
import type { Clock } from "../base/clock.js";
import type { DroverError } from "../base/errors.js";
import type { HealthCheck, RolloutEvent, RolloutHook, RolloutPolicy } from "./policy.js";

export interface ChangeContext extends HookContext {
  /**
   * For a change that may have waited or retried: call it just before taking the item down. It judges the floor again
   * if the last judgement is old, and throws if there is no room or the run has stopped.
   * Let that through, and the item is queued again.
   */
  assertRoom(): Promise<void>;
}

/** One run of the executor. Its caller has validated the policy and resolved the budget. */
export interface RolloutJob<T> {
  items: readonly T[];
  /** They count towards the floor and are not changed. */
  bystanders?: readonly T[] | undefined;
  floor: number;
  /** The last entry repeats. Unless `policy.serial` is given, changes that are not disruptive ignore them. */
  batches: readonly number[];
  /** Its timings, hooks, order and failure rules. The probe that runs is `health`, below. */
  policy: RolloutPolicy<T>;
  /** The platform's fresh view: is each running? `undefined` for unknown, which is neither available nor down. */
  observe?: ((items: T[], signal: AbortSignal) => Promise<readonly (boolean | undefined)[]>) | undefined;
  health?: HealthCheck<T> | undefined;
  /** How long `health` itself may take, where the policy does not say. */
  healthPatienceMs?: number | undefined;
  /** Text to end the error of a failed gate with. It must not reject. */
  evidence?: ((item: T) => Promise<string>) | undefined;
  /** For errors. */
  nameOf?: ((item: T) => string | undefined) | undefined;
  /** By default true. */
  isDisruptive?: ((item: T) => boolean) | undefined;
  /** Left pending by an earlier run. */
  isUnfinished?: ((item: T) => boolean) | undefined;
  /** A delete or a stop: it has no gate and never counts again. */
  staysDown?: ((item: T) => boolean) | undefined;
  /** Whether `before` and `after` run; by default true. Live changes spend no budget, so they must not drain. */
  usesHooks?: ((item: T) => boolean) | undefined;
  /** Records the intent, before `before`. It runs again if the item has to wait for the floor after that. */
  prepare?: RolloutHook<T> | undefined;
  change: (item: T, context: ChangeContext) => unknown;
  /** After the gate, before `after`. */
  confirm?: RolloutHook<T> | undefined;
  /** After `after`, for an item that is done. */
  commit?: RolloutHook<T> | undefined;
  /** Under `onFailure: "revert"`, when the change or its gate failed. The gate and `after` follow. */
  revert?: RolloutHook<T> | undefined;
  /** The most items in flight. */
  concurrency?: number | undefined;
  /** Throws if this runner may no longer act. Called before each start, change and revert. */
  assertActive?: (() => void) | undefined;
  clock: Clock;
  signal?: AbortSignal | undefined;
  onEvent?: ((event: RolloutEvent<T>) => void) | undefined;
}

export interface Failure {
  error: unknown;
  /** It is back as it was, and passed the gate again. */
  reverted: boolean;
  /** Why it is not, if that was tried. */
  revertError?: unknown;
}

/** `skipped`: `change` was never called. `unknown`: it was, and the run was aborted before the item was through. */
export type Outcome = { status: "done" | "skipped" | "unknown" } | ({ status: "failed" } & Failure);

export interface Stop {
  reason: "failures" | "floor" | "declined" | "aborted" | "inactive" | "callback";
  error: DroverError;
}

export interface RolloutAccount<T> {
  /** One for each item, in the order that they were given. */
  outcomes: ({ item: T } & Outcome)[];
  /** Absent if the run reached its end, with failures within `maxFailures`. */
  stopped?: Stop;
}
