import { plural } from "../base/text.js";
import { type Budget, choicesFor, crampedGroup, scarceResource, searchExactly } from "./exact.js";
import { loadOf, type Model, type Node, put, type Unit } from "./model.js";
import { hardestFirst } from "./order.js";
import { fitTheRest } from "./pack.js";
import { seededRandom } from "./random.js";
import { amount, NOUNS, refusal } from "./reasons.js";
import { placeByRank } from "./strategies.js";

/** Why some VMs have no hosts. Unless it `isCertain`, the search gave up before it had tried everything. */
export interface Obstacle {
  reason: string;
  isCertain: boolean;
}

const HOSTS_QUOTED = 3;
// What a heuristic search counts as, against the budget.
const SQUEEZE_WORK_A_UNIT = 2000;

function whyNowhere(unit: Unit, nodes: readonly Node[]): string {
  const reasons = nodes.slice(0, HOSTS_QUOTED).map((node) => `${node.name}: ${refusal(unit, node)}`);
  if (nodes.length > HOSTS_QUOTED) reasons.push(`and ${plural(nodes.length - HOSTS_QUOTED, "other host")}`);
  return `no other host can take ${unit.vms[0].name}${reasons.length > 0 ? ` (${reasons.join(". ")})` : ""}`;
}

/** What rules every arrangement out at a glance. */
function plainObstacle(units: readonly Unit[], nodes: readonly Node[]): string | undefined {
  const choices = choicesFor(units, nodes);
  const homeless = units.find((unit) => choices.get(unit)?.length === 0);
  if (homeless) return whyNowhere(homeless, nodes);
  const scarce = scarceResource(choices);
  if (scarce) {
    const { resource, need, room } = scarce;
    const lack = `they need ${amount(resource, need)}, and the hosts that could take them have ${amount(resource, room)} free`;
    return `there is not enough ${NOUNS[resource]} for the VMs: ${lack}`;
  }
  const cramped = crampedGroup(choices);
  return (
    cramped && `too few ${cramped.zoning.label ?? "host"}s are left for group ${cramped.group}, which must be spread`
  );
}

/**
 * Places every one of `units`, which have no host, or none of them. No other unit moves. `budget` is charged for all
 * but the first, greedy try, and `most` limits what this call takes of it.
 */
export function rehouse(
  model: Model,
  units: readonly Unit[],
  { budget, most, rankOf = loadOf }: { budget: Budget; most: number; rankOf?: (node: Node) => number },
): Obstacle | undefined {
  const ordered = hardestFirst(model, units);
  const isPlaced = (): boolean => units.every((unit) => unit.node);
  const clear = (): void => {
    for (const unit of units) put(unit, undefined);
  };
  placeByRank(model, ordered, rankOf);
  if (isPlaced()) return undefined;

  clear();
  const nodes = model.nodes.filter((node) => node.closed !== "being drained");
  const reason = plainObstacle(ordered, nodes);
  if (reason !== undefined) return { reason, isCertain: true };
  if (budget.left > 0) {
    budget.left -= SQUEEZE_WORK_A_UNIT * units.length;
    placeByRank(model, ordered, rankOf);
    fitTheRest(model, units, "quick", seededRandom());
    if (isPlaced()) return undefined;
    clear();
  }

  const allowed = Math.min(most, budget.left);
  const own = { left: allowed };
  const outcome = searchExactly(ordered, nodes, own);
  budget.left -= allowed - own.left;
  if (outcome) return undefined;
  const vms = plural(units.flatMap((unit) => unit.vms).length, "VM");
  return outcome === false
    ? { reason: `there is room in total, but no arrangement of the ${vms} fits the other hosts`, isCertain: true }
    : { reason: `no arrangement of the ${vms} was found, and none could be ruled out`, isCertain: false };
}
