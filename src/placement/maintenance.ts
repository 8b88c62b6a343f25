import { buildModel } from "./build-model.js";
import type { Trip } from "./itinerary.js";
import { bulkOf, loadOf, type Model, type Node, put, shareOf, type Unit } from "./model.js";
import type { Maintenance, MaintenanceOptions, Resources, Snapshot, Wave } from "./types.js";
import { validate } from "./validate.js";
import { planWave, polishWave, type Round } from "./wave.js";

const WORK = 3e6;
const MOST_HOSTS_PASSED_OVER = 12;
const MOST_VMS_FOR_TRIALS = 1000;
const SECOND_MOVE_COSTS = [0.02, 0.06];

/** Sorts the hosts that a wave is drawn from: the lowest go first. */
type Order = (node: Node, model: Model) => number;

const sizeOf = (size: Resources, { typical }: Model): number => bulkOf({ ...size, diskGiB: 0 }, typical) / 2;
const largestOn: Order = ({ units }, model) => units.reduce((most, unit) => Math.max(most, sizeOf(unit, model)), 0);
const fewestVms: Order = (node, model) => node.units.length / (sizeOf(node.capacity, model) || 1);

/** Small VMs fill the gaps on other hosts, and a full host takes no gaps out of service. */
const ORDERS_WHEN_TIGHT: readonly Order[] = [
  fewestVms,
  largestOn,
  ({ cpus, memoryMiB, capacity }) => -Math.abs(shareOf(cpus, capacity.cpus) - shareOf(memoryMiB, capacity.memoryMiB)),
  (node) => -loadOf(node),
  (node, model) => largestOn(node, model) - sizeOf(node.capacity, model),
];

/** One way of choosing waves. */
interface Approach {
  /** The most hosts in the first wave. All of its VMs must move twice, so the largest wave is not always the best. */
  firstWave: number;
  /** Each gives a wave, and the one that takes the most capacity is chosen. */
  orders: readonly Order[];
  /** What a VM that will have to move again counts against that capacity, in average hosts. */
  secondMove?: number;
}

/** As many of the hosts, in this order, as can be emptied together. */
function largestWave(round: Round, queue: readonly Node[], most: number): { nodes: Node[]; trips: Trip[] } {
  let [nodes, trips, rest] = [[] as Node[], [] as Trip[], queue];
  for (let passed = 0; rest.length > 0 && nodes.length < most && passed < MOST_HOSTS_PASSED_OVER; ) {
    let [fitting, limit] = [0, Math.min(rest.length, most - nodes.length)];
    // Once one host has been passed over, few more will fit.
    for (let count = passed === 0 ? limit : 1; fitting < limit; count = Math.ceil((fitting + limit) / 2)) {
      const planned = planWave(round, [...nodes, ...rest.slice(0, count)]);
      if (typeof planned === "string") limit = count - 1;
      else [fitting, trips] = [count, planned];
    }
    [nodes, rest] = [[...nodes, ...rest.slice(0, fitting)], rest.slice(fitting + 1)];
    if (nodes.length > 0) passed++;
  }
  return { nodes, trips };
}

const toWave = (hosts: readonly Node[], trips: readonly Trip[]): Wave => ({
  hosts: hosts.toSorted((a, b) => a.index - b.index).map(({ name }) => name),
  moves: trips.flatMap(({ unit, from, to }) => unit.vms.map(({ name }) => ({ name, from: from.name, to: to.name }))),
});

