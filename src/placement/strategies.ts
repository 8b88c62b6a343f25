import { DroverError } from "../base/errors.js";
import { HostTree } from "./host-tree.js";
import { loadOf, type Model, type Node, put, type Unit } from "./model.js";
import { pickFrom, type Random } from "./random.js";
import { costOf, leastCrowding } from "./rules.js";
import type { Candidate, CustomStrategy } from "./types.js";

/** Puts each unit in turn on the host that ranks lowest among the least crowded that can take it. */
export function placeByRank(model: Model, units: readonly Unit[], rankOf: (node: Node) => number): void {
  const tree = new HostTree(model.nodes, rankOf);
  for (const unit of units) {
    const [pin] = unit.demands.pins;
    const node = pin === undefined ? tree.choose(unit) : model.nodeByName.get(pin);
    if (!node || (pin !== undefined && costOf(unit, node) === Number.POSITIVE_INFINITY)) continue;
    put(unit, node);
    tree.changed(node);
  }
}

/** The nodes that can take `unit` with the least crowding. */
export function leastCrowded(nodes: readonly Node[], unit: Unit): Node[] {
  let least = Number.MAX_VALUE;
  let best: Node[] = [];
  for (const node of nodes) {
    const cost = costOf(unit, node);
    if (cost < least) [least, best] = [cost, [node]];
    else if (cost === least) best.push(node);
  }
  return best;
}

/** Returns the host that had the last turn. A unit that has no choice of host uses up no turn. */
export function placeInTurn(
  { nodes, nodeByName }: Model,
  units: readonly Unit[],
  after: string | undefined,
): string | undefined {
  let last = after === undefined ? undefined : nodeByName.get(after);
  for (const unit of units) {
    const floor = leastCrowding(unit);
    const start = (last?.index ?? -1) + 1;
    let least = Number.POSITIVE_INFINITY;
    let best: Node | undefined;
    for (let step = 0; step < nodes.length && least > floor; step++) {
      const node = nodes[(start + step) % nodes.length];
      const cost = node ? costOf(unit, node) : least;
      if (cost < least) [least, best] = [cost, node];
    }
    put(unit, best);
    if (best && unit.demands.pins.length + unit.kin.length === 0) last = best;
  }
  return last?.name;
}

const DRAWS = 16;

export function placeAtRandom({ nodes }: Model, units: readonly Unit[], random: Random): void {
  for (const unit of units) {
    const floor = leastCrowding(unit);
    for (let draw = 0; draw < DRAWS && !unit.node; draw++) {
      const node = pickFrom(nodes, random);
      if (node && costOf(unit, node) <= floor) put(unit, node);
    }
    if (!unit.node) put(unit, pickFrom(leastCrowded(nodes, unit), random));
  }
}

export function toCandidate({ host, capacity, cpus, memoryMiB, diskGiB, units }: Node): Candidate {
  const free = {
    cpus: Math.max(0, capacity.cpus - cpus),
    memoryMiB: Math.max(0, capacity.memoryMiB - memoryMiB),
    diskGiB: Math.max(0, capacity.diskGiB - diskGiB),
  };
  const vmCount = units.reduce((sum, unit) => sum + unit.vms.length, 0);
  return { ...host, capacity: { ...capacity }, used: { cpus, memoryMiB, diskGiB }, free, vmCount };
}

function badAnswer(part: string, expected: string, vm: string, host: string): DroverError {
  const message = `The strategy's ${part} gave no usable answer for ${vm} on ${host}. Return ${expected}, and not a promise.`;
  return new DroverError("invalid-input", message, { vm, host });
}

export function filterReason({ filter }: CustomStrategy, unit: Unit, candidate: Candidate): string | undefined {
  for (const vm of filter ? unit.vms : []) {
    const answer: unknown = filter?.(candidate, vm);
    if (answer === true) continue;
    if (!answer) return "is refused by the strategy's filter";
    if (typeof answer === "string") return answer;
    throw badAnswer("filter", "true, false or a reason", vm.name, candidate.name);
  }
  return undefined;
}

function scoreOf({ score }: CustomStrategy, unit: Unit, candidate: Candidate): number {
  return unit.vms.reduce((sum, vm) => {
    const answer: unknown = score ? score(candidate, vm) : 0;
    if (typeof answer === "number" && !Number.isNaN(answer)) return sum + answer;
    throw badAnswer("score", "a number", vm.name, candidate.name);
  }, 0);
}

/** Returns what the filter said of each host, for the units that found none. */
export function placeByCustom(
  { nodes }: Model,
  units: readonly Unit[],
  strategy: CustomStrategy,
): Map<Unit, Map<string, string>> {
  const refused = new Map<Unit, Map<string, string>>();
  for (const unit of units) {
    const reasons = new Map<string, string>();
    const passed = nodes.filter((node) => {
      if (costOf(unit, node) === Number.POSITIVE_INFINITY) return false;
      const reason = strategy.filter && filterReason(strategy, unit, toCandidate(node));
      if (reason !== undefined) reasons.set(node.name, reason);
      return reason === undefined;
    });
    let best: { node: Node; score: number } | undefined;
    for (const node of leastCrowded(passed, unit)) {
      const score = scoreOf(strategy, unit, toCandidate(node));
      if (!best || score > best.score || (score === best.score && loadOf(node) < loadOf(best.node)))
        best = { node, score };
    }
    if (best) put(unit, best.node);
    else refused.set(unit, reasons);
  }
  return refused;
}
