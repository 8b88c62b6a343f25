import type { Takeover } from "../../drivers/capabilities.js";
import type { Refusal } from "../../drivers/driver.js";
import { lostHostOf, pendingChange, runsAfterFailover } from "../../model/pending.js";
import { place } from "../../placement/place.js";
import type { PlacementVm, PlaceOptions } from "../../placement/types.js";
import type { Work, WorkNode } from "../graph.js";
import type { Blocked } from "../plan.js";
import { constraintsOf, snapshotOf } from "../state/capacity.js";
import { describeShortfall } from "../state/resilience.js";
import type { Platform } from "../state/world.js";
import { type FailoverTask, type Member, stepFor } from "../task.js";
import { describeRefusals } from "./board.js";
import type { Casualty } from "./casualties.js";
import { revivalNode, workOf } from "./moves.js";
import type { Present, Roster } from "./roster.js";

/** A casualty, with what its driver says of it. */
export interface Assessed extends Casualty {
  takeover: Takeover | Refusal;
  /** The platform chooses its host. */
  isSelfPlacing: boolean;
}

/** A VM that stays down with its host. */
export interface StrandedVm {
  fleet: string;
  key: string;
  name: string;
  host: string;
  reason: string;
}

export interface FailoverRequest {
  casualties: readonly Assessed[];
  /** The members that an earlier failover did not see through. */
  unfinished: readonly Present[];
  relaxSpread: boolean;
  placement: PlaceOptions;
}

export interface FailoverWork extends Work {
  readonly stranded: readonly StrandedVm[];
}

type Choice = { host: string } | { reason: string };

function whyNotAnywhere({ obstacle, takeover, lost, home }: Assessed, platform: Platform): string | undefined {
  if (obstacle !== undefined) return obstacle;
  if ("refused" in takeover) return takeover.refused.map(({ message }) => message).join(" ");
  const { pin } = lost.mark.rules;
  const isPinUp = platform.hosts.some(({ name, down }) => name === pin && !down);
  const isAnchored = home === undefined && pin !== undefined && !isPinUp;
  return isAnchored ? `It is pinned to ${pin}.` : undefined;
}

/** VMs that ran get the room first. `tolerate` holds nothing back, since this is the loss that it saved room for. */
function chooseHosts(
  platform: Platform,
  roster: Roster,
  request: FailoverRequest,
  warnings: string[],
): Map<Assessed, Choice> {
  const { hosts, vms, nameFor } = snapshotOf(platform, roster.world);
  const { tolerate, ...options } = request.placement;
  const choices = new Map<Assessed, Choice>();
  const waiting = new Map<string, { casualty: Assessed; entry: PlacementVm }>();
  for (const casualty of request.casualties.filter(({ member }) => member.driver === platform.name)) {
    const { lost, home, takeover, staleOn } = casualty;
    const reason = roster.isHandsOff(casualty.member) ? "It is hands off." : whyNotAnywhere(casualty, platform);
    if (reason !== undefined) choices.set(casualty, { reason });
    else if (home !== undefined) choices.set(casualty, { host: home });
    if (choices.has(casualty)) continue;
    const { cpus, memoryMiB, mark } = lost;
    const stale = Object.fromEntries(staleOn.map((host) => [host, "has a stale copy of it"]));
    const excluded = { ...("excluded" in takeover && takeover.excluded), ...stale };
    const rules = constraintsOf(mark.fleet, mark.group, mark.rules);
    const entry = {
      name: nameFor(lost.name),
      cpus,
      memoryMiB,
      diskGiB: 0,
      ...rules,
      excluded,
      stopped: !runsAfterFailover(mark),
    };
    waiting.set(entry.name, { casualty, entry });
  }

  function attempt(isStopped: boolean, adjust: (vm: PlacementVm) => PlacementVm = (vm) => vm): number {
    const batch = [...waiting.values()].map(({ entry }) => entry).filter(({ stopped }) => stopped === isStopped);
    if (batch.length === 0) return 0;
    const { assignments, unplaced } = place({ hosts, vms: [...vms, ...batch].map(adjust) }, options);
    for (const { name, reasons } of unplaced) {
      const { casualty } = waiting.get(name) ?? {};
      if (casualty) choices.set(casualty, { reason: `It cannot start elsewhere: ${describeRefusals(reasons)}.` });
    }
    for (const { name, host } of assignments) {
      const placed = waiting.get(name);
      if (!placed) continue;
      choices.set(placed.casualty, { host });
      vms.push({ ...placed.entry, host });
      waiting.delete(name);
    }
    return assignments.length;
  }
  attempt(false);
  const relax = (vm: PlacementVm): PlacementVm => (vm.spread === "require" ? { ...vm, spread: "prefer" } : vm);
  if (request.relaxSpread && attempt(false, relax) > 0)
    warnings.push("A required spread is relaxed. Rebalance once the host is back, to restore it.");
  attempt(true);
  // A platform that chooses for itself may well find room where these rules find none.
  for (const { casualty, entry } of waiting.values()) {
    const other = hosts.find(({ name }) => entry.excluded?.[name] === undefined);
    if (casualty.isSelfPlacing && other) choices.set(casualty, { host: other.name });
  }
  if (choices.size > 0) warnings.push(...describeShortfall({ hosts, vms }, platform, request.placement));
  return choices;
}

