import { suggest } from "../../base/text.js";
import type { DesiredFleet, DesiredGroup, DesiredVm } from "../../model/desired.js";
import type { Mark, MarkNic } from "../../model/mark.js";
import type { Census } from "../state/census.js";
import {
  describeCopies,
  describeSilence,
  describeUnreadable,
  isCopy,
  isMarked,
  isSameMachine,
  type Presence,
} from "../state/presence.js";
import { appendTo, type Guest, guestsOf, type Platform, type World } from "../state/world.js";
import { type Member, memberOf, recordedMember } from "../task.js";
import type { Findings } from "./findings.js";

/** A declared VM that can be decided, with what exists of it. */
export interface Subject {
  vm: DesiredVm;
  group: DesiredGroup;
  platform: Platform;
  member: Member;
  presence: Presence | undefined;
  /** The VM, ours or to be adopted. */
  have: Guest | undefined;
  previous: Mark | undefined;
}

export interface Matching {
  subjects: Subject[];
  /** Declared members that cannot be decided now, and may count towards the floor if they answer again. */
  undecided: Map<DesiredVm, Member>;
  /** What exists of the VMs that are hands off. */
  handsOff: Map<DesiredVm, Member>;
  /** What the fleet owns and does not list. */
  unlisted: Map<string, Presence>;
}

export interface MatchInput {
  fleet: DesiredFleet;
  census: Census;
  world: World;
  /** The last marks of disowned VMs, by `driver/id`, so that adopting one gives it back its values. */
  disowned: ReadonlyMap<string, Mark>;
  mintUid(): string;
}

/** The key's own VM if there is one, else that of a former key. Doubt about any of them wins over absence. */
function findStanding(vm: DesiredVm, census: Census): [key: string, presence: Presence] | undefined {
  const own = census.byKey.get(vm.key);
  if (own?.status === "present") return [vm.key, own];
  const known = [vm.key, ...vm.formerly].flatMap((key): [string, Presence][] => {
    const presence = census.byKey.get(key);
    return presence ? [[key, presence]] : [];
  });
  const first = (...statuses: string[]) => known.find(([, { status }]) => statuses.includes(status));
  return first("present", "unknown", "conflict") ?? first("retained") ?? known[0];
}

function choosePlatform(
  vm: DesiredVm,
  existing: string | undefined,
  world: World,
  findings: Findings,
): Platform | undefined {
  const name = vm.driver ?? existing;
  if (existing !== undefined && name !== existing) {
    findings.refuse(
      vm,
      "driver",
      `${vm.name} is on "${existing}" and cannot change drivers. Give the new VM a new key.`,
    );
    return undefined;
  }
  const named = name === undefined ? undefined : world.platforms.get(name);
  if (named) return named;
  const all = [...world.platforms.values()];
  const hints: ((platform: Platform) => boolean)[] = [
    () => true,
    ({ hosts }) => hosts.some((host) => host.name === vm.placement.host),
    ({ type }) => type in vm.driverOptions,
  ];
  const chosen = hints.map((hint) => all.filter(hint)).find(({ length }) => length === 1)?.[0];
  if (chosen && name === undefined) return chosen;
  const fault = name === undefined ? "The cluster has several drivers, so name one." : `There is no driver "${name}".`;
  findings.refuse(vm, "driver", `${fault} ${suggest(name ?? "", [...world.platforms.keys()])}`);
  return undefined;
}

/** Guests that no fleet owns, by `id:` and by `name:`. */
function indexStrangers(world: World): Map<string, Guest[]> {
  const strangers = new Map<string, Guest[]>();
  for (const guest of guestsOf(world)) {
    if (guest.phase === "remnant" || (isMarked(guest) && !isCopy(guest))) continue;
    appendTo(strangers, `id:${guest.id}`, guest);
    appendTo(strangers, `name:${guest.name}`, guest);
  }
  return strangers;
}

