import { areAlike } from "./exact.js";
import { lossesOf } from "./losses.js";
import { loadOf, type Model, type Node, put, type Unit } from "./model.js";
import { hardestFirst } from "./order.js";
import { budgetFor, describeScenario, playLoss } from "./resilience.js";
import { costOf } from "./rules.js";
import type { ResilienceOptions } from "./types.js";

/** Why the model, as it is now, does not survive a loss that it did at first; `undefined` if it survives them all. */
export type Watch = () => string | undefined;

/** Losses that the cluster cannot survive to begin with are not held against a change. */
export function watchResilience(model: Model, options: ResilienceOptions): Watch {
  const budget = budgetFor(options);
  const { losses } = lossesOf(model, options.tolerate ?? { hosts: 1 });
  const survived = losses.filter((down) => playLoss(model, down, options, budget).verdict === "safe");
  return () => {
    for (const [index, down] of survived.entries()) {
      const scenario = playLoss(model, down, options, budget);
      if (scenario.verdict === "safe") continue;
      // The loss that refused this change is the likeliest to refuse the next.
      survived.unshift(...survived.splice(index, 1));
      return describeScenario(scenario);
    }
    return undefined;
  };
}

/** For each unit that was turned away, the reason of each host that had room for it. */
export type Refusals = Map<Unit, Map<string, string>>;

interface Admission {
  watch: Watch;
  /** Whether a strategy of the user's own lets the unit go there. */
  allows(unit: Unit, node: Node): boolean;
}

function admitInTurn(model: Model, units: readonly Unit[], admission: Admission, chosen?: Map<Unit, Node>): Refusals {
  const refusals: Refusals = new Map();
  for (const unit of units) put(unit, undefined);
  for (const unit of hardestFirst(model, units)) {
    const twin = [...refusals.keys()].findLast((other) => areAlike(unit, other));
    const reasons = new Map(twin && refusals.get(twin));
    const candidates = model.nodes
      .map((node) => ({ node, cost: costOf(unit, node), rank: node === chosen?.get(unit) ? -1 : loadOf(node) }))
      .filter(({ node, cost }) => Number.isFinite(cost) && !reasons.has(node.name) && admission.allows(unit, node))
      .sort((a, b) => a.cost - b.cost || a.rank - b.rank);
    for (const { node } of candidates) {
      put(unit, node);
      const reason = admission.watch();
      if (reason === undefined) break;
      put(unit, undefined);
      reasons.set(node.name, `would break tolerate: ${reason}`);
    }
    if (!unit.node && reasons.size > 0) refusals.set(unit, reasons);
  }
  return refusals;
}

/** Keeps a strategy's choices if the cluster stays resilient. If not, it moves the new units, or turns some away. */
export function admit(model: Model, units: readonly Unit[], admission: Admission): Refusals {
  if (admission.watch() === undefined) return new Map();
  const chosen = new Map(units.flatMap((unit) => (unit.node ? [[unit, unit.node] as const] : [])));
  const refusals = admitInTurn(model, units, admission, chosen);
  // An even load leaves the most room for a loss.
  return refusals.size === 0 ? refusals : admitInTurn(model, units, admission);
}
