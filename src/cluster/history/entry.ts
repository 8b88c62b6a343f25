import * as z from "zod/mini";
import type { ErrorCode } from "../../base/errors.js";
import type { Json } from "../../base/json.js";
import type { Change } from "../../model/change.js";
import type { Step } from "../../plan/plan.js";
import type { Outcome, StepResult } from "../result.js";

/** One step of an operation, as the history keeps it. */
export interface HistoryStep extends Pick<Step, "fleet" | "key" | "host" | "changes" | "downtime" | "loses"> {
  /** An `Action`, or a later kind of step. */
  action: string;
  /** `unknown` until the operation has ended. */
  outcome: Outcome;
  errorCode?: ErrorCode;
}

/** One operation that changed something. Plain JSON. Errors are kept as codes, since a message may quote a secret. */
export interface HistoryEntry {
  /** Rises by one with each entry. */
  id: number;
  /** The method that was called, such as `"apply"` or `"snapshots.restore"`. */
  operation: string;
  /** The runner's user and machine, as `user@host`. */
  who: string;
  note: string | null;
  fleets: string[];
  /** The hosts and the key that the call named. */
  hosts: string[];
  key: string | null;
  /** In ISO 8601, by the runner's clock. */
  startedAt: string;
  endedAt: string | null;
  /** `interrupted`: its runner died, or could not write how it ended. */
  outcome: "running" | "done" | "failed" | "interrupted";
  errorCode?: ErrorCode;
  steps: HistoryStep[];
  /** How many more steps there were than an entry holds. */
  omittedSteps: number;
}

/** An entry in the store. While it has not ended, `lock` is held by its runner. */
export interface StoredEntry extends HistoryEntry {
  lock?: { name: string; heldAt: number };
}

export const MOST_ENTRIES = 300;
export const LONGEST_NOTE = 1000;
const MOST_STEPS = 200;
const MOST_CHANGES = 20;
const LONGEST_VALUE = 200;

// Only what the filters read is checked, so that an entry of a later release still shows.
export const storedEntrySchema = z.looseObject({
  id: z.number(),
  fleets: z.array(z.string()),
  startedAt: z.string(),
  steps: z.array(z.looseObject({ changes: z.array(z.looseObject({})) })),
  lock: z.optional(z.object({ name: z.string(), heldAt: z.number() })),
}) as z.ZodMiniType as z.ZodMiniType<StoredEntry>;

const shorten = (value: Json): Json => (JSON.stringify(value).length > LONGEST_VALUE ? "(too long to keep)" : value);

function toHistoryStep(step: Step & Partial<StepResult>): HistoryStep {
  const { action, fleet, key, host, downtime, loses, outcome = "unknown", error } = step;
  const changes = step.changes
    .slice(0, MOST_CHANGES)
    .map(({ field, from, to }): Change => ({ field, from: shorten(from), to: shorten(to) }));
  return { action, fleet, key, host, changes, downtime, loses, outcome, ...(error && { errorCode: error.code }) };
}

/** As many steps as an entry holds, in their order. Those that failed or lost data are the last to be left out. */
export function keepSteps(
  steps: readonly (Step & Partial<StepResult>)[],
): Pick<HistoryEntry, "steps" | "omittedSteps"> {
  const weight = ({ error, loses }: Step & Partial<StepResult>): number => (error ? 2 : loses.length > 0 ? 1 : 0);
  const kept = new Set(steps.toSorted((a, b) => weight(b) - weight(a)).slice(0, MOST_STEPS));
  return { steps: steps.filter((step) => kept.has(step)).map(toHistoryStep), omittedSteps: steps.length - kept.size };
}
