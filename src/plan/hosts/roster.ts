import type { Mobility } from "../../drivers/driver.js";
import type { DesiredFleet, DesiredGroup } from "../../model/desired.js";
import type { VmRollout } from "../../model/fleet.js";
import { needsApply } from "../../model/pending.js";
import { resolveFloor } from "../../rollout/budget.js";
import { sizeOf } from "../fleet/pace.js";
import type { Census } from "../state/census.js";
import { findHandsOff, HANDS_OFF, type HandsOffTest } from "../state/hands-off.js";
import { isMarked, type MarkedGuest } from "../state/presence.js";
import { appendTo, type Guest, type World } from "../state/world.js";
import { type Member, memberOf, recordedMember } from "../task.js";

/** A member that was seen, and may be acted on. */
export type Present = Member & { guest: MarkedGuest };

/** What a step that takes a member down must honour. */
export interface Pace {
  /** Empty unless the fleet's declaration was given. */
  policy: Omit<VmRollout, "maxFailures">;
  declared: DesiredGroup | undefined;
  floor: number;
  peers: Member[];
  /** The group has a health probe that this operation was not given. */
  isBlind: boolean;
}

const markOf = ({ guest, record }: Member) => guest?.mark ?? record?.mark;

const mapValues = <Key, Value>(map: ReadonlyMap<Key, Value>, change: (value: Value) => Value): Map<Key, Value> =>
  new Map([...map].map(([key, value]) => [key, change(value)]));

export const groupKey = (member: Member): string => JSON.stringify([member.fleet, markOf(member)?.group]);

/** The VMs of the fleets that an operation on hosts has locked. Their marks stand in for their declarations. */
export class Roster {
  readonly members: Member[] = [];
  readonly present: Present[] = [];
  /** What the drivers have said so far. A planner assumes that any other VM can move live. */
  readonly mobility = new Map<Guest, Mobility>();
  /** By the last apply, or by a declaration that may not have been applied yet. */
  readonly isHandsOff: HandsOffTest;
  private readonly byGuest = new Map<Guest, Present>();
  private readonly groups = new Map<string, Member[]>();

  constructor(
    readonly world: World,
    readonly censuses: ReadonlyMap<string, Census>,
    private readonly declared: readonly DesiredFleet[],
  ) {
    const tests = [findHandsOff(world), findHandsOff(world, declared)];
    this.isHandsOff = (member) => tests.some((test) => test(member));
    for (const [key, presence] of [...censuses.values()].flatMap(({ byKey }) => [...byKey])) {
      if (presence.status === "present") {
        const member = { ...memberOf(presence.guest, presence.record), guest: presence.guest };
        this.byGuest.set(presence.guest, member);
        this.present.push(member);
        this.members.push(member);
      } else if (presence.record && (presence.status === "unknown" || presence.status === "conflict")) {
        this.members.push(recordedMember(presence.record, key));
      }
    }
    for (const member of this.members) appendTo(this.groups, groupKey(member), member);
  }

  /** The roster as it will be once these members, by uid, have moved to these hosts. */
  after(hosts: ReadonlyMap<string, string>): Roster {
    const moved = new Map<Guest, MarkedGuest>();
    for (const { uid, guest } of this.present) {
      const host = hosts.get(uid);
      if (host !== undefined) moved.set(guest, { ...guest, host });
    }
    const follow = <T extends Guest>(guest: T): T | MarkedGuest => moved.get(guest) ?? guest;
    const platforms = mapValues(this.world.platforms, (it) => ({ ...it, guests: it.guests.map(follow) }));
    const censuses = mapValues(this.censuses, (census) => ({
      ...census,
      byKey: mapValues(census.byKey, (it) => (it.status === "present" ? { ...it, guest: follow(it.guest) } : it)),
    }));
    const next = new Roster({ ...this.world, platforms }, censuses, this.declared);
    for (const [guest, mobility] of this.mobility) next.mobility.set(follow(guest), mobility);
    return next;
  }

  memberOf(guest: Guest): Present | undefined {
    return this.byGuest.get(guest);
  }

  /** Why a guest that is no member must be left alone. */
  whyNotOurs(guest: Guest): string {
    if (guest.unreadableMark) return guest.unreadableMark.error.message;
    if (guest.opaque) return `it cannot be read now (${guest.reason ?? "no answer"})`;
    const presence = isMarked(guest) ? this.censuses.get(guest.mark.fleet)?.byKey.get(guest.mark.key) : undefined;
    if (!presence) return "it is not managed by Drover";
    return "reason" in presence ? presence.reason : `it is a copy of ${guest.mark?.key}, which Drover leaves alone`;
  }

  paceOf(member: Member): Pace {
    const { group: name, rules } = markOf(member) ?? {};
    const fleet = this.declared.find((it) => it.name === member.fleet);
    const group = fleet?.groups.find((it) => it.name === (name ?? null));
    const peers = (this.groups.get(groupKey(member)) ?? []).filter((peer) => !this.isHandsOff(peer));
    // The declaration may not have been applied yet, so the stricter of the two holds.
    const declaredFloor = group ? resolveFloor(group.policy, sizeOf(group)) : 0;
    const floor = peers.reduce((most, peer) => Math.max(most, markOf(peer)?.rules.floor ?? 0), declaredFloor);
    const { serial, approve, maxFailures, onFailure, ...policy } = group?.policy ?? {};
    return { policy, declared: group, floor, peers, isBlind: rules?.probed === true && !group?.policy.health };
  }

  /** Why the member may not go down while `alsoDown` others of its group are. */
  whyStaysUp(member: Present, alsoDown = 0): string | undefined {
    if (this.isHandsOff(member)) return HANDS_OFF;
    const { floor, peers, isBlind } = this.paceOf(member);
    const { mark, phase, state } = member.guest;
    if (phase === "unconfirmed" || needsApply(mark)) return "it has an unfinished change: apply its fleet";
    if (isBlind) return `its group has a health probe: give the fleet "${member.fleet}" in the option fleets`;
    const running = peers.filter(({ guest }) => guest?.state === "running").length;
    if (state !== "running" || running - alsoDown - 1 >= floor) return undefined;
    return `${floor} of its group must stay available, and only ${running - alsoDown - 1} would`;
  }

  /** Whether a move would restart the member. */
  isCold({ guest }: Present): boolean {
    return this.mobility.get(guest)?.how === "cold" && guest.state !== "stopped";
  }

  /** Why the member cannot go to any host. */
  whyFixed(member: Present, mayRestart: boolean): string | undefined {
    if (this.isHandsOff(member)) return HANDS_OFF;
    const { rules } = member.guest.mark;
    const mobility = this.mobility.get(member.guest);
    if (mobility?.how === "never") return mobility.reason;
    if (rules.spread === "require" && rules.spreadOver !== undefined) {
      const unseen = this.groups.get(groupKey(member))?.find(({ guest }) => !guest);
      if (unseen) return `its group must be spread over ${rules.spreadOver}, and ${unseen.key} cannot be seen`;
    }
    if (!this.isCold(member)) return undefined;
    const obstacle = mayRestart ? this.whyStaysUp(member) : "allowRestart is not set";
    return obstacle && `it can move only with a restart, and ${obstacle}`;
  }
}
