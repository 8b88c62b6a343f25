import { DroverError } from "../../base/errors.js";
import { printable, suggest } from "../../base/text.js";
import { openLedger } from "../../placement/ledger.js";
import type { Move, PlaceOptions } from "../../placement/types.js";
import { describeShortfall } from "../state/resilience.js";
import { afterMoves, boardOf, legsOf } from "./board.js";
import { type HostWork, moveNodes, workOf } from "./moves.js";
import type { Present, Roster } from "./roster.js";

export interface MigrateRequest {
  fleet: string;
  key: string;
  to: string;
  placement: PlaceOptions;
}

function findMember(roster: Roster, { fleet, key }: MigrateRequest): Present {
  const member = roster.present.find((it) => it.fleet === fleet && it.key === key);
  if (member) return member;
  const census = roster.censuses.get(fleet);
  const presence = census?.byKey.get(key);
  const doubt = presence && "reason" in presence ? presence.reason : presence ? undefined : census?.doubt;
  if (doubt) throw new DroverError(presence?.status === "conflict" ? "conflict" : "unreachable", doubt, { vm: key });
  const keys = roster.present.map((it) => it.key);
  throw new DroverError("not-found", printable(`The fleet "${fleet}" has no VM "${key}". ${suggest(key, keys)}`), {
    vm: key,
  });
}

/** Moves one VM, with those that are kept together with it, or throws with the reason why not. */
export function planMigrate(roster: Roster, request: MigrateRequest): HostWork {
  const { to, key, placement } = request;
  const subject = findMember(roster, request);
  const refuse = (code: "unsupported" | "no-capacity", vm: string, reason: string): DroverError =>
    new DroverError(code, printable(`${vm} cannot move to ${to}: ${reason}.`), { vm, host: to, step: "migrate" });
  const platform = roster.world.platforms.get(subject.driver);
  if (!platform?.hosts.some(({ name }) => name === to) || subject.guest.host === null) {
    throw refuse("unsupported", key, `its driver "${subject.driver}" has no such host`);
  }
  const board = boardOf(platform, roster, placement, true);
  const ledger = openLedger(board, board.constraints);
  const { together } = subject.guest.mark.rules;
  const isPartner = ({ fleet, guest }: Present): boolean =>
    together !== undefined && fleet === subject.fleet && guest.mark.rules.together === together;

  const movers = [...board.members].filter(
    ([, member]) => (member === subject || isPartner(member)) && member.guest.host !== to,
  );
  const concerns = movers.map(([, { guest }]) => guest);
  // That a VM cannot move at all is the better reason, so the driver is asked first.
  if (concerns.some((guest) => !roster.mobility.has(guest))) return workOf(roster, [], { concerns });

  const moves: Move[] = [];
  const why: string[] = [];
  for (const [name, member] of movers) {
    const fixed = board.fixed.get(member.guest);
    if (fixed !== undefined) throw refuse("unsupported", member.key, fixed);
    const reason = ledger.whyNot(name, to);
    if (reason !== undefined) throw refuse("no-capacity", member.key, reason);
    ledger.record(name, to);
    moves.push({ name, from: member.guest.host ?? to, to });
    why.push(member === subject ? "a migration was asked for" : `kept together with ${key}`);
  }
  const warnings = describeShortfall({ hosts: board.hosts, vms: afterMoves(board.vms, moves) }, platform, placement);
  return workOf(roster, moveNodes(roster, legsOf(board, roster, moves, why)), { concerns, warnings });
}
