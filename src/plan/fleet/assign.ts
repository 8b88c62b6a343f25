import { listed } from "../../base/text.js";
import type { Mobility, Resolution } from "../../drivers/driver.js";
import { openLedger } from "../../placement/ledger.js";
import { place } from "../../placement/place.js";
import { checkResilience, describeScenario } from "../../placement/resilience.js";
import type { PlacementVm, PlaceOptions, Resilience, Unplaced } from "../../placement/types.js";
import { constraintsOf, largerOf, type PlatformSnapshot, resourcesOf, snapshotOf } from "../state/capacity.js";
import { outgrows } from "../state/holdings.js";
import { describeSilence } from "../state/presence.js";
import { describeResilience, resilienceOptions } from "../state/resilience.js";
import type { Platform, World } from "../state/world.js";
import type { Findings } from "./findings.js";
import type { Subject } from "./match.js";
import { rulesOf } from "./want.js";

/** A subject that its driver can build. */
export interface Candidate extends Subject {
  resolution: Resolution;
  /** Known if it {@link mayMove}. */
  mobility?: Mobility | undefined;
}

/** Where a VM is to be created or moved, and why. */
export interface Destination {
  host: string | null;
  why: string | null;
  /** A new VM has room there even before anything has moved. */
  fitsNow?: boolean;
}

export interface Assigning {
  world: World;
  options: PlaceOptions;
  /** The hosts of a reviewed plan, by key. */
  reviewedHosts: ReadonlyMap<string, string>;
  findings: Findings;
}

export interface Assignments {
  destinations: Map<Candidate, Destination>;
  /** Blocked or refused. */
  dropped: Set<Candidate>;
  /** They grow into room that another VM must first restart to leave. */
  cramped: Set<Candidate>;
  /** Where round-robin stopped. */
  after: string | undefined;
}

const HOSTS_SHOWN = 20;

export const isMispinned = ({ vm, have }: Candidate): boolean =>
  have?.host != null && vm.placement.host !== undefined && vm.placement.host !== have.host;

const grows = ({ have, resolution }: Candidate): boolean => have !== undefined && outgrows(resolution, have);

/** Whether planning needs to know how the VM can move. */
export const mayMove = (candidate: Candidate): boolean =>
  isMispinned(candidate) || (candidate.platform.traits.placement === "drover" && grows(candidate));

/** It is started or gets `failover`, and from then on needs room elsewhere for the loss of its host. */
const comesToNeedRescue = ({ vm, have }: Candidate): boolean =>
  Boolean(vm.failover) && vm.state === "running" && (have?.state === "stopped" || !have?.mark?.rules.failover);

const wouldRestartToMove = ({ have, mobility }: Candidate): boolean =>
  mobility?.how === "cold" && have?.state !== "stopped";

/**
 * The order in which VMs ask for room. A move that restarts one may need a stopped one for its floor. That asks first,
 * so that it either grows at once or is the one to move, and never waits for the other's room.
 */
function inTurn(growing: [Candidate, PlacementVm][]): [Candidate, PlacementVm][] {
  const groups = new Set(growing.flatMap(([it]) => (wouldRestartToMove(it) ? it.group : [])));
  const isNeeded = ({ have, vm, group, mobility }: Candidate): boolean =>
    have?.state === "stopped" && vm.state === "running" && groups.has(group) && mobility?.how !== "never";
  const turnOf = (candidate: Candidate): number => (isMispinned(candidate) ? 0 : isNeeded(candidate) ? 1 : 2);
  return growing.toSorted(([a], [b]) => turnOf(a) - turnOf(b));
}

function listReasons({ reasons }: Unplaced): string {
  const lines = Object.entries(reasons).map(([host, reason]) => `\n    ${host}: ${reason}`);
  return (
    lines.slice(0, HOSTS_SHOWN).join("") +
    (lines.length > HOSTS_SHOWN ? `\n    and ${lines.length - HOSTS_SHOWN} more` : "")
  );
}

/** Chooses hosts on one platform: first for the VMs that must move, then for the new ones. */
class Assigner {
  private snapshot: PlatformSnapshot | undefined;
  /** The VMs that are to move, as they are until then. */
  private readonly unmoved = new Map<Candidate, PlacementVm>();
  /** Pinned only until they are placed: to their disks, or to a host that was chosen before. `tolerate` counts them. */
  private readonly steered = new Set<PlacementVm>();

  constructor(
    private readonly platform: Platform,
    private readonly given: Assigning,
    private readonly result: Assignments,
  ) {}

