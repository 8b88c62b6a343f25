import { planMaintenance } from "../../placement/maintenance.js";
import { floorsOn } from "../state/resilience.js";
import { boardOf } from "./board.js";
import { type DrainRequest, type DrainWork, type Itinerary, planDrain } from "./drain.js";
import type { Roster } from "./roster.js";

export interface WavesRequest extends Omit<DrainRequest, "itinerary"> {
  atOnce: number | "auto";
}

/** Hosts to empty together, and where their VMs are meant to go. */
export interface WaveOutline {
  hosts: readonly string[];
  itinerary: Itinerary;
}

/** Hosts that only the options of a drain can empty come last, one by one. With `atOnce` 1, the order given is kept. */
function outlineWaves(roster: Roster, { hosts, atOnce, placement }: WavesRequest): WaveOutline[] {
  const outlines: WaveOutline[] = [];
  const left = new Set(hosts);
  for (const platform of roster.world.platforms.values()) {
    const own = hosts.filter((host) => left.has(host) && platform.hosts.some(({ name }) => name === host));
    if (own.length === 0) continue;
    const board = boardOf(platform, roster, placement, true);
    const stop = board.vms
      .filter(({ movable, pin, host }) => movable === false || pin === host)
      .map(({ name }) => name);
    const options = { ...board.constraints, hosts: own, atOnce, stop, floors: floorsOn(platform) };
    for (const wave of planMaintenance({ hosts: board.hosts, vms: board.vms }, options).waves) {
      const itinerary = wave.moves.map(({ name, to }) => [board.members.get(name)?.uid ?? name, to] as const);
      outlines.push({ hosts: wave.hosts, itinerary: new Map(itinerary) });
      for (const host of wave.hosts) left.delete(host);
    }
  }
  outlines.push(...[...left].map((host) => ({ hosts: [host], itinerary: new Map() })));
  const position = ({ hosts: [host = ""] }: WaveOutline): number => hosts.indexOf(host);
  return atOnce === 1 ? outlines.sort((a, b) => position(a) - position(b)) : outlines;
}

export const oneByOne = ({ hosts, itinerary }: WaveOutline): WaveOutline[] =>
  hosts.map((host) => ({ hosts: [host], itinerary }));

/** Plays a round of maintenance through: each wave's drain, on the cluster as the waves before it will have left it. */
export function* planWaves(start: Roster, request: WavesRequest): Generator<WaveOutline & { drain: DrainWork }> {
  const queue = outlineWaves(start, request);
  let roster = start;
  for (let wave = queue.shift(); wave; wave = queue.shift()) {
    const drain = planDrain(roster, { ...request, ...wave });
    if (drain.plan.blocked.length > 0 && wave.hosts.length > 1) queue.unshift(...oneByOne(wave));
    else {
      yield { hosts: wave.hosts, itinerary: drain.itinerary, drain };
      roster = roster.after(drain.itinerary);
    }
  }
}
