import type { Vm } from "drover";
import type { MemoryDriver, TrueVm, VirtualClock } from "drover/testing";
import { floorOf, groupOf, isSpare, keysOf, lineageOf, SECRET, type Wish } from "./wish.js";

/** A runner, as far as the checker needs to know it. */
export interface Actor {
  name: string;
  operation: string;
  wishes: readonly Wish[];
  mayLoseData: boolean;
  /** The members that were out of the balancer at some time without this runner having taken them out. */
  inherited: Set<string>;
}

const identityOf = ({ macs, addresses }: TrueVm): string => `${macs} ${addresses}`;

/** Judges every change of the memory driver's truth against Drover's promises. It uses none of Drover's views. */
export class Checker {
  /** The first promise that was broken. */
  breach: string | undefined;
  /** By lineage, with the boot that each was in when it was taken out. */
  readonly outOfBalancer = new Map<string, number | undefined>();
  private actor: Actor | undefined;
  private readonly superseded = new Set<Actor>();
  private isOutsider = false;
  /** By id. Of twins, the real one. */
  private vms = new Map<string, TrueVm>();
  private readonly keptDisks = new Set<string>();
  private readonly earlierRoots = new Set<string>();
  /** When something that Drover did not do last changed whether a VM serves, by id. */
  private readonly surprisedAt = new Map<string, number>();
  /** The ids of the members that someone else deleted. */
  private readonly deleted = new Set<string>();
  private readonly stalls: { until: number; ms: number }[] = [];

  constructor(
    private readonly lab: MemoryDriver,
    private readonly clock: VirtualClock,
    /** How old a look may be when it is acted on. */
    private readonly graceMs: number,
  ) {
    lab.watch(() => this.judge());
  }

  demand(holds: boolean, promise: string, what: string): void {
    if (!holds) this.breach ??= `${promise}: ${what} (at ${this.clock.now() / 1000}s)`;
  }

  /** Changes the world as someone other than Drover. */
  asOutsider(act: () => void): void {
    this.isOutsider = true;
    act();
    this.isOutsider = false;
  }

  /** A call or a process is held up, so that what it saw is that much older when it acts. */
  noteStall(ms: number): void {
    this.stalls.push({ until: this.clock.now() + ms, ms });
  }

  /** The runner has been allowed a write to the platform. */
  noteWrite(actor: Actor): void {
    this.demand(!this.superseded.has(actor), "One writer", `${actor.name} wrote after ${this.actor?.name} took over`);
    if (this.actor && this.actor !== actor) this.superseded.add(this.actor);
    this.actor = actor;
  }

  noteText(text: string | undefined, where: string): void {
    this.demand(!text?.includes(SECRET), "No secret leaks", `the secret is in ${where}`);
  }

  noteBefore({ key, id }: Vm, actor: Actor): void {
    if (this.outOfBalancer.has(lineageOf(key))) actor.inherited.add(lineageOf(key));
    this.outOfBalancer.set(lineageOf(key), this.vms.get(id)?.boots);
  }

  noteAfter({ key, id }: Vm, wish: Wish, isGone: boolean): void {
    const vm = this.vms.get(id);
    const isUnchanged = vm !== undefined && vm.boots === this.outOfBalancer.get(lineageOf(key));
    const isFit = isGone || isUnchanged || (vm && this.serves(vm, wish)) || this.isNews(id);
    this.demand(
      isFit || (!vm?.key && this.surprisedAt.has(id)),
      "The gate holds",
      `${key} was put in the balancer while it does not serve`,
    );
    this.outOfBalancer.delete(lineageOf(key));
  }

  private serves(vm: TrueVm, { probed }: Wish): boolean {
    return probed ? vm.healthy : vm.state === "running";
  }

  private isNews(id: string): boolean {
    const at = this.surprisedAt.get(id) ?? Number.NEGATIVE_INFINITY;
    const stalledMs = this.stalls.reduce((sum, { until, ms }) => (until >= at ? sum + ms : sum), 0);
    return this.clock.now() - at <= this.graceMs + stalledMs;
  }