type Finding = { guest: Guest } | { blocked: string } | { refused: string } | undefined;

function findAdoptee(
  vm: DesiredVm,
  strangers: Map<string, Guest[]>,
  world: World,
  recorded: Mark | undefined,
): Finding {
  if (!vm.adopt) return undefined;
  const { id } = vm.adopt;
  const onDriver = (name: string): boolean => vm.driver === undefined || vm.driver === name;
  const found = (strangers.get(id === undefined ? `name:${vm.name}` : `id:${id}`) ?? []).filter((it) =>
    onDriver(it.driver),
  );
  const silent = [...world.platforms.values()].flatMap((platform) => (onDriver(platform.name) ? platform.silent : []));
  const [guest] = found;
  if (found.length > 1)
    return { refused: `Several VMs match: ${describeCopies(found)}. Give an id, or remove the stale copy.` };
  if (silent.length > 0 && guest?.state !== "running") {
    return { blocked: `The VM to adopt may be where it cannot be seen: ${describeSilence(silent)}.` };
  }
  if (guest?.unreadableMark) return { blocked: describeUnreadable(guest) };
  if (guest?.opaque) return { blocked: `VM ${describeCopies(found)} cannot be read now.` };
  if (guest?.mark)
    return { refused: `VM ${guest.id} carries a copy of the mark of "${guest.mark.key}". Remove that first.` };
  // A VM that was adopted and later deleted is created again, and its old id means nothing.
  if (recorded && id !== undefined && !(guest && isSameMachine(guest, recorded))) return undefined;
  if (guest) return { guest };
  return id === undefined
    ? undefined
    : { refused: `No unmanaged VM has the id ${id}. Check the id, or remove "adopt".` };
}

/** The VM that a declaration stands for: ours, one to adopt, or none. */
function findExisting(
  vm: DesiredVm,
  presence: Presence | undefined,
  strangers: Map<string, Guest[]>,
  { census, world }: MatchInput,
): Finding {
  if (presence?.status === "present") return { guest: presence.guest };
  if (presence?.status === "conflict" && presence.unmarked && presence.copies.length === 1 && vm.adopt)
    return { guest: presence.unmarked };
  if (presence?.status === "unknown" || presence?.status === "conflict") return { blocked: presence.reason };
  // Its addresses were freed, and a store that cannot vouch may not know who has them now.
  if (presence?.status === "retained") return census.doubt === undefined ? undefined : { blocked: census.doubt };
  const twin = strangers.get(`name:${vm.name}`)?.find(({ unreadableMark: it }) => it && it.fleet === undefined);
  if (twin) return { blocked: describeUnreadable(twin) };
  if (!presence && census.doubt) return { blocked: census.doubt };
  const record = presence?.record;
  return findAdoptee(vm, strangers, world, record?.created || record?.isRemade ? record.mark : undefined);
}

/** What an adopted VM takes over from the mark of a machine that it is not: only the addresses that it shows. */
function bequeath(mark: Mark, { nics }: Guest): Mark {
  const inUse = nics.map(({ mac, addresses }) => ({
    ...mark.nics.find(({ address }) => address !== undefined && addresses.includes(address)),
    mac,
  }));
  return { ...mark, image: undefined, disks: [], digests: {}, nics: inUse };
}

/** The mark that a machine once had, without any address that it has since exchanged for another. */
function withoutGivenUp(mark: Mark, { nics }: Guest): Mark {
  const isGivenUp = ({ mac, address }: MarkNic): boolean => {
    const shown = nics.find((nic) => nic.mac === mac)?.addresses ?? [];
    return (
      address !== undefined &&
      !shown.includes(address) &&
      shown.some((it) => it.includes(":") === address.includes(":"))
    );
  };
  return { ...mark, nics: mark.nics.map((nic) => (isGivenUp(nic) ? { mac: nic.mac, ipv6: nic.ipv6 } : nic)) };
}