  assign(all: readonly Candidate[]): void {
    const candidates = all.filter((candidate) => !this.waitsForPin(candidate));
    const fresh = candidates.filter(({ have }) => !have);
    if (this.platform.traits.placement === "platform") {
      for (const candidate of [
        ...fresh,
        ...candidates.filter((it) => isMispinned(it) && this.canMove(it, "It is pinned elsewhere")),
      ]) {
        const host = candidate.vm.placement.host ?? null;
        this.result.destinations.set(candidate, { host, why: host && "pinned", fitsNow: true });
      }
      return;
    }
    const testsTolerance = this.given.options.tolerate !== undefined && candidates.some(comesToNeedRescue);
    if (fresh.length === 0 && !candidates.some(mayMove) && !testsTolerance) return;
    const snapshot = snapshotOf(this.platform, this.given.world);
    this.snapshot = snapshot;
    const entries = new Map<Candidate, PlacementVm>();
    for (const candidate of candidates) {
      const entry = candidate.have && snapshot.entries.get(candidate.have);
      if (entry) entries.set(candidate, Object.assign(entry, this.constraints(candidate)));
      // It is placed on its pin as a mover, and must not count twice there.
      const arrival = candidate.have && snapshot.arrivals.get(candidate.have);
      if (arrival && arrival.host === entry?.pin) snapshot.vms = snapshot.vms.filter((it) => it !== arrival);
    }
    // A member that is on its way out still has the earlier spread in its mark.
    const oneOfEachGroup = [...new Map(candidates.map((candidate) => [candidate.group, candidate])).values()];
    const declared = new Map(oneOfEachGroup.map((it) => this.constraints(it)).map((rules) => [rules.group, rules]));
    for (const entry of snapshot.vms) {
      const { spread, spreadOver } = (entry.group !== undefined && declared.get(entry.group)) || entry;
      Object.assign(entry, { spread, spreadOver });
    }
    const before = this.resilience();
    this.move(snapshot, entries);
    const { dropped, destinations } = this.result;
    // A mover that is blocked stays where it is, and the others were counting on its room.
    if (this.platform.silent.length > 0 && [...this.unmoved.keys()].some((mover) => dropped.has(mover))) {
      for (const mover of this.unmoved.keys()) destinations.delete(mover);
      for (const candidate of candidates) this.result.cramped.delete(candidate);
      this.unmoved.clear();
      this.assign(candidates.filter((candidate) => !dropped.has(candidate)));
      return;
    }
    this.create(snapshot, fresh);
    this.keepTolerance(before, candidates.filter(mayMove));
  }

  private resilience(): Resilience | undefined {
    if (!this.given.options.tolerate || !this.snapshot) return undefined;
    const { hosts, vms } = this.snapshot;
    const placed = vms.filter(({ host }) => host != null);
    return checkResilience({ hosts, vms: placed }, resilienceOptions(this.platform, this.given.options));
  }

  /** `place` has kept the new VMs within `tolerate`. This holds the VMs that grow or move to it as well. */
  private keepTolerance(before: Resilience | undefined, changing: readonly Candidate[]): void {
    const after = this.resilience();
    if (!before || !after) return;
    const { findings } = this.given;
    const survived = new Set(
      before.scenarios.flatMap(({ hosts, verdict }) => (verdict === "safe" ? hosts.join() : [])),
    );
    const broken = after.scenarios.find(({ hosts, verdict }) => verdict !== "safe" && survived.has(hosts.join()));
    const [first] = changing;
    if (broken && first) {
      const names = listed(changing.map(({ vm }) => vm.name));
      const message = `Changing ${names} would break tolerate: ${describeScenario(broken)}. Free some room, or add a host.`;
      findings.refuse(first.vm, "", message, "no-capacity");
    } else for (const warning of describeResilience(after)) findings.warnings.add(warning);
  }

  private constraints({ vm }: Candidate): Partial<PlacementVm> {
    const floor = this.given.options.floors?.[`${vm.fleet}/`];
    const rules = constraintsOf(vm.fleet, vm.group?.name, { ...rulesOf(vm), floor: vm.group ? undefined : floor });
    const constraints = { ...rules, stopped: vm.state === "stopped" };
    return this.answers(constraints.pin) ? constraints : { ...constraints, pin: undefined };
  }

  private answers(host: string | null | undefined): host is string {
    return host != null && this.platform.hosts.some(({ name }) => name === host);
  }

  private waitsForPin(candidate: Candidate): boolean {
    const { vm, have } = candidate;
    const silent = this.platform.silent.filter(({ host }) => host === vm.placement.host && host !== have?.host);
    if (silent.length === 0) return false;
    this.given.findings.block(vm, `It is pinned, but ${describeSilence(silent)}.`);
    this.result.dropped.add(candidate);
    return true;
  }

