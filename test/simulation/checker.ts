import type { Step, Vm } from "drover";
import type { Mark, Wanted } from "drover/driver";
import type { TrueVm } from "drover/testing";
import { sameJson } from "../../src/base/json.js";
import type { Actor } from "./actor.js";
import { imageNameOf, SECRET } from "./declare.js";
import { Declarations } from "./rules/declarations.js";
import { Floor } from "./rules/floor.js";
import { Identity } from "./rules/identity.js";
import { disksOf, Losses } from "./rules/losses.js";
import { judgeOrder, judgeRestraint, judgeReview, judgeWanted } from "./rules/orders.js";
import { isTolerant, judgePlacement } from "./rules/placement.js";
import type { Wish } from "./wish.js";
import type { World } from "./world.js";

/** A VM as it really is. In a history with a restore, `data` has the text on each disk. */
export type Truth = TrueVm & { data?: Record<string, string> };

/** One VM before and after a write of Drover's. At least one of the two is there, and has a key. */
export interface Change {
  actor: Actor;
  key: string;
  was: Truth | undefined;
  now: Truth | undefined;
}

const isSame = (a: TrueVm, b: TrueVm | undefined): boolean => sameJson(a, b);

/** Judges every change of the memory driver's truth against Drover's promises. It uses none of Drover's views. */
export class Checker {
  /** The first promise that was broken. */
  breach: string | undefined;
  /** The history has come to a point that no promise covers, and ends there. */
  isExcused = false;
  /** By id. Of twins the real one, and none on a host that is gone. */
  vms = new Map<string, Truth>();
  /** As they were before the change that is being judged. */
  before = this.vms;
  readonly floor: Floor;
  readonly identity = new Identity(this);
  readonly losses = new Losses(this);
  readonly declarations = new Declarations();
  /** By fleet, how often each root disk had booted when a restart began that has not yet succeeded. */
  readonly restarts = new Map<string, Map<string, number>>();
  readonly movedByOthers = new Set<string>();
  /** By id, the memory in MiB that a VM had before a change that is still unconfirmed. */
  readonly shrunkFrom = new Map<string, number>();
  private readonly actors = new Set<Actor>();
  /** The last runner to write to each fleet, and those that wrote before it. */
  private readonly writers = new Map<string, { last: Actor; superseded: Set<Actor> }>();
  private lastWriter: Actor | undefined;
  private isOutsider = false;

  constructor(
    readonly world: World,
    /** How old a look may be when it is acted on. */
    graceMs: number,
    readonly roomMiB: number,
  ) {
    this.floor = new Floor(this, graceMs);
    world.lab.watch(() => this.judge());
  }

  demand(holds: unknown, promise: string, what: string): void {
    if (!holds && !this.isExcused) this.breach ??= `${promise}: ${what} (at ${this.world.clock.now() / 1000}s)`;
  }

  get isOver(): boolean {
    return this.breach !== undefined || this.isExcused;
  }

  excuse(why: string): void {
    if (!this.isOver) this.world.log("excused", why);
    this.isExcused = true;
  }

  /** Every group that an apply of this fleet has declared, at its largest and under its last names. */
  everWished(fleet: string): Wish[] {
    const all = [...this.actors].flatMap(({ wishes }) => wishes.filter((wish) => wish.fleet === fleet));
    const most = ({ name }: Wish, field: "count" | "renames"): number =>
      Math.max(...all.map((wish) => (wish.name === name ? wish[field] : 0)));
    const last = new Map(all.map((wish) => [wish.name, wish]));
    return [...last.values()].map((wish) => ({ ...wish, count: most(wish, "count"), renames: most(wish, "renames") }));
  }

  /** Changes the world as someone other than Drover. */
  asOutsider(act: () => void, by?: Actor): void {
    for (const actor of this.actors) if (actor !== by) actor.isDisturbed = true;
    this.isOutsider = true;
    act();
    this.isOutsider = false;
    for (const host of this.world.silentHosts()) for (const actor of this.actors) actor.silentHosts.add(host);
  }

  hasPlanned(test: (step: Step, by: Actor) => boolean): boolean {
    return [...this.actors].some((actor) => actor.steps.some((step) => test(step, actor)));
  }

  noteStart(actor: Actor): void {
    this.actors.add(actor);
    for (const host of this.world.silentHosts()) actor.silentHosts.add(host);
    actor.wasTolerant = Boolean(this.world.history.tolerate) && isTolerant(this, actor);
    if (actor.applies) this.declarations.begin(actor);
  }

