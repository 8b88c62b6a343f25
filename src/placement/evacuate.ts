import { Evenness } from "./evenness.js";
import type { Itinerary } from "./itinerary.js";
import { checkpoint, type Model, type Node, put, type Unit } from "./model.js";
import { hardestFirst } from "./order.js";
import { fitTheRest } from "./pack.js";
import type { Random } from "./random.js";
import { bestTarget } from "./repair.js";
import { accepts } from "./rules.js";
import type { Effort } from "./types.js";

export const isLeaving = (unit: Unit): boolean => unit.node?.closed === "being drained";

/** Where each unit would best end up, as if all left at once. The model is left as it was. */
function destinations(
  model: Model,
  units: readonly Unit[],
  effort: Effort,
  random: Random,
): Map<Unit, Node | undefined> {
  const restore = checkpoint(units);
  const origins = new Map(units.map((unit) => [unit, unit.node]));
  for (const unit of units) put(unit, undefined);
  for (const [unit, from] of origins) put(unit, from && bestTarget(new Evenness(model.nodes), unit, from)?.node);
  fitTheRest(model, units, effort, random);
  const chosen = new Map(units.map((unit) => [unit, unit.node]));
  restore();
  return chosen;
}

/** Moves what it can off the drained hosts, and nothing else. */
export function evacuate(model: Model, plan: Itinerary, effort: Effort, random: Random): void {
  const units = hardestFirst(
    model,
    model.units.filter((unit) => unit.movable && isLeaving(unit)),
  );
  const chosen = destinations(model, units, effort, random);
  const sweep = (targetOf: (unit: Unit, from: Node) => Node | undefined): boolean => {
    const planned = plan.trips.length;
    for (const unit of units) {
      const from = unit.node;
      const to = from && isLeaving(unit) && plan.allows(unit) ? targetOf(unit, from) : undefined;
      if (to && accepts(to, unit)) plan.add(unit, to, `empties ${from?.name}`);
    }
    return plan.trips.length > planned;
  };
  // A unit may have to wait for a member of its group to leave the rack first, or go elsewhere if that one cannot.
  while (
    sweep((unit) => chosen.get(unit)) ||
    sweep((unit, from) => bestTarget(new Evenness(model.nodes), unit, from)?.node)
  );
}