function planWaves(model: Model, options: MaintenanceOptions, approach: Approach): Maintenance {
  const { hosts, atOnce = "auto" } = options;
  const chosen = hosts ? [...new Set(hosts)].flatMap((name) => model.nodeByName.get(name) ?? []) : model.nodes;
  const waiting = new Set(chosen);
  const stopped = new Set(options.stop);
  const stays = ({ vms }: Unit): boolean => vms.some(({ name }) => stopped.has(name));
  const round: Round = { model, options, waiting, stays, budget: { left: WORK } };
  const most = atOnce === "auto" ? Number.POSITIVE_INFINITY : atOnce;

  const waves: Wave[] = [];
  const waveBy = (order: Order): { nodes: Node[]; trips: Trip[]; worth: number }[] => {
    round.budget.left = WORK;
    const ranks = new Map([...waiting].map((node) => [node, order(node, model)]));
    const queue = [...waiting].sort((a, b) => (ranks.get(a) ?? 0) - (ranks.get(b) ?? 0));
    const { nodes, trips: found } = largestWave(
      round,
      queue,
      waves.length === 0 ? Math.min(most, approach.firstWave) : most,
    );
    if (nodes.length === 0) return [];
    const trips = polishWave(round, nodes, found);
    const capacity = nodes.reduce((sum, node) => sum + sizeOf(node.capacity, model), 0);
    const secondMoves = trips.filter(({ to }) => waiting.has(to)).length;
    return [{ nodes, trips, worth: capacity - secondMoves * (approach.secondMove ?? 0) }];
  };
  while (waiting.size > 0) {
    const [wave] = approach.orders.flatMap(waveBy).sort((a, b) => b.worth - a.worth);
    if (!wave) break;
    for (const { unit, to } of wave.trips) put(unit, to);
    for (const node of wave.nodes) waiting.delete(node);
    waves.push(toWave(wave.nodes, wave.trips));
  }
  const left = [...waiting].map((node) => {
    const reason = planWave(round, [node]);
    return { host: node.name, reason: typeof reason === "string" ? reason : "no way to empty it was found in time" };
  });
  return { waves, left };
}

/** In waves. One wave is worth as much as moving an eighth of the VMs once more. */
function costOf({ waves }: Maintenance, vms: number): number {
  return waves.length + waves.reduce((sum, { moves }) => sum + moves.length, 0) / Math.max(20, vms / 8);
}

/**
 * Divides hosts into as few waves as it can, each of which can be emptied and patched at one time. VMs go to hosts
 * that are patched already where they can, and do not move back.
 *
 * @example
 * ```ts
 * import { planMaintenance, type Snapshot } from "drover/placement";
 * declare const snapshot: Snapshot;
 *
 * const { waves, left } = planMaintenance(snapshot, { spread: "require", atOnce: 4 });
 * ```
 * @throws ValidationError with every fault of the snapshot and the options.
 */
export function planMaintenance(snapshot: Snapshot, options: MaintenanceOptions = {}): Maintenance {
  validate("maintenance", snapshot, options);
  const attempt = (approach: Approach): Maintenance => planWaves(buildModel(snapshot, options), options, approach);
  const firstWave = Number.POSITIVE_INFINITY;
  // One at a time, the hosts go in the order given.
  if (options.atOnce === 1) return attempt({ firstWave, orders: [() => 0] });
  const plain = attempt({ firstWave, orders: [fewestVms] });
  if (plain.waves.length + plain.left.length < 2 || snapshot.vms.length > MOST_VMS_FOR_TRIALS) return plain;
  const largest = plain.waves[0]?.hosts.length ?? 0;
  const smaller = new Set([0.8, 0.6].map((share) => Math.ceil(share * largest)).filter((size) => size < largest));
  const others = [
    ...SECOND_MOVE_COSTS.map((secondMove) => ({ firstWave, orders: ORDERS_WHEN_TIGHT, secondMove })),
    ...[...smaller].map((size) => ({ firstWave: size, orders: [fewestVms] })),
  ];
  const { length } = snapshot.vms;
  const isBetter = (a: Maintenance, b: Maintenance): boolean =>
    (a.left.length - b.left.length || costOf(a, length) - costOf(b, length)) < 0;
  return others.map(attempt).reduce((best, other) => (isBetter(other, best) ? other : best), plain);
}
