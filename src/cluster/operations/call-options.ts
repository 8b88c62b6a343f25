import * as z from "zod/mini";
import { fields, parse } from "../../base/schema.js";
import type { Claimant } from "../../model/owners.js";
import type { Plan } from "../../plan/plan.js";

/** What an operation with a dry run takes. */
export interface ReviewOptions {
  /** The result of a dry run that was reviewed. Anything more than its steps is refused. */
  plan?: Pick<Plan, "steps"> | undefined;
}

export const word = z.string().check(z.minLength(1));
export const flag = z.optional(z.boolean());

export const reviewShape = { dryRun: flag, plan: z.optional(z.unknown()) };

export const ownerShape = { owner: z.optional(word), stack: z.optional(word), takeOver: flag };

export const claimantOf = ({ owner, stack, takeOver }: Partial<Claimant>): Claimant | undefined =>
  owner === undefined ? undefined : { owner, stack, takeOver };

/** Refuses a misspelt option: `dryrun` must not turn a rehearsal into the real thing. */
export function checkOptions(operation: string, options: unknown, shape: z.core.$ZodLooseShape = {}): void {
  const signal = z.custom((value) => typeof Object(value).aborted === "boolean", { error: "Expected an AbortSignal." });
  parse(fields({ ...shape, signal: z.optional(signal) }), options, `The call to ${operation}`);
}
