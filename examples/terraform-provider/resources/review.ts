import type { Plan, Step } from "drover";

function summarize({ action, uid, changes, downtime, loses }: Step): string {
  const fields = action === "create" ? [] : changes.map(({ field }) => field);
  const facts = [
    [action, ...fields].join(" "),
    downtime !== "none" && `downtime: ${downtime}`,
    loses.length > 0 && `loses ${loses.join(", ")}`,
    uid !== null && `VM ${uid.slice(0, 8)}`,
  ];
  return facts.filter(Boolean).join("; ");
}

/**
 * The steps by key, without values. Terraform plans again when it applies, gives the provider nothing of the saved
 * plan, and stops if a known attribute differs. So this attribute is what binds an apply to the plan that was reviewed.
 */
export function toReviewedSteps(steps: readonly Step[]): Record<string, string> {
  const byKey = new Map<string, string[]>();
  for (const step of steps) byKey.set(step.key, [...(byKey.get(step.key) ?? []), summarize(step)]);
  return Object.fromEntries([...byKey].map(([key, texts]) => [key, texts.join(", then ")]));
}

/** Terraform plans fleets side by side, so each would choose the same free room. The hosts are chosen at the apply. */
export const withoutHosts = (plan: Plan): Plan => ({
  ...plan,
  steps: plan.steps.map((step) => (step.action === "create" ? { ...step, host: null } : step)),
});
