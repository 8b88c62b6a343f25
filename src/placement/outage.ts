import { type Model, type Node, put, type Unit } from "./model.js";
import type { PlacementVm } from "./types.js";

/** Takes the hosts out of service and their units off them while `work` runs, and then puts everything back. */
export function duringOutage<T>(down: readonly Node[], work: (homes: ReadonlyMap<Unit, Node>) => T): T {
  const homes = new Map(down.flatMap((node) => node.units.map((unit) => [unit, node] as const)));
  const before = down.map(({ closed }) => closed);
  for (const node of down) node.closed = "being drained";
  for (const unit of [...homes.keys()].reverse()) put(unit, undefined);
  try {
    return work(homes);
  } finally {
    for (const [unit, node] of homes) put(unit, node);
    for (const [index, node] of down.entries()) node.closed = before[index];
  }
}

/** Whether the unit cannot be anywhere but on the hosts that are out of service. */
export const isAnchored = ({ nodeByName }: Model, { movable, demands }: Unit): boolean =>
  !movable || demands.pins.some((pin) => nodeByName.get(pin)?.closed === "being drained");

/** The first floor that would not hold without `down`, in words. A group that loses no running member is not judged. */
export function brokenFloor(
  { units }: Model,
  down: readonly PlacementVm[],
  floors: Readonly<Record<string, number>> = {},
  isPresent: (unit: Unit) => boolean,
): string | undefined {
  const hit = new Set(down.flatMap(({ group, stopped }) => (group != null && !stopped ? group : [])));
  for (const group of hit) {
    const floor = Object.hasOwn(floors, group) ? (floors[group] ?? 0) : 0;
    if (floor === 0) continue;
    let left = 0;
    for (const unit of units) {
      for (const vm of unit.vms) if (vm.group === group && !vm.stopped && isPresent(unit) && !down.includes(vm)) left++;
    }
    if (left < floor) return `group ${group} would have ${left} running, and its floor is ${floor}`;
  }
  return undefined;
}
