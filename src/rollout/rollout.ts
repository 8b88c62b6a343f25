import * as z from "zod/mini";
import { type Clock, systemClock } from "../base/clock.js";
import { DroverError, type Problem, ValidationError } from "../base/errors.js";
import { callback, check, fields } from "../base/schema.js";
import { shared } from "../base/signals.js";
import { resolveBudget } from "./budget.js";
import { runRollout } from "./executor.js";
import type { RolloutAccount } from "./job.js";
import type { HealthCheck, RolloutEvent, RolloutHook, RolloutPolicy } from "./policy.js";
import { rolloutPolicyShape } from "./policy-schema.js";
import { type Dial, runProbe } from "./probe.js";

/** A policy, and what {@link rollout} needs beside it. */
export interface RolloutOptions<T> extends RolloutPolicy<T> {
  /** Undoes the change of one item. Required with `onFailure: "revert"`. */
  revert?: RolloutHook<T>;
  /** Opens the connections of an `http` or `tcp` probe. Required if the probe has `via`. */
  dial?: Dial;
  clock?: Clock;
  signal?: AbortSignal;
  /** Told of each item's progress. What it throws is ignored. */
  onEvent?: (event: RolloutEvent<T>) => void;
}

/** What became of each item. Every item is in one list, in the order that it was given. */
export interface RolloutResult<T> {
  done: T[];
  /** `reverted` is set on one that is back as it was and healthy, `revertError` on one where that was tried in vain. */
  failed: { item: T; error: unknown; reverted?: true; revertError?: unknown }[];
  /** Never changed. */
  skipped: T[];
  /** Their change had begun when the rollout was aborted. */
  unknown: T[];
}

/** A rollout that stopped before its end. `code` is `rollout-failed`, `floor` or `aborted`. */
export class RolloutError<T = unknown> extends DroverError {
  override readonly name: string = "RolloutError";
  readonly result: RolloutResult<T>;

  constructor(reason: DroverError, result: RolloutResult<T>) {
    super(reason.code, reason.message, { cause: reason.cause });
    this.result = result;
  }
}

const hasMethod = (name: string) => (value: unknown) => typeof Object(value)[name] === "function";

const optionsSchema = fields({
  ...rolloutPolicyShape,
  revert: z.optional(callback()),
  dial: z.optional(callback()),
  onEvent: z.optional(callback()),
  clock: z.optional(z.custom(hasMethod("setTimer"), { error: "Expected a clock, such as virtualClock()." })),
  signal: z.optional(z.custom(hasMethod("addEventListener"), { error: "Expected an AbortSignal." })),
});

function addressOf(item: unknown): string | undefined {
  const address: unknown = typeof item === "string" ? item : Object(item).address;
  return typeof address === "string" ? address : undefined;
}

function nameOf(item: unknown): string | undefined {
  const name: unknown = typeof item === "number" ? String(item) : Object(item).name;
  return typeof name === "string" ? name : addressOf(item);
}

function findProblems<T>(items: readonly T[], change: unknown, options: RolloutOptions<T>): Problem[] {
  const { problems } = check(optionsSchema, options);
  const add = (path: string, message: string): number => problems.push({ path, message });
  const { health, onFailure, revert, dial }: RolloutOptions<T> = options ?? {};
  if (!Array.isArray(items)) add("items", "Expected a list.");
  if (typeof change !== "function") add("change", "Expected a function.");
  if (onFailure === "revert" && !revert)
    add("revert", 'onFailure is "revert", so give a function that undoes a change.');
  if (typeof health !== "object" || health === null || !Array.isArray(items)) return problems;
  if (health.via && !dial) add("health.via", "Outside a cluster, give a dial function that opens the connection.");
  items.forEach((item, index) => {
    if (typeof item !== "string" && !("address" in Object(item))) {
      add(`items[${index}]`, "A probe needs an item that has an address, or is one. Or give health as a function.");
    }
  });
  return problems;
}

function summarise<T>({ outcomes }: RolloutAccount<T>): RolloutResult<T> {
  const result: RolloutResult<T> = { done: [], failed: [], skipped: [], unknown: [] };
  for (const outcome of outcomes) {
    if (outcome.status === "failed") {
      const { status: _, reverted, ...failure } = outcome;
      result.failed.push(reverted ? { ...failure, reverted } : failure);
    } else result[outcome.status].push(outcome.item);
  }
  return result;
}

/**
 * Calls `change` on each item, never taking down more than the policy allows. It resolves if every item was tried and
 * failures stayed within `maxFailures`; otherwise it rejects with a {@link RolloutError} that has the `result`.
 *
 * @example
 * ```ts
 * import { rollout } from "drover";
 * declare function upgrade(server: string): Promise<void>;
 *
 * await rollout(["192.0.2.11", "192.0.2.12"], upgrade, { minAvailable: 1, health: { tcp: { port: 5432 } } });
 * ```
 */
export async function rollout<T>(
  items: readonly T[],
  change: RolloutHook<T>,
  options: RolloutOptions<T> = {},
): Promise<RolloutResult<T>> {
  const problems = findProblems(items, change, options);
  if (problems.length > 0) throw new ValidationError("The rollout", problems);
  const budget = resolveBudget(options, { size: items.length, changing: items.length, surge: null });
  if ("refusal" in budget) throw new ValidationError("The rollout", [{ path: "", message: budget.refusal }]);

  const { health: given, revert, dial, clock = systemClock, signal, onEvent } = options;
  const health: HealthCheck<T> | undefined =
    typeof given === "object" ? (item, { signal }) => runProbe(given, addressOf(item), { clock, signal, dial }) : given;
  const account = await runRollout({
    ...budget,
    items,
    policy: options,
    health,
    nameOf,
    change: (item, { signal }) => change(item, { signal }),
    revert,
    clock,
    signal: shared(signal),
    onEvent,
  });
  const result = summarise(account);
  if (account.stopped) throw new RolloutError(account.stopped.error, result);
  return result;
}
