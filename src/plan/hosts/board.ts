import { openLedger } from "../../placement/ledger.js";
import type { ConstraintOptions, Move, PlacementVm, PlaceOptions } from "../../placement/types.js";
import { moveTask } from "../fleet/tasks.js";
import { type PlatformSnapshot, snapshotOf } from "../state/capacity.js";
import type { Guest, Platform } from "../state/world.js";
import type { MigrateTask } from "../task.js";
import type { Present, Roster } from "./roster.js";

/** One platform in placement's terms, in which only the members that can move are movable. */
export interface Board extends PlatformSnapshot {
  constraints: ConstraintOptions;
  /** Why each guest that cannot move is so. */
  fixed: Map<Guest, string>;
  /** By the name of their entry. */
  members: Map<string, Present>;
}

export function boardOf(platform: Platform, roster: Roster, placement: PlaceOptions, mayRestart: boolean): Board {
  const snapshot = snapshotOf(platform, roster.world);
  const { strategy, overcommit, reserve } = placement;
  const board: Board = { ...snapshot, constraints: { overcommit, reserve }, fixed: new Map(), members: new Map() };
  const filter = typeof strategy === "object" ? strategy.filter : undefined;
  const ledger = filter && openLedger(snapshot, board.constraints);
  const whyFixed = (guest: Guest, entry: PlacementVm, member: Present | undefined): string | undefined => {
    if (!member) return roster.whyNotOurs(guest);
    if (!platform.canMigrate) return "its driver cannot migrate";
    if (entry.movable === false) return `it is pinned to ${member.guest.mark.rules.pin}, which does not answer`;
    return roster.whyFixed(member, mayRestart);
  };
  for (const [guest, entry] of snapshot.entries) {
    const member = roster.memberOf(guest);
    const reason = whyFixed(guest, entry, member);
    const mobility = roster.mobility.get(guest);
    if (member) board.members.set(entry.name, member);
    if (reason !== undefined) {
      board.fixed.set(guest, reason);
      entry.movable = false;
    } else if (mobility && mobility.how !== "never") {
      entry.excluded = { ...(filter && ledger?.refusedBy(filter, entry.name)), ...mobility.excluded };
    }
  }
  return board;
}

/** A migration with the host that it starts from, which is not where the VM is now if it moves twice. */
export interface Leg extends MigrateTask {
  member: Present;
  from: string;
  to: string;
}

export function legsOf(board: Board, roster: Roster, moves: readonly Move[], why: readonly string[]): Leg[] {
  return moves.flatMap(({ name, from, to }, index) => {
    const member = board.members.get(name);
    if (!member) return [];
    const destination = { host: to, why: why[index] ?? null };
    return {
      ...moveTask(member, { ...member.guest, host: from }, destination, roster.isCold(member)),
      member,
      from,
      to,
    };
  });
}

const HOSTS_SHOWN = 8;

/** Each host's reason in one line, or the one reason that they all give. */
export function describeRefusals(reasons: Readonly<Record<string, string>>): string {
  const all = Object.entries(reasons);
  const [first] = all;
  if (!first) return "there is no other host";
  if (first[1].startsWith("the VM") && all.every(([, reason]) => reason === first[1])) return first[1];
  const shown = all.slice(0, HOSTS_SHOWN).map(([host, reason]) => `${host}: ${reason}`);
  return `no host can take it (${shown.join(" | ")}${all.length > HOSTS_SHOWN ? " | …" : ""})`;
}

export function afterMoves(vms: readonly PlacementVm[], moves: readonly Move[]): PlacementVm[] {
  const targets = new Map(moves.map(({ name, to }) => [name, to]));
  return vms.map((vm) => (targets.has(vm.name) ? { ...vm, host: targets.get(vm.name) } : vm));
}
