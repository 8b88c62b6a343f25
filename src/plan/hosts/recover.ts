import { pendingMove } from "../../model/pending.js";
import { finishMoveTask } from "../fleet/tasks.js";
import { freeRollout, type WorkNode } from "../graph.js";
import type { Blocked } from "../plan.js";
import { type PowerTask, stepFor } from "../task.js";
import { gatedRollout, type HostWork, revivalNode, workOf } from "./moves.js";
import type { Present, Roster } from "./roster.js";

/** A VM by its lasting identity. */
export interface VmName {
  fleet: string;
  uid: string;
}

/** Finishes the migrations that were cut off, as far as both of their hosts answer. Until then no plan can be trusted. */
export function planUnfinished(roster: Roster): HostWork {
  const answering = new Set([...roster.world.platforms.values()].flatMap(({ hosts }) => hosts.map(({ name }) => name)));
  const nodes: WorkNode[] = [];
  const blocked: Blocked[] = [];
  for (const member of roster.present) {
    const { from, to, resume } = pendingMove(member.guest.mark) ?? {};
    const finish = finishMoveTask(member);
    if (!finish || roster.isHandsOff(member) || !answering.has(from ?? "") || !answering.has(to ?? "")) continue;
    if (resume && roster.paceOf(member).isBlind) {
      const reason = `A move that restarts it was cut off. Give the fleet "${member.fleet}" in the option fleets, or apply it.`;
      blocked.push({ key: member.key, reason });
    } else {
      const rollout = resume ? gatedRollout(roster, finish) : freeRollout(member.fleet, finish.step.group, [finish]);
      nodes.push({ needs: [], rollout });
    }
  }
  return workOf(roster, nodes, { blocked });
}

function startTask(member: Present): PowerTask {
  const changes = member.guest.state === "running" ? [] : [{ field: "state", from: member.guest.state, to: "running" }];
  const step = stepFor(member, { action: "update", changes, reason: "it ran before its host's maintenance" });
  return { kind: "power", change: "start", step, member, disruptive: false, hooks: true };
}

/**
 * Starts `vms`, apart from any that an apply has declared as stopped meanwhile. A VM that its host has started by itself
 * must still pass its gate, and be put back in service.
 */
export function planRevival(roster: Roster, vms: readonly VmName[]): HostWork {
  const uids = new Set(vms.map(({ uid }) => uid));
  const back = roster.present.filter(
    (it) => uids.has(it.uid) && !it.guest.mark.rules.stopped && !roster.isHandsOff(it),
  );
  const blocked = vms.flatMap(({ fleet, uid }): Blocked[] => {
    const presence = roster.censuses.get(fleet)?.byUid.get(uid);
    return presence && "reason" in presence ? [{ key: presence.record?.mark.key ?? uid, reason: presence.reason }] : [];
  });
  const warnings: string[] = [];
  const nodes = back.map((member) => revivalNode(roster, startTask(member), warnings));
  return workOf(roster, nodes, { blocked, warnings });
}
