import { watchResilience } from "./admission.js";
import { balance } from "./balance.js";
import { buildModel } from "./build-model.js";
import { evacuate, isLeaving } from "./evacuate.js";
import { Evenness } from "./evenness.js";
import { Itinerary } from "./itinerary.js";
import type { Model } from "./model.js";
import { seededRandom } from "./random.js";
import { brokenRules, excesses, refusalsReader } from "./reasons.js";
import { repairRules, repairSpread } from "./repair.js";
import { resilienceOf } from "./resilience.js";
import type { Breach, Move, Rebalance, RebalanceOptions, Snapshot, Unplaced } from "./types.js";
import { validate } from "./validate.js";

function findStuck({ nodes, units }: Model): Unplaced[] {
  const open = nodes.filter((node) => node.closed !== "being drained");
  const refusals = refusalsReader(open, "could take it, but maxMoves is reached");
  return units.filter(isLeaving).flatMap((unit) => {
    const anchor = unit.vms.find((vm) => vm.movable === false);
    return unit.vms.map((vm) => {
      if (!anchor) return { name: vm.name, reasons: refusals(unit) };
      const reason =
        vm.movable === false
          ? "the VM cannot be moved"
          : `the VM is kept together with ${anchor.name}, which cannot be moved`;
      return { name: vm.name, reasons: Object.fromEntries(open.map((node) => [node.name, reason])) };
    });
  });
}

function findBreaches({ nodes }: Model): Breach[] {
  return nodes.flatMap((node) => [
    ...excesses(node).map((reason) => ({ host: node.name, reason })),
    ...node.units.flatMap((unit) =>
      brokenRules(unit, node).map((reason) => ({ host: node.name, name: unit.vms[0].name, reason })),
    ),
  ]);
}

function planRound(model: Model, movesLeft: number, options: RebalanceOptions): Itinerary {
  const { effort = "quick" } = options;
  const plan = new Itinerary(movesLeft);
  if (options.drain) evacuate(model, plan, effort, seededRandom(options.seed));
  else {
    repairRules(model, plan);
    if (options.tolerate) plan.guard(watchResilience(model, options));
    repairSpread(model, plan);
    if (options.balance !== false) balance(model, plan, effort);
    plan.shorten();
  }
  return plan;
}

/**
 * Plans the moves that repair broken rules and even the load, or with `drain` those that empty hosts.
 * No move overfills a host or breaks a hard rule, and unless `maxMoves` cut it short, a second call plans nothing.
 *
 * @example
 * ```ts
 * import { planRebalance, type Snapshot } from "drover/placement";
 * declare const snapshot: Snapshot;
 *
 * for (const { name, from, to } of planRebalance(snapshot, { maxMoves: 10 }).moves) console.log(name, from, to);
 * ```
 * @throws ValidationError with every fault of the snapshot and the options.
 */
export function planRebalance(snapshot: Snapshot, options: RebalanceOptions = {}): Rebalance {
  validate("rebalance", snapshot, options);
  const { maxMoves = Number.POSITIVE_INFINITY } = options;
  const moves: Move[] = [];
  const why: string[] = [];
  const hostOf = new Map<string, string>();
  let { vms } = snapshot;
  let model = buildModel(snapshot, options);
  const before = new Evenness(model.nodes).imbalance;
  // The last round is the very plan that a second call would make, and it is empty.
  for (;;) {
    const { trips } = planRound(model, maxMoves - moves.length, options);
    if (trips.length === 0) break;
    for (const trip of trips) {
      for (const { name } of trip.unit.vms) {
        moves.push({ name, from: trip.from.name, to: trip.to.name });
        why.push(trip.why);
        hostOf.set(name, trip.to.name);
      }
    }
    vms = vms.map((vm) => (hostOf.has(vm.name) ? { ...vm, host: hostOf.get(vm.name) } : vm));
    model = buildModel({ hosts: snapshot.hosts, vms }, options);
  }
  const after = new Evenness(model.nodes).imbalance;
  // A drain lets a VM leave the ones that it is kept with, but being apart from them is still a breach.
  const atRest = options.drain ? buildModel({ hosts: snapshot.hosts, vms }, { ...options, drain: [] }) : model;
  const result = { moves, why, stuck: findStuck(model), breaches: findBreaches(atRest), before, after };
  return options.tolerate ? { ...result, resilience: resilienceOf(model, options) } : result;
}