function takeoverTask({ member, lost, isSelfPlacing, home }: Assessed, to: string): FailoverTask {
  const host = isSelfPlacing && home === undefined ? null : to;
  const changes = [{ field: "host", from: lost.host, to: host }];
  const step = stepFor(member, { action: "migrate", host, changes, reason: `it fails over from ${lost.host}` });
  const runs = runsAfterFailover(lost.mark);
  return { kind: "failover", step, member, takeover: { lost, to }, runs, disruptive: false, hooks: runs };
}

function finishingTask(member: Present): FailoverTask {
  const { mark } = member.guest;
  const changes = [{ field: "unfinished", from: `a failover from ${lostHostOf(mark)}`, to: null }];
  const runs = runsAfterFailover(mark);
  const step = stepFor(member, { action: "migrate", changes });
  return { kind: "failover", step, member, takeover: undefined, runs, disruptive: false, hooks: runs };
}

/** Each VM is a node of its own, so that one which cannot come back holds up no other. */
export function planFailover(roster: Roster, request: FailoverRequest): FailoverWork {
  const warnings: string[] = [];
  const stranded: StrandedVm[] = [];
  const tasks = request.unfinished.filter((member) => !roster.isHandsOff(member)).map(finishingTask);
  for (const platform of roster.world.platforms.values()) {
    if (!request.casualties.some(({ member }) => member.driver === platform.name)) continue;
    for (const [casualty, choice] of chooseHosts(platform, roster, request, warnings)) {
      const { member, lost, takeover } = casualty;
      if ("reason" in choice) {
        stranded.push({
          fleet: member.fleet,
          key: member.key,
          name: lost.name,
          host: lost.host,
          reason: choice.reason,
        });
        continue;
      }
      tasks.push(takeoverTask(casualty, choice.host));
      if ("warnings" in takeover) warnings.push(...(takeover.warnings ?? []).map((it) => `${member.key}: ${it}`));
      const change = pendingChange(lost.mark);
      if (change && change !== "failover") warnings.push(`${member.key} has an unfinished ${change}. Apply its fleet.`);
    }
  }
  const nodes = tasks.map((task): WorkNode => revivalNode(roster, task, warnings));
  const blocked = stranded.map(({ key, reason }): Blocked => ({ key, reason }));
  const own = new Map<string, Member>(request.casualties.map(({ member }) => [member.uid, member]));
  const members = [...roster.members.filter(({ uid }) => !own.has(uid)), ...own.values()];
  return { ...workOf(roster, nodes, { blocked, warnings }), members, stranded };
}
