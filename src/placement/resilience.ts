import { buildModel } from "./build-model.js";
import type { Budget } from "./exact.js";
import { lossesOf, MOST_LOSSES } from "./losses.js";
import type { Model, Node, Unit } from "./model.js";
import { brokenFloor, duringOutage, isAnchored } from "./outage.js";
import { rehouse } from "./rehouse.js";
import type { Effort, Resilience, ResilienceOptions, Scenario, Snapshot } from "./types.js";
import { validate } from "./validate.js";

/** The work for one loss that a greedy try does not settle. All losses together get twenty times as much. */
const WORK: Record<Effort, number> = { quick: 1e6, thorough: 3e7 };

export const budgetFor = ({ effort = "quick" }: ResilienceOptions): Budget => ({ left: 20 * WORK[effort] });

/** What becomes of the VMs of some hosts if those are lost. The model is left as it was. */
export function playLoss(model: Model, down: readonly Node[], options: ResilienceOptions, budget: Budget): Scenario {
  const hosts = down.map(({ name }) => name);
  return duringOutage(down, (homes): Scenario => {
    const isLost = (unit: Unit): boolean => isAnchored(model, unit) || unit.vms.some((vm) => vm.failover === false);
    const moving = [...homes.keys()].filter((unit) => !isLost(unit));
    const lostVms = [...homes.keys()].filter(isLost).flatMap(({ vms }) => vms);
    const lost = lostVms.map(({ name }) => name);
    const floor = brokenFloor(model, lostVms, options.floors, (unit) => unit.node !== undefined || homes.has(unit));
    const obstacle = rehouse(model, moving, { budget, most: WORK[options.effort ?? "quick"] });
    const assignments = moving.flatMap(({ vms, node }) =>
      node ? vms.map(({ name }) => ({ name, host: node.name })) : [],
    );
    const reason = floor ?? obstacle?.reason ?? null;
    const verdict = reason === null ? "safe" : floor !== undefined || obstacle?.isCertain ? "unsafe" : "undecided";
    return { hosts, verdict, assignments, lost, reason };
  });
}

export const describeScenario = ({ hosts, reason }: Scenario): string => `without ${hosts.join(" and ")}, ${reason}`;

/** A survivor can be in a VM's way in another host of its rack, so losing fewer hosts can be worse than losing more. */
function smallerLosses(model: Model, { tolerate }: ResilienceOptions): Node[][] {
  const reachesAcrossHosts = ({ kin, memberships }: Unit): boolean =>
    kin.length > 0 || memberships.some(({ tally }) => tally.hard && tally.zoning.label !== undefined);
  if (!tolerate || "label" in tolerate || !model.units.some(reachesAcrossHosts)) return [];
  const sizes = Array.from({ length: Math.min(tolerate.hosts, model.nodes.length) - 1 }, (_, index) => index + 1);
  return sizes.flatMap((hosts) => lossesOf(model, { hosts }).losses);
}

export function resilienceOf(model: Model, options: ResilienceOptions): Resilience {
  const { losses, areAll } = lossesOf(model, options.tolerate ?? { hosts: 1 });
  const budget = budgetFor(options);
  const play = (down: Node[]): Scenario => playLoss(model, down, options, budget);
  const isNotSafe = ({ verdict }: Scenario): boolean => verdict !== "safe";
  let scenarios = losses.map(play);
  if (!scenarios.some(isNotSafe))
    scenarios = scenarios.concat(smallerLosses(model, options).map(play).filter(isNotSafe));
  const worst = scenarios.find(({ verdict }) => verdict === "unsafe") ?? scenarios.find(isNotSafe);
  if (worst) return { verdict: worst.verdict, reason: describeScenario(worst), scenarios };
  if (areAll) return { verdict: "safe", reason: null, scenarios };
  return { verdict: "undecided", reason: `only ${MOST_LOSSES} of the possible losses were tried`, scenarios };
}

/**
 * Says whether the cluster can lose any one host, or whatever `tolerate` names, and start that host's VMs on the
 * others. `"safe"` always comes with a placement that proves it, and `"unsafe"` is always certain.
 *
 * @example
 * ```ts
 * import { checkResilience, type Snapshot } from "drover/placement";
 * declare const snapshot: Snapshot;
 *
 * const { verdict, reason } = checkResilience(snapshot, { tolerate: { label: "rack" } });
 * ```
 * @throws ValidationError with every fault of the snapshot and the options.
 */
export function checkResilience(snapshot: Snapshot, options: ResilienceOptions = {}): Resilience {
  validate("resilience", snapshot, options);
  return resilienceOf(buildModel(snapshot, options), options);
}
