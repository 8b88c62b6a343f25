import * as z from "zod/mini";
import { DroverError, type Problem, ValidationError } from "../base/errors.js";
import { isPlainObject, sameJson } from "../base/json.js";
import { parse } from "../base/schema.js";
import { worstDowntime } from "../model/change.js";
import { lossesBeyond, lossesOf } from "../model/loss.js";
import { PLAN_FORMAT, type Plan, type Step } from "./plan.js";
import { appendTo } from "./world.js";

const text = z.string();
const maybeText = z.nullable(text);
const planSchema = z.object({
  steps: z.array(
    z.object({
      action: z.enum(["create", "update", "replace", "migrate", "adopt", "delete"]),
      fleet: text,
      key: text,
      uid: maybeText,
      host: maybeText,
      changes: z.array(z.object({ field: text, to: z.unknown() })),
      downtime: z.enum(["none", "live", "restart", "stop"]),
      loses: z.array(text),
    }),
  ),
  rollouts: z.array(z.object({ group: maybeText, floor: z.number() })),
});

/** Checks a plan that may have been saved and read back. */
export function readPlan(plan: unknown): Plan {
  const version = isPlainObject(plan) ? plan.version : undefined;
  if (typeof version === "number" && version > PLAN_FORMAT) {
    throw new DroverError(
      "newer-format",
      `The plan has format ${version}, from a newer Drover. Upgrade, or plan again.`,
    );
  }
  parse(z.extend(planSchema, { version: z.literal(PLAN_FORMAT) }), plan, "The reviewed plan");
  return plan as Plan;
}

function coversLosses(reviewed: Step, step: Step): boolean {
  // The first release took a VM that is built again to lose everything, and said so only in words.
  const losesAll = reviewed.action === "create" && reviewed.loses.length > 0 && !reviewed.losses;
  return losesAll || lossesBeyond(lossesOf(step), reviewed).length === 0;
}

function covers(reviewed: Step, step: Step): boolean {
  if (reviewed.uid !== null && reviewed.uid !== step.uid) return false;
  // A step that an earlier run of this plan began may show as a lesser one, which finishes it.
  const isLesser = step.action === "update" && reviewed.action !== "delete";
  if (step.action !== reviewed.action && !isLesser) return false;
  const isFinishing = step.changes.some(({ field }) => field === "unfinished");
  const choosesHost = step.action === "create" || (step.action === "migrate" && !isFinishing);
  return (
    (!choosesHost || reviewed.host === null || reviewed.host === step.host) &&
    (worstDowntime(step.downtime, reviewed.downtime) === reviewed.downtime ||
      (isFinishing && reviewed.action === "create")) &&
    coversLosses(reviewed, step) &&
    step.changes.every(
      ({ field, to }) =>
        field === "unfinished" ||
        (field === "state" && isFinishing) ||
        reviewed.changes.some((change) => change.field === field && sameJson(change.to, to)),
    )
  );
}

const describe = ({ action, changes, downtime, loses }: Step): string =>
  [action, ...changes.map(({ field }) => field), `downtime ${downtime}`, ...loses.map((loss) => `loses ${loss}`)].join(
    ", ",
  );

/** Refuses a fresh plan that does more than the reviewed one. Doing less is fine. */
export function assertWithinReview(plan: Plan, reviewed: Plan): void {
  const byKey = new Map<string, Step[]>();
  for (const step of reviewed.steps) appendTo(byKey, `${step.fleet}\0${step.key}`, step);
  const problems: Problem[] = plan.steps
    .filter((step) => !byKey.get(`${step.fleet}\0${step.key}`)?.some((allowed) => covers(allowed, step)))
    .map((step) => ({
      path: step.key,
      message: `It now needs more than was reviewed (${describe(step)}). Plan again.`,
    }));
  for (const { group, floor } of plan.rollouts) {
    const promised = reviewed.rollouts.find((rollout) => rollout.group === group)?.floor ?? 0;
    if (floor < promised)
      problems.push({ path: group ?? "rollout", message: `The floor is now ${floor}, not ${promised}. Plan again.` });
  }
  if (problems.length > 0) throw new ValidationError("The reviewed plan", problems, "plan-changed");
}
