import * as z from "zod/mini";
import { DroverError, type Problem, ValidationError } from "../base/errors.js";
import { isPlainObject, sameJson } from "../base/json.js";
import { parse } from "../base/schema.js";
import { type Change, worstDowntime } from "../model/change.js";
import { describeLoss, type Loss, lossesBeyond, lossesOf } from "../model/loss.js";
import { onlySchema } from "./fleet/only.js";
import { formatOfPlan, PLAN_FORMAT, type Plan, type Step } from "./plan.js";
import { appendTo } from "./state/world.js";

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
      sets: z.optional(z.record(text, z.unknown())),
    }),
  ),
  rollouts: z.array(z.object({ group: maybeText, floor: z.number(), window: z.optional(z.number()) })),
});

/** Checks a plan that may have been saved and read back. */
export function readPlan(plan: unknown): Plan {
  const { version, only }: Partial<Plan> = isPlainObject(plan) ? plan : {};
  const format = formatOfPlan({ only });
  if (typeof version === "number" && version > format) {
    throw new DroverError(
      "newer-format",
      `The plan has format ${version}, from a newer Drover. Upgrade, or plan again.`,
    );
  }
  parse(z.extend(planSchema, { version: z.literal(format), only: z.optional(onlySchema) }), plan, "The reviewed plan");
  return plan as Plan;
}

/** The result of a dry run that was reviewed, if one is given, as a plan. */
export const readRehearsal = (result: Pick<Plan, "steps"> | undefined): Plan | undefined =>
  result === undefined ? undefined : readPlan({ version: PLAN_FORMAT, rollouts: [], ...result });

function unreviewedLosses(reviewed: Step, step: Step): Loss[] {
  // The first release took a VM that is built again to lose everything, and said so only in words.
  const losesAll = reviewed.action === "create" && reviewed.loses.length > 0 && !reviewed.losses;
  return losesAll ? [] : lossesBeyond(lossesOf(step), reviewed);
}

/** The fields that `step` sets otherwise than was reviewed. A plan of the first release binds only its `changes`. */
function unreviewedFields(reviewed: Step, step: Step, isFinishing: boolean): string[] {
  const { sets } = reviewed;
  const isReviewed = ({ field, to }: Change): boolean =>
    field === "unfinished" ||
    (isFinishing && (field === "state" || (sets !== undefined && field in sets && sameJson(sets[field], to)))) ||
    reviewed.changes.some((change) => change.field === field && sameJson(change.to, to));
  const fields = step.changes.filter((change) => !isReviewed(change)).map(({ field }) => field);
  // A change may do less than was reviewed. A new VM that lacks a setting is another VM.
  const isNew = step.action === "create" || step.action === "adopt";
  if (isNew) fields.push(...(["name", "group"] as const).filter((field) => step[field] !== reviewed[field]));
  if (!sets) return fields;
  const bound = Object.keys({ ...(isNew && sets), ...step.sets });
  fields.push(...bound.filter((field) => !sameJson(sets[field], step.sets?.[field])));
  const isDropped = ({ field }: Change): boolean => !step.changes.some((change) => change.field === field);
  if (step.action === "create") fields.push(...reviewed.changes.filter(isDropped).map(({ field }) => field));
  return fields;
}

/** How a step goes beyond a reviewed one of the same key. */
function excessOver(reviewed: Step, step: Step): string[] {
  if (reviewed.uid !== null && reviewed.uid !== step.uid) return ["another VM has its key"];
  // A step that an earlier run of this plan began may show as a lesser one, which finishes it.
  const isLesser = step.action === "update" && reviewed.action !== "delete";
  if (step.action !== reviewed.action && !isLesser) return [describe(step)];
  const isFinishing = step.changes.some(({ field }) => field === "unfinished");
  const choosesHost = step.action === "create" || (step.action === "migrate" && !isFinishing);
  const isDowntimeReviewed =
    worstDowntime(step.downtime, reviewed.downtime) === reviewed.downtime ||
    (isFinishing && reviewed.action === "create") ||
    // A move that leaves its VM stopped comes with an update that says so. The first release restarted it in between.
    (step.action === "migrate" && reviewed.downtime === "restart");
  return [
    ...new Set(unreviewedFields(reviewed, step, isFinishing)),
    ...(choosesHost && reviewed.host !== null && reviewed.host !== step.host ? [`host ${step.host}`] : []),
    ...(isDowntimeReviewed ? [] : [`downtime ${step.downtime}`]),
    ...unreviewedLosses(reviewed, step).map((loss) => `loses ${describeLoss(loss)}`),
  ];
}

const describe = ({ action, changes, downtime, loses }: Step): string =>
  [action, ...changes.map(({ field }) => field), `downtime ${downtime}`, ...loses.map((loss) => `loses ${loss}`)].join(
    ", ",
  );

/** Refuses a fresh plan that does more than the reviewed one. Doing less is fine. */
export function assertWithinReview(plan: Pick<Plan, "steps" | "rollouts">, reviewed: Plan): void {
  const byKey = new Map<string, Step[]>();
  for (const step of reviewed.steps) appendTo(byKey, `${step.fleet}\0${step.key}`, step);
  const problems = plan.steps.flatMap((step): Problem[] => {
    const excesses = byKey.get(`${step.fleet}\0${step.key}`)?.map((allowed) => excessOver(allowed, step)) ?? [];
    const [least = [describe(step)]] = excesses.sort((a, b) => a.length - b.length);
    const message = `It now needs more than was reviewed (${least.join(", ")}). Plan again.`;
    return least.length > 0 ? [{ path: step.key, message }] : [];
  });
  for (const { group, floor, window } of plan.rollouts) {
    const promised = reviewed.rollouts.find((rollout) => rollout.group === group);
    const refuse = (fault: string): unknown =>
      problems.push({ path: group ?? "rollout", message: `${fault}. Plan again.` });
    if (!promised) continue;
    if (floor < promised.floor) refuse(`The floor is now ${floor}, not ${promised.floor}`);
    else if (promised.window > 0 && window > promised.window)
      refuse(`${window} may now be down at once, not ${promised.window}`);
  }
  if (problems.length > 0) throw new ValidationError("The reviewed plan", problems, "plan-changed");
}
