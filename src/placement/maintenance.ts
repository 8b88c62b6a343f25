import { buildModel } from "./build-model.js";
import type { Trip } from "./itinerary.js";
import { bulkOf, type Model, type Node, put, type Unit } from "./model.js";
import type { Maintenance, MaintenanceOptions, Snapshot, Wave } from "./types.js";
import { validate } from "./validate.js";
import { planWave, type Round } from "./wave.js";

const WORK = 3e6;
const MOST_HOSTS_PASSED_OVER = 12;
const MOST_UNITS_FOR_TRIALS = 2000;

/** One way of choosing waves. */
interface Approach {
  /** The most hosts in the first wave. All of its VMs must move twice, so the largest wave is not always the best. */
  firstWave: number;
  /** Whether later waves begin with the fullest hosts. */
  isFullestFirst: boolean;
}

/** As many of the hosts, in this order, as can be emptied together. */
function largestWave(round: Round, queue: readonly Node[], most: number): Node[] {
  const fits = (hosts: Node[]): boolean => typeof planWave(round, hosts) !== "string";
  let [wave, rest] = [[] as Node[], queue];
  for (let passed = 0; rest.length > 0 && wave.length < most && passed < MOST_HOSTS_PASSED_OVER; ) {
    let [fitting, limit] = [0, Math.min(rest.length, most - wave.length)];
    // Once one host has been passed over, few more will fit.
    for (let count = passed === 0 ? limit : 1; fitting < limit; count = Math.ceil((fitting + limit) / 2)) {
      if (fits([...wave, ...rest.slice(0, count)])) fitting = count;
      else limit = count - 1;
    }
    [wave, rest] = [[...wave, ...rest.slice(0, fitting)], rest.slice(fitting + 1)];
    if (wave.length > 0) passed++;
  }
  return wave;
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
  const density = (node: Node): number =>
    node.units.length / (bulkOf({ ...node.capacity, diskGiB: 0 }, model.typical) || 1);

  const waves: Wave[] = [];
  while (waiting.size > 0) {
    const sign = waves.length > 0 && approach.isFullestFirst ? -1 : 1;
    // One at a time, the hosts go in the order given.
    const queue = most === 1 ? [...waiting] : [...waiting].sort((a, b) => sign * (density(a) - density(b)));
    round.budget.left = WORK;
    const wave = largestWave(round, queue, waves.length === 0 ? Math.min(most, approach.firstWave) : most);
    const finish = (isFinal: boolean): Trip[] | string => {
      round.budget.left = WORK;
      return planWave(round, wave, { isFinal });
    };
    const best = finish(true);
    const trips = typeof best === "string" ? finish(false) : best;
    if (wave.length === 0 || typeof trips === "string") break;
    for (const { unit, to } of trips) put(unit, to);
    for (const node of wave) waiting.delete(node);
    waves.push(toWave(wave, trips));
  }
  const left = [...waiting].map((node) => {
    const reason = planWave(round, [node]);
    return { host: node.name, reason: typeof reason === "string" ? reason : "no way to empty it was found in time" };
  });
  return { waves, left };
}

const movesIn = ({ waves }: Maintenance): number => waves.reduce((sum, { moves }) => sum + moves.length, 0);

const isBetter = (a: Maintenance, b: Maintenance): boolean =>
  (a.left.length - b.left.length || a.waves.length - b.waves.length || movesIn(a) - movesIn(b)) < 0;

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
  let best = attempt({ firstWave: Number.POSITIVE_INFINITY, isFullestFirst: false });
  const largest = best.waves[0]?.hosts.length ?? 0;
  if (options.atOnce === 1 || best.waves.length < 2 || snapshot.vms.length > MOST_UNITS_FOR_TRIALS) return best;
  for (const firstWave of new Set([1, 0.85, 0.7, 0.5].map((share) => Math.ceil(share * largest)))) {
    for (const isFullestFirst of firstWave === largest ? [true] : [false, true]) {
      const other = attempt({ firstWave, isFullestFirst });
      if (isBetter(other, best)) best = other;
    }
  }
  return best;
}
