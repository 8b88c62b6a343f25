import { admit, watchResilience } from "./admission.js";
import { buildModel } from "./build-model.js";
import { loadOf, type Model, type Node, shareOf, type Unit } from "./model.js";
import { boundFirst, hardestFirst } from "./order.js";
import { closeHosts, firstFit, fitTheRest } from "./pack.js";
import { seededRandom } from "./random.js";
import { refusalsReader } from "./reasons.js";
import { resilienceOf } from "./resilience.js";
import { othersNear } from "./rules.js";
import { filterReason, placeAtRandom, placeByCustom, placeByRank, placeInTurn, toCandidate } from "./strategies.js";
import type { Placement, PlacementVm, PlaceOptions, Snapshot, StrategyName } from "./types.js";
import { validate } from "./validate.js";

interface Outcome {
  /** What a custom filter, or `tolerate`, said of each host. */
  filtered?: Map<Unit, Map<string, string>>;
  after?: string | undefined;
}

const CHOSEN_AS: Record<StrategyName | "custom", string> = {
  "least-loaded": "the least loaded host that fits",
  "round-robin": "the next host in turn that fits",
  random: "drawn from the hosts that fit",
  pack: "keeps the hosts in use few",
  custom: "the strategy's best host that fits",
};

function runStrategy(model: Model, units: readonly Unit[], options: PlaceOptions): Outcome {
  const { strategy = "least-loaded", effort = "quick" } = options;
  if (typeof strategy !== "string") {
    const custom = typeof strategy === "function" ? { score: strategy } : strategy;
    return { filtered: placeByCustom(model, hardestFirst(model, units), custom) };
  }
  const random = seededRandom(options.seed);
  const outcome: Outcome = {};
  if (strategy === "pack") firstFit(model, units);
  else if (strategy === "random") placeAtRandom(model, hardestFirst(model, units), random);
  else if (strategy === "least-loaded") placeByRank(model, hardestFirst(model, units), loadOf);
  else outcome.after = placeInTurn(model, boundFirst(units), options.after);
  fitTheRest(model, units, effort, random);
  if (strategy === "pack") closeHosts(model, units, effort, random);
  return outcome;
}

function runWithin(model: Model, units: readonly Unit[], options: PlaceOptions): Outcome {
  const watch = watchResilience(model, options);
  const { filtered = new Map(), after } = runStrategy(model, units, options);
  const custom = typeof options.strategy === "object" ? options.strategy : {};
  const allows = (unit: Unit, node: Node): boolean =>
    !custom.filter || filterReason(custom, unit, toCandidate(node)) === undefined;
  return { filtered: new Map([...filtered, ...admit(model, units, { watch, allows })]), after };
}

const percent = (amount: number, capacity: number): number => Math.round(100 * shareOf(amount, capacity));

function explainer({ nodes }: Model, chosenAs: string): (unit: Unit, node: Node) => string {
  const usual = nodes.map(
    ({ cpus, memoryMiB, capacity }) =>
      `${chosenAs}; it ends at ${percent(cpus, capacity.cpus)}% CPU and ${percent(memoryMiB, capacity.memoryMiB)}% memory`,
  );
  return (unit, node) => {
    if (unit.demands.pins.length > 0) return `pinned to ${node.name}`;
    const partner = unit.kin.find((other) => other.node === node);
    if (partner) return `kept together with ${partner.vms[0].name}`;
    const text = usual[node.index] ?? chosenAs;
    const shared = unit.memberships.find((membership) => othersNear(unit, membership, node) > 0)?.tally;
    return shared
      ? `${text}; it shares its ${shared.zoning.label ?? "host"} with others of group ${shared.group}`
      : text;
  };
}

/**
 * Chooses a host for every VM that has none, and moves no other. The same input gives the same result.
 *
 * @example
 * ```ts
 * import { place } from "drover/placement";
 *
 * const { assignments, unplaced } = place({
 *   hosts: [{ name: "hv1", cpus: 16, memoryMiB: 65_536, diskGiB: 900 }],
 *   vms: [{ name: "db", cpus: 4, memoryMiB: 16_384, diskGiB: 200 }],
 * });
 * ```
 * @throws ValidationError with every fault of the snapshot and the options.
 */
export function place(snapshot: Snapshot, options: PlaceOptions = {}): Placement {
  validate("place", snapshot, options);
  const { strategy = "least-loaded" } = options;
  const model = buildModel(snapshot, options);
  const units = model.units.some((unit) => unit.node) ? model.units.filter((unit) => !unit.node) : model.units;
  const { filtered, after } = (options.tolerate ? runWithin : runStrategy)(model, units, options);

  const explain = explainer(model, CHOSEN_AS[typeof strategy === "string" ? strategy : "custom"]);
  const refusals = refusalsReader(model.nodes, "is refused by the strategy's filter");
  const result: Placement = { assignments: [], why: [], unplaced: [], ...(after === undefined ? {} : { after }) };
  const report = ({ name }: PlacementVm, unit: Unit): void => {
    if (unit.node) {
      result.assignments.push({ name, host: unit.node.name });
      result.why.push(explain(unit, unit.node));
    } else {
      const said = filtered?.get(unit);
      result.unplaced.push({
        name,
        reasons: said ? { ...refusals(unit), ...Object.fromEntries(said) } : refusals(unit),
      });
    }
  };
  // Units are in the order of their first VMs, so only the later VMs of a unit need looking up.
  const followers = new Map(
    units.filter(({ vms }) => vms.length > 1).flatMap((unit) => unit.vms.slice(1).map((vm) => [vm, unit] as const)),
  );
  let next = 0;
  for (const vm of snapshot.vms) {
    const unit = vm.host == null ? (followers.get(vm) ?? units[next++]) : undefined;
    if (unit) report(vm, unit);
  }
  if (options.tolerate) result.resilience = resilienceOf(model, options);
  return result;
}