  private canMove(candidate: Candidate, need: string): boolean {
    const { vm, mobility = { how: "never", reason: "its driver cannot migrate" } } = candidate;
    if (mobility.how !== "never") return true;
    const isPin = isMispinned(candidate);
    const remedy =
      candidate.have?.phase === "unconfirmed" ? " Finish that first, in an apply that leaves it where it is." : "";
    const message = `${vm.name}: ${need}, and it cannot move: ${mobility.reason}.${remedy}`;
    this.given.findings.refuse(vm, isPin ? "placement.host" : "", message, isPin ? "unsupported" : "no-capacity");
    this.result.dropped.add(candidate);
    return false;
  }

  private move(snapshot: PlatformSnapshot, entries: Map<Candidate, PlacementVm>): void {
    const growing = [...entries].filter(([candidate]) => mayMove(candidate));
    if (growing.length === 0) return;
    const ledger = openLedger(snapshot, this.given.options);
    const movers = new Map<Candidate, PlacementVm>();
    const needs = new Map<Candidate, string>();
    // Moves run first and one by one, so a mover's old room is free for growth but not for another mover.
    const standIns: PlacementVm[] = [];
    // The hosts as they are until the first VM restarts to move.
    const early = growing.some(([it]) => wouldRestartToMove(it)) ? openLedger(snapshot, this.given.options) : undefined;
    for (const [candidate, entry] of inTurn(growing)) {
      const { host, name } = entry;
      if (!host) continue;
      const size = largerOf(entry, resourcesOf(candidate.resolution));
      const shortage = isMispinned(candidate) ? undefined : ledger.whyNot(name, host, size);
      const need = isMispinned(candidate)
        ? "It is pinned elsewhere"
        : shortage && `It no longer fits ${host} (${shortage})`;
      if (!need) {
        ledger.record(name, host, size);
        Object.assign(entry, size);
        if (early?.whyNot(name, host, size)) this.result.cramped.add(candidate);
        else early?.record(name, host, size);
      } else if (this.canMove(candidate, need)) {
        const { cpus, memoryMiB, diskGiB } = entry;
        const standIn = { name: snapshot.nameFor(`${name} before its move`), host, cpus, memoryMiB, diskGiB };
        standIns.push(standIn);
        if (!wouldRestartToMove(candidate)) early?.record(name, undefined);
        this.unmoved.set(candidate, {
          ...standIn,
          group: entry.group,
          spread: entry.spread,
          spreadOver: entry.spreadOver,
        });
        ledger.record(name, undefined);
        const barred = candidate.mobility?.how === "never" ? undefined : candidate.mobility?.excluded;
        const excluded = { ...barred, ...(shortage && { [host]: shortage }) };
        this.steer(entry, this.reviewedHost(candidate));
        movers.set(candidate, Object.assign(entry, size, { host: undefined, excluded }));
        needs.set(candidate, need);
      }
    }
    for (const [candidate, unplaced] of this.place(movers, standIns)) this.refuse(candidate, unplaced);
    for (const [candidate, need] of needs) {
      const destination = this.result.destinations.get(candidate);
      if (destination) destination.why = isMispinned(candidate) ? "pinned" : `i${need.slice(1)}`;
    }
  }

  private reviewedHost({ vm }: Candidate): string | undefined {
    const host = this.given.reviewedHosts.get(vm.key);
    return this.answers(host) ? host : undefined;
  }

  private steer(entry: PlacementVm, host: string | undefined): void {
    if (entry.pin !== undefined || host === undefined) return;
    entry.pin = host;
    this.steered.add(entry);
  }

  private create(snapshot: PlatformSnapshot, fresh: readonly Candidate[]): void {
    const entries = new Map<Candidate, PlacementVm>();
    const mayGoElsewhere = new Set<Candidate>();
    for (const candidate of fresh) {
      const { vm, resolution, member, presence } = candidate;
      const entry: PlacementVm = {
        name: snapshot.nameFor(vm.name),
        ...resourcesOf(resolution),
        ...this.constraints(candidate),
        excluded: resolution.excluded,
      };
      const leftovers = member.guest ?? (presence?.status === "absent" ? presence.remnant : undefined);
      // Its disks are there, or an earlier create may still land there.
      const home = [leftovers?.host, member.record?.created ? undefined : member.record?.host].find((it) =>
        this.answers(it),
      );
      if (home && leftovers?.host === home && entry.pin !== undefined && entry.pin !== home) {
        this.given.findings.refuse(vm, "placement.host", `Its disks are on ${home}. Create it there, then pin it.`);
      }
      if (home && !leftovers && entry.pin === undefined && !this.reviewedHost(candidate)) mayGoElsewhere.add(candidate);
      this.steer(entry, (leftovers && home) ?? this.reviewedHost(candidate) ?? home ?? undefined);
      entry.diskGiB = Math.max(0, entry.diskGiB - (member.guest?.hostDiskMiB ?? 0) / 1024);
      entries.set(candidate, entry);
      snapshot.vms.push(entry);
    }
    this.placeBeforeMoves(entries);
    const again = new Map<Candidate, PlacementVm>();
    for (const [candidate, unplaced] of this.place(entries)) {
      const entry = entries.get(candidate);
      if (entry && mayGoElsewhere.has(candidate)) again.set(candidate, Object.assign(entry, { pin: undefined }));
      else this.refuse(candidate, unplaced);
    }
    for (const [candidate, unplaced] of this.place(again)) this.refuse(candidate, unplaced);
  }

