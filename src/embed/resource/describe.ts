import { formatPlan } from "../../plan/format.js";
import type { Plan, Step } from "../../plan/plan.js";

// Their values are Drover's own words, or names that the plan shows anyway.
const SHOWN = new Set(["host", "key", "state", "unfinished"]);

function withoutValues(step: Step): Step {
  const { action, fleet, key, name, group, uid, host, downtime, loses, impact } = step;
  const changes = step.changes.filter(({ field }) => SHOWN.has(field));
  const hidden = step.changes.filter(({ field }) => !SHOWN.has(field)).map(({ field }) => field);
  const reason = action === "create" || hidden.length === 0 ? null : `a change of ${hidden.join(", ")}`;
  return { action, fleet, key, name, group, uid, host, downtime, loses, impact, changes, reason };
}

/**
 * A plan as text for an engine's preview. It names the fields that change and leaves out their values, because no
 * engine tells a provider which are sensitive. The warnings are left to the context's `warn`.
 */
export const describePlan = (plan: Plan): string =>
  formatPlan(
    { ...plan, steps: plan.steps.map(withoutValues), blocked: [], warnings: [] },
    { color: false, width: Number.POSITIVE_INFINITY },
  );
