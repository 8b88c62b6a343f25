import * as z from "zod/mini";
import { fields, parse } from "../../base/schema.js";
import type { Claimant } from "../../model/owners.js";

export const word = z.string().check(z.minLength(1));
export const flag = z.optional(z.boolean());

export const ownerShape = { owner: z.optional(word), stack: z.optional(word), takeOver: flag };

export const claimantOf = ({ owner, stack, takeOver }: Partial<Claimant>): Claimant | undefined =>
  owner === undefined ? undefined : { owner, stack, takeOver };

/** Refuses a misspelt option: `dryrun` must not turn a rehearsal into the real thing. */
export function checkOptions(operation: string, options: unknown, shape: z.core.$ZodLooseShape = {}): void {
  const signal = z.custom((value) => typeof Object(value).aborted === "boolean", { error: "Expected an AbortSignal." });
  parse(fields({ ...shape, signal: z.optional(signal) }), options, `The call to ${operation}`);
}
