import { planRebalance } from "../../placement/rebalance.js";
import type { Breach, Effort, PlaceOptions } from "../../placement/types.js";
import { describeResilience, resilienceOptions } from "../state/resilience.js";
import { boardOf, type Leg, legsOf } from "./board.js";
import { type HostWork, moveNodes, workOf } from "./moves.js";
import type { Roster } from "./roster.js";

export interface RebalanceRequest {
  maxMoves: number;
  balance: boolean | undefined;
  effort: Effort | undefined;
  allowRestart: boolean;
  placement: PlaceOptions;
}

export interface RebalanceWork extends HostWork {
  breaches: Breach[];
}

/** Repairs and evens each platform on its own, since no VM moves between two. */
export function planMoves(roster: Roster, request: RebalanceRequest): RebalanceWork {
  const { maxMoves, effort, allowRestart, placement } = request;
  // Evening the load would undo what packing is for.
  const balance = request.balance ?? placement.strategy !== "pack";
  const legs: Leg[] = [];
  const breaches: Breach[] = [];
  const warnings: string[] = [];
  for (const platform of roster.world.platforms.values()) {
    const board = boardOf(platform, roster, placement, allowRestart);
    const plan = planRebalance(board, {
      ...resilienceOptions(platform, placement),
      balance,
      effort,
      maxMoves: maxMoves - legs.length,
    });
    legs.push(...legsOf(board, roster, plan.moves, plan.why));
    breaches.push(...plan.breaches);
    if (plan.resilience) warnings.push(...describeResilience(plan.resilience));
    for (const { host, reason } of platform.silent)
      warnings.push(`${host ?? platform.name} does not answer, and is left out: ${reason}`);
    for (const { host, name, reason } of plan.breaches) {
      const guest = name === undefined ? undefined : board.members.get(name)?.guest;
      const fixed = guest && board.fixed.get(guest);
      warnings.push(
        `Not repaired${name ? ` for ${name}` : ""} on ${host}: ${reason}${fixed ? `. It stays, as ${fixed}` : ""}.`,
      );
    }
  }
  const concerns = legs.map(({ member }) => member.guest);
  return { ...workOf(roster, moveNodes(roster, legs), { warnings, concerns }), breaches };
}
