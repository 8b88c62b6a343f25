import { plural } from "../base/text.js";
import type { Amount, RolloutPolicy } from "./policy.js";

export type BudgetPolicy = Pick<RolloutPolicy<unknown>, "serial" | "minAvailable" | "maxUnavailable">;

export interface BudgetScope {
  /** The members that percentages are taken of. */
  size: number;
  /** How many are to be changed. */
  changing: number;
  /** How many of those go down and must come back. By default all. With none, no budget is refused. */
  disruptive?: number | undefined;
  /** Spares that may be added. A percentage rounds up. `null` where spares are no way out. */
  surge?: Amount | null | undefined;
}

/** A policy as whole numbers. */
export interface Budget {
  /** The fewest that must stay available. */
  floor: number;
  /** Each is finished before the next. A sliding window is one batch. */
  batches: number[];
  /** The most that are down at once. */
  window: number;
  /** The spares to add. */
  surge: number;
}

/** A count as it is, or a percentage of `total` in exact arithmetic. */
export function resolveAmount(amount: Amount, total: number, rounding: "up" | "down"): number {
  if (typeof amount === "number") return amount;
  const [whole, fraction = ""] = amount.slice(0, -1).split(".");
  const divisor = 100n * 10n ** BigInt(fraction.length);
  const product = BigInt(`${whole}${fraction}`) * BigInt(total);
  return Number((rounding === "up" ? product + divisor - 1n : product) / divisor);
}

/** The stricter of `minAvailable` and `maxUnavailable`, or 0 with neither. */
export function resolveFloor({ minAvailable = 0, maxUnavailable = "100%" }: BudgetPolicy, size: number): number {
  return Math.max(resolveAmount(minAvailable, size, "up"), size - resolveAmount(maxUnavailable, size, "down"));
}

function resolveBatches(policy: BudgetPolicy, size: number, changing: number): number[] {
  const slides = policy.minAvailable !== undefined || policy.maxUnavailable !== undefined;
  const sizes = [policy.serial ?? (slides ? changing : 1)].flat().map((entry) => resolveAmount(entry, size, "down"));
  const batches: number[] = [];
  for (let left = changing; left > 0; ) {
    const batch = Math.min(left, Math.max(1, sizes[batches.length] ?? sizes.at(-1) ?? 1));
    batches.push(batch);
    left -= batch;
  }
  return batches;
}

function explainRefusal(policy: BudgetPolicy, { size, surge }: BudgetScope, floor: number): string {
  const { minAvailable, maxUnavailable } = policy;
  const causes: string[] = [];
  const ways: string[] = [];
  if (minAvailable !== undefined && resolveFloor({ minAvailable }, size) >= size) {
    causes.push(`minAvailable ${minAvailable}`);
    ways.push(`lower minAvailable to ${Math.max(0, size - 1)}`);
  }
  if (maxUnavailable !== undefined && resolveFloor({ maxUnavailable }, size) >= size) {
    causes.push(`maxUnavailable ${maxUnavailable}`);
    ways.push("raise maxUnavailable to 1");
  }
  const options = [ways.join(" and ")];
  if (surge !== null) options.push(`set surge to ${floor - size + 1}`);
  if (resolveFloor(policy, size * 1000) < size * 1000) options.push("add members first");
  return (
    `With ${causes.join(" and ")}, ${floor} of ${plural(size, "member")} must stay available, ` +
    `so none can be taken down. To go on, ${options.join(", or ")}.`
  );
}

/** The whole numbers of a validated policy, rounded towards safety, or why it permits no progress. */
export function resolveBudget(policy: BudgetPolicy, scope: BudgetScope): Budget | { refusal: string } {
  const { size, changing, disruptive = changing } = scope;
  const floor = resolveFloor(policy, size);
  // More spares than would let every member go down at once hold nothing up.
  const useful = disruptive === 0 ? 0 : disruptive + Math.max(0, floor - size);
  const surge = Math.min(resolveAmount(scope.surge ?? 0, size, "up"), useful);
  const room = size + surge - floor;
  if (disruptive > 0 && room < 1) return { refusal: explainRefusal(policy, scope, floor) };
  const batches = resolveBatches(policy, size, changing);
  const largest = batches.reduce((most, batch) => Math.max(most, batch), 0);
  return { floor, batches, window: Math.max(0, Math.min(room, largest)), surge };
}
