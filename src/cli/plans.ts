// The command plans several fleets at once, and keeps them in one object that has the shape of a single fleet's.
import type { Blocked, Plan, PlannedRollout, Result } from "drover";

type OfFleet<T> = T & { fleet?: string };

/** A plan that a program saved has no `fleets`, and is of one fleet. */
export interface JointPlan extends Plan {
  fleets?: string[];
  blocked: OfFleet<Blocked>[];
  rollouts: OfFleet<PlannedRollout>[];
}

function joinNotes(parts: ReadonlyMap<string, Plan | Result>): Pick<JointPlan, "fleets" | "blocked" | "warnings"> {
  return {
    fleets: [...parts.keys()],
    blocked: [...parts].flatMap(([fleet, { blocked }]) => blocked.map((it) => ({ fleet, ...it }))),
    warnings: [...new Set([...parts.values()].flatMap(({ warnings }) => warnings))],
  };
}

/** `only`, and with it another format, comes with a single fleet. */
export function joinPlans(plans: ReadonlyMap<string, Plan>): JointPlan {
  const [first] = plans.values();
  return {
    ...(first as Plan),
    steps: [...plans.values()].flatMap(({ steps }) => steps),
    rollouts: [...plans].flatMap(([fleet, { rollouts }]) => rollouts.map((it) => ({ fleet, ...it }))),
    ...joinNotes(plans),
  };
}

export function splitPlan({ fleets, ...joint }: JointPlan): Map<string, Plan> {
  const names = fleets ?? new Set(joint.steps.map(({ fleet }) => fleet));
  const partOf = (name: string, index: number): [string, Plan] => {
    const own = <T>(items: OfFleet<T>[] = []): T[] => items.filter(({ fleet = name }) => fleet === name);
    const warnings = index === 0 ? (joint.warnings ?? []) : [];
    return [
      name,
      { ...joint, steps: own(joint.steps), blocked: own(joint.blocked), rollouts: own(joint.rollouts), warnings },
    ];
  };
  return new Map([...names].map(partOf));
}

export function joinResults(results: ReadonlyMap<string, Result>): Result {
  const all = [...results.values()];
  return {
    ...all[0],
    vms: all.flatMap(({ vms }) => vms),
    steps: all.flatMap(({ steps }) => steps),
    keptDisks: all.flatMap(({ keptDisks }) => keptDisks),
    ...joinNotes(results),
  };
}

/** The text of each fleet's part, under its name if there are several. */
export const showEach = <T>(parts: ReadonlyMap<string, T>, show: (part: T, title?: string) => string): string =>
  [...parts].map(([name, part]) => show(part, parts.size > 1 ? `Fleet ${name}` : undefined)).join("\n\n");
