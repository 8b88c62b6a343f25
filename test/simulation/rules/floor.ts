import type { Vm } from "drover";
import type { TrueVm } from "drover/testing";
import type { Actor } from "../actor.js";
import type { Change, Checker } from "../checker.js";
import { floorOf, groupOf, lineageOf, type Wish } from "../wish.js";

const serves = (vm: TrueVm, { probed }: Wish): boolean => (probed ? vm.healthy : vm.state === "running");

/** No member that serves is taken down below the floor, and none joins the balancer before it serves. */
export class Floor {
  /** By lineage, with the boot that each was in when it was taken out. */
  readonly outOfBalancer = new Map<string, number | undefined>();
  /** When something that Drover did not do last changed whether a VM serves, by id. */
  private readonly surprisedAt = new Map<string, number>();
  /** The groups of the members that someone else deleted, by id. */
  private readonly deleted = new Map<string, string>();
  private readonly stalls: { until: number; ms: number }[] = [];

  constructor(
    private readonly checker: Checker,
    private readonly graceMs: number,
  ) {}

  private get now(): number {
    return this.checker.world.clock.now();
  }

  noteStall(ms: number): void {
    this.stalls.push({ until: this.now + ms, ms });
  }

  noteChange(was: TrueVm | undefined, now: TrueVm | undefined, isOutsider: boolean): void {
    if (!was) return;
    if (isOutsider && was.key !== null && !now) this.deleted.set(was.id, groupOf(was.key));
    const hasBooted = now?.healthy && !was.healthy;
    if (hasBooted || (isOutsider && (now?.healthy !== was.healthy || now.state !== was.state)))
      this.surprisedAt.set(was.id, this.now);
  }

  noteBefore({ key, id }: Vm, actor: Actor): void {
    if (this.outOfBalancer.has(lineageOf(key))) actor.inherited.add(lineageOf(key));
    this.outOfBalancer.set(lineageOf(key), this.checker.vms.get(id)?.boots);
  }

  noteAfter({ key, id }: Vm, wish: Wish, isGone: boolean): void {
    const vm = this.checker.vms.get(id);
    const isUnchanged = vm !== undefined && vm.boots === this.outOfBalancer.get(lineageOf(key));
    const isFit = isGone || isUnchanged || (vm && serves(vm, wish)) || this.isNews(id);
    const what = `${key} was put in the balancer while it does not serve`;
    this.checker.demand(isFit || (!vm?.key && this.surprisedAt.has(id)), "The gate holds", what);
    this.outOfBalancer.delete(lineageOf(key));
  }

  private isNews(id: string): boolean {
    const at = this.surprisedAt.get(id) ?? Number.NEGATIVE_INFINITY;
    const stalledMs = this.stalls.reduce((sum, { until, ms }) => (until >= at ? sum + ms : sum), 0);
    return this.now - at <= this.graceMs + stalledMs;
  }

  judge({ actor, key, was: victim, now }: Change): void {
    const wish = actor.wishFor(key);
    if (!wish || victim?.state !== "running" || now?.state === "running" || actor.operation === "destroy") return;
    if (!serves(victim, wish) || (wish.probed && this.isNews(victim.id))) return;
    const { before } = this.checker;
    // Taking down one that an earlier run left out of the balancer takes nothing more from the balancer.
    const heedsBalancer = !actor.inherited.has(lineageOf(key));
    let left = 0;
    // A VM that is declared as a member serves before it is adopted, too.
    const adoptees = new Map([...actor.adoptable].flatMap(([it, id]) => (actor.memberAt(it) ? [[id, it]] : [])));
    for (const vm of before.values()) {
      const peer = vm.key ?? adoptees.get(vm.id);
      if (vm === victim || peer === undefined || groupOf(peer) !== wish.name) continue;
      if (actor.memberAt(peer)?.handsOff) continue;
      const isOut = heedsBalancer && this.outOfBalancer.has(lineageOf(peer));
      if ((serves(vm, wish) && !isOut) || (!vm.healthy && this.isNews(vm.id))) left++;
    }
    // A member that has just been deleted may already have left its id to a stranger.
    for (const [id, group] of this.deleted) if (group === wish.name && !before.get(id)?.key && this.isNews(id)) left++;
    const floor = floorOf(wish);
    const what = `taking ${victim.name} down left ${left} of the ${floor} required`;
    this.checker.demand(left >= floor, "The floor holds", what);
  }
}