function lastMarkOf(
  presence: Presence | undefined,
  have: Guest | undefined,
  disowned: MatchInput["disowned"],
): Mark | undefined {
  if (presence?.status === "present") return presence.guest.mark;
  if (presence?.status === "retained") {
    // A declaration given to `destroy` can keep a disk that the mark does not.
    const { mark, disks } = presence.guest;
    const outlived = (name: string): boolean => disks.some((disk) => disk.name === name);
    return { ...mark, disks: mark.disks.map((disk) => ({ ...disk, keep: disk.keep || outlived(disk.name) })) };
  }
  const recorded = presence?.record?.mark;
  const mark = recorded ?? (have && disowned.get(`${have.driver}/${have.id}`));
  if (!mark || !have) return mark;
  if (isSameMachine(have, mark)) return withoutGivenUp(mark, have);
  const inherited = bequeath(mark, have);
  return recorded || inherited.nics.some(({ address }) => address !== undefined) ? inherited : undefined;
}

function describeHandsOff(vm: DesiredVm, foundAs: string, presence: Presence | undefined): string {
  const isMissing = !presence || presence.status === "absent" || presence.status === "retained";
  const rename = foundAs === vm.key ? "" : ` It still has the key ${foundAs}, so keep formerly.`;
  return `${vm.key} is hands off: ${isMissing ? "it is not created" : "nothing is done to it"}, and it counts as down.${rename}`;
}

/** Pairs each declared VM with the VM that it is, if any. */
export function matchFleet(input: MatchInput, findings: Findings): Matching {
  const { fleet, census, world, disowned, mintUid } = input;
  const matching: Matching = {
    subjects: [],
    undecided: new Map(),
    handsOff: new Map(),
    unlisted: new Map(census.byKey),
  };
  const strangers = indexStrangers(world);

  for (const group of fleet.groups) {
    for (const vm of [...group.members, ...group.spares]) {
      const [key = vm.key, presence] = findStanding(vm, census) ?? [];
      const record = presence?.record;
      const own = presence && "guest" in presence ? presence.guest : undefined;
      const block = (reason: string): void => {
        findings.block(vm, reason);
        if (record) matching.undecided.set(vm, recordedMember(record, vm.key));
      };
      matching.unlisted.delete(key);
      if (vm.handsOff) {
        const member = own ? memberOf(own, record) : record && recordedMember(record, key);
        if (member) matching.handsOff.set(vm, member);
        findings.warnings.add(describeHandsOff(vm, key, presence));
        continue;
      }
      if (vm.spare && own && !own.mark.spare) {
        const message = `A spare needs the key "${key}", which a VM has. Delete that first.`;
        findings.add({ path: `${group.path}.rollout.surge`, message });
      }

      const existing = findExisting(vm, presence, strangers, input);
      if (existing && !("guest" in existing)) {
        if ("blocked" in existing) block(existing.blocked);
        else findings.refuse(vm, "adopt", existing.refused);
        continue;
      }
      const have = existing?.guest;
      if (!have && vm.adopt?.isRequired) {
        const message = `There is no unmanaged VM named ${vm.name} to adopt, and "required" forbids creating it. Check its name.`;
        findings.refuse(vm, "adopt", message);
        continue;
      }
      const platform = choosePlatform(vm, (have ?? own)?.driver ?? record?.driver, world, findings);
      if (!platform) continue;
      if (!have && platform.silent.some(({ host }) => host === null || platform.hosts.length === 0)) {
        block(`It cannot be created now: ${describeSilence(platform.silent)}.`);
        continue;
      }
      const previous = lastMarkOf(presence, have, disowned);
      const uid = previous?.uid ?? mintUid();
      const member = { fleet: fleet.name, key: vm.key, uid, driver: platform.name, guest: have ?? own, record };
      matching.subjects.push({ vm, group, platform, member, presence, have, previous });
    }
  }
  return matching;
}