  /** A move that restarts a member may need its group's new members for the floor. Those that are placed leave `entries`. */
  private placeBeforeMoves(entries: Map<Candidate, PlacementVm>): void {
    const groups = new Set(
      [...this.unmoved.keys()].flatMap(({ mobility, group }) => (mobility?.how === "cold" ? group : [])),
    );
    const first = new Map([...entries].filter(([{ group }]) => groups.has(group)));
    this.place(first, [...this.unmoved.values()]);
    for (const candidate of first.keys()) {
      const destination = this.result.destinations.get(candidate);
      if (!destination) continue;
      destination.fitsNow = true;
      entries.delete(candidate);
    }
  }

  /** A pinned VM is lost with its host, so under `tolerate` the others are placed once the steered ones have shed their pins. */
  private place(entries: Map<Candidate, PlacementVm>, extra: PlacementVm[] = []): [Candidate, Unplaced][] {
    if (!this.given.options.tolerate) return this.placeAtOnce(entries, extra);
    const isFree = ([, { pin }]: [Candidate, PlacementVm]): boolean => pin === undefined;
    const [free, pinned] = [[...entries].filter(isFree), [...entries].filter((it) => !isFree(it))];
    const turns = pinned.some(([, entry]) => this.steered.has(entry)) ? [pinned, free] : [entries];
    return turns.flatMap((turn) => this.placeAtOnce(new Map(turn), extra));
  }

  private placeAtOnce(entries: Map<Candidate, PlacementVm>, extra: PlacementVm[]): [Candidate, Unplaced][] {
    if (entries.size === 0 || !this.snapshot) return [];
    const { hosts, vms } = this.snapshot;
    const byName = new Map([...entries].map(([candidate, entry]) => [entry.name, { candidate, entry }]));
    const snapshot = { hosts, vms: [...vms.filter(({ host, name }) => host != null || byName.has(name)), ...extra] };
    const { options } = this.given;
    const { floors } = options.tolerate ? resilienceOptions(this.platform, options) : {};
    const placement = place(snapshot, { ...options, floors, after: this.result.after });
    this.result.after = placement.after ?? this.result.after;
    placement.assignments.forEach(({ name, host }, index) => {
      const placed = byName.get(name);
      if (!placed) return;
      placed.entry.host = host;
      if (this.steered.delete(placed.entry)) placed.entry.pin = undefined;
      this.result.destinations.set(placed.candidate, { host, why: placement.why[index] ?? null });
    });
    return placement.unplaced.flatMap((unplaced): [Candidate, Unplaced][] => {
      const candidate = byName.get(unplaced.name)?.candidate;
      return candidate ? [[candidate, unplaced]] : [];
    });
  }

  private refuse(candidate: Candidate, unplaced: Unplaced): void {
    const { vm } = candidate;
    const { findings } = this.given;
    const { silent } = this.platform;
    const reasons = listReasons(unplaced);
    this.result.dropped.add(candidate);
    if (this.reviewedHost(candidate)) {
      findings.refuse(
        vm,
        "",
        `${vm.name} no longer fits the host of the reviewed plan. Plan again.${reasons}`,
        "plan-changed",
      );
    } else if (silent.length > 0) {
      findings.block(
        vm,
        `It fits no host that answers, and ${describeSilence(silent)}.${reasons.replaceAll("\n   ", "")}`,
      );
    } else
      findings.refuse(vm, "", `${vm.name} fits no host. Free some room or relax its rules.${reasons}`, "no-capacity");
  }
}

export function assignHosts(candidates: readonly Candidate[], given: Assigning): Assignments {
  const result: Assignments = {
    destinations: new Map(),
    dropped: new Set(),
    cramped: new Set(),
    after: given.options.after,
  };
  for (const platform of given.world.platforms.values()) {
    new Assigner(platform, given, result).assign(candidates.filter((candidate) => candidate.platform === platform));
  }
  return result;
}