  /** `maintain` and its like take their locks anew for each part of their work, and announce its plan once they hold them. */
  noteNewTurn(actor: Actor): void {
    for (const { superseded } of this.writers.values()) superseded.delete(actor);
  }

  /** A call or a process is held up, so that what it saw is that much older when it acts. */
  noteStall(ms: number): void {
    this.floor.noteStall(ms);
  }

  /** The runner has been allowed a write to one of a fleet's VMs. */
  noteWrite(actor: Actor, mark: Mark | undefined, want: Wanted | undefined): void {
    const { fleet } = mark ?? actor;
    this.demand(!mark || !actor.memberAt(mark.key)?.handsOff, "Hands off", `${actor.name} wrote to ${mark?.key}`);
    const { last, superseded } = this.writers.get(fleet) ?? { last: actor, superseded: new Set<Actor>() };
    this.demand(!superseded.has(actor), "One writer", `${actor.name} wrote after ${last.name} took over`);
    if (last !== actor) superseded.add(last);
    this.writers.set(fleet, { last: actor, superseded });
    this.lastWriter = actor;
    for (const other of this.actors) if (other !== actor) other.isDisturbed = true;
    if (want) judgeWanted(this, actor, want);
  }

  noteText(text: string | undefined, where: string): void {
    this.demand(!text?.includes(SECRET), "No secret leaks", `the secret is in ${where}`);
    this.demand(!text?.includes("\x1b"), "Text stays text", `a control character is in ${where}`);
  }

  noteHook(hook: "before" | "after", vm: Vm, actor: Actor, wish: Wish, isGone: boolean): void {
    if (hook === "before") this.identity.noteBefore(vm, actor);
    if (hook === "before") this.floor.noteBefore(vm, actor);
    else this.floor.noteAfter(vm, wish, isGone);
  }

  judge(): void {
    const { lab, goneHosts, history } = this.world;
    const truth: Truth[] = lab.truth().filter(({ host }) => !goneHosts.includes(host));
    for (const vm of truth) vm.image = imageNameOf(vm.image);
    if (history.rounds.some(({ operation }) => operation === "restore"))
      for (const vm of truth) vm.data = Object.fromEntries(disksOf(vm).map(([id]) => [id, lab.readDisk(id)]));
    const before = this.vms;
    this.before = before;
    this.vms = new Map(truth.flatMap((vm) => (vm.stale ? [] : [[vm.id, vm] as const])));
    const changes: [TrueVm | undefined, TrueVm | undefined][] = [];
    for (const [id, was] of before) if (!isSame(was, this.vms.get(id))) changes.push([was, this.vms.get(id)]);
    for (const [id, now] of this.vms) if (!before.has(id)) changes.push([undefined, now]);

    this.identity.judgeCopies(truth);
    this.losses.judgeKeptDisks(this.isOutsider);
    for (const [was, now] of changes) {
      this.floor.noteChange(was, now, this.isOutsider);
      if (this.isOutsider) this.noteIntrusion(was, now);
      else this.judgeChange(was, now);
    }
  }

  private noteIntrusion(was: TrueVm | undefined, now: TrueVm | undefined): void {
    this.losses.noteOutsider(was, now);
    if (!now || now.host === was?.host) return;
    if (was) this.movedByOthers.add(was.id);
    for (const { intrusions, intruders } of this.actors) {
      intrusions.set(now.host, (intrusions.get(now.host) ?? 0) + now.memoryMiB);
      intruders.add(now.id);
    }
  }

  private judgeChange(was: TrueVm | undefined, now: TrueVm | undefined): void {
    // A boot that ends is nobody's write.
    if (was && now && isSame({ ...was, healthy: true }, now)) return;
    const key = now?.key ?? was?.key;
    const actor = this.writers.get(now?.fleet ?? was?.fleet ?? "")?.last ?? this.lastWriter!;
    if (was?.key === null) {
      const isAdopted = key && [...actor.adoptable.values()].includes(was.id);
      this.demand(isAdopted, "Strangers are never touched", `${JSON.stringify(was.name)} was changed`);
    }
    if (!key) return;
    const change = { actor, key, was, now };
    this.identity.judge(change);
    this.losses.judge(change);
    judgeRestraint(this, change);
    judgeReview(this, change);
    judgeOrder(this, change);
    judgePlacement(this, change);
    this.floor.judge(change);
  }
}