  private judge(): void {
    const before = this.vms;
    const truth = this.lab.truth();
    this.vms = new Map();
    for (const vm of truth) {
      const twin = this.vms.get(vm.id);
      this.demand(!twin || twin.stale || vm.stale, "One key, one VM", `${vm.name} is on ${twin?.host} and ${vm.host}`);
      if (!twin || !vm.stale) this.vms.set(vm.id, vm);
      this.demand(!vm.stale || vm.state === "stopped", "One key, one VM", `a stale copy of ${vm.name} was started`);
    }
    this.judgeUniqueness();
    if (this.isOutsider) this.keptDisks.clear();
    this.judgeKeptDisks();
    for (const [id, was] of before) {
      const now = this.vms.get(id);
      if (this.isOutsider && was.key !== null && !now) this.deleted.add(id);
      const hasBooted = now?.healthy && !was.healthy;
      if (hasBooted || (this.isOutsider && (now?.healthy !== was.healthy || now.state !== was.state))) {
        this.surprisedAt.set(id, this.clock.now());
      }
      if (!this.isOutsider && this.actor && !was.stale) this.judgeChange(was, now, this.actor, before);
    }
  }

  private judgeUniqueness(): void {
    const holders = new Map<string, TrueVm>();
    for (const vm of this.vms.values()) {
      if (vm.key === null || vm.stale) continue;
      for (const value of [lineageOf(vm.key), ...vm.addresses, ...vm.macs]) {
        const other = holders.get(value);
        if (other)
          this.demand(false, "One key, one VM", `${other.name} (${other.id}) and ${vm.name} (${vm.id}) share ${value}`);
        holders.set(value, vm);
      }
    }
  }

  private judgeKeptDisks(): void {
    const disks = [...this.vms.values()].flatMap((vm) => (vm.stale ? [] : vm.disks)).concat(this.lab.keptDisks());
    for (const id of this.keptDisks) {
      this.demand(
        disks.some((disk) => disk.id === id),
        "Nothing is lost by surprise",
        `the kept ${id} is gone`,
      );
    }
    for (const { id } of disks) this.keptDisks.add(id);
  }

  private judgeChange(was: TrueVm, now: TrueVm | undefined, actor: Actor, before: Map<string, TrueVm>): void {
    const { key, name } = was;
    if (key === null) {
      const isSame =
        now?.key === null && now.state === was.state && now.rootDisk === was.rootDisk && now.cpus === was.cpus;
      this.demand(isSame, "Strangers are never touched", `${name} was changed`);
      return;
    }
    const wish = actor.wishes.find((it) => it.name === groupOf(key))!;
    const isWanted = actor.operation !== "destroy" && keysOf(wish).map(lineageOf).includes(lineageOf(key));
    if (!now) {
      this.demand(
        !isWanted && (actor.mayLoseData || isSpare(key)),
        "Nothing is lost by surprise",
        `${name} was deleted`,
      );
    } else {
      this.demand(identityOf(was) === identityOf(now), "Identity lasts", `${name} now has ${identityOf(now)}`);
      if (was.rootDisk !== now.rootDisk) {
        const isMeant = isSpare(key) || (actor.mayLoseData && was.image !== now.image);
        const isRevert = this.earlierRoots.has(now.rootDisk);
        this.demand(isMeant || isRevert, "Nothing is lost by surprise", `${name} lost its root disk`);
        this.earlierRoots.add(was.rootDisk);
      }
    }
    if (was.state !== "running" || now?.state === "running" || actor.operation === "destroy") return;
    const isAsWanted = isWanted && was.cpus === wish.cpus && was.image === wish.image;
    const isNeedless = isAsWanted && actor.operation.endsWith("apply") && !wish.revert;
    this.demand(!isNeedless, "A rerun touches only what is left", `${name} was restarted for nothing`);
    if (this.serves(was, wish) && !(wish.probed && this.isNews(was.id))) this.judgeFloor(was, wish, actor, before);
  }

  private judgeFloor(victim: TrueVm, wish: Wish, actor: Actor, before: Map<string, TrueVm>): void {
    // Taking down one that an earlier run left out of the balancer takes nothing more from the balancer.
    const heedsBalancer = !actor.inherited.has(lineageOf(victim.key!));
    let left = 0;
    for (const vm of before.values()) {
      if (vm === victim || vm.key === null || groupOf(vm.key) !== wish.name) continue;
      const isOut = heedsBalancer && this.outOfBalancer.has(lineageOf(vm.key));
      if ((this.serves(vm, wish) && !isOut) || (!vm.healthy && this.isNews(vm.id))) left++;
    }
    // A member that has just been deleted may already have left its id to a stranger.
    for (const id of this.deleted) if (!before.get(id)?.key && this.isNews(id)) left++;
    const floor = floorOf(wish);
    this.demand(left >= floor, "The floor holds", `taking ${victim.name} down left ${left} of the ${floor} required`);
  }
}
