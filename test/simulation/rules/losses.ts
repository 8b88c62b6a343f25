import type { TrueVm } from "drover/testing";
import type { Actor } from "../actor.js";
import type { Change, Checker, Truth } from "../checker.js";
import { lastKeysOf, SNAPSHOT } from "../declare.js";
import { isSpare, KEPT_DISK, lineageOf } from "../wish.js";

const PROMISE = "Nothing is lost by surprise";

/** Each with its id, and as a plan names it. */
export const disksOf = ({ rootDisk, disks }: TrueVm): [id: string, name: string][] => [
  [rootDisk, "root disk"],
  ...disks.map(({ id, name }): [string, string] => [id, `disk ${name}`]),
];

/** Worked out here, apart from the product's reading of `allowDataLoss`. */
function isAllowed(actor: Actor, key: string, loss: string): boolean {
  const { allow = "all" } = actor;
  if (actor.operation === "destroy") return true;
  if (actor.operation === "drop snapshot") return loss === `snapshot ${SNAPSHOT}`;
  if (!(actor.applies || actor.operation === "restore") || allow === "nothing") return false;
  if (allow === "root disks") return loss === "root disk" && actor.wishFor(key) !== undefined;
  if (allow === "logs") return loss === "disk logs" && actor.memberAt(key) !== undefined;
  return allow === "all" || lastKeysOf(actor.ownWishes).map(lineageOf).includes(lineageOf(key));
}

/** Every disk that is lost was named in the plan, was allowed, and was neither protected nor kept. */
export class Losses {
  private readonly kept = new Set<string>();
  private readonly earlierRoots = new Set<string>();
  /** By root disk, the image that its VM was declared to have when it was adopted. */
  private readonly adoptedAs = new Map<string, string>();
  /** The members whose host is gone, by lineage, unless the store could not know that they were there. */
  private readonly abandoned = new Map<string, TrueVm>();

  constructor(private readonly checker: Checker) {}

  /** The user has asked for the deletion of this disk, which no VM uses. */
  noteUnwanted(id: string): void {
    this.kept.delete(id);
  }

  judgeKeptDisks(isOutsider: boolean): void {
    const { checker } = this;
    if (this.kept.size === 0) return;
    const disks = [...checker.vms.values()].flatMap((vm) => vm.disks).concat(checker.world.lab.keptDisks());
    for (const id of this.kept) {
      if (disks.some((disk) => disk.id === id)) continue;
      checker.demand(isOutsider, PROMISE, `the kept ${id} is gone`);
      this.kept.delete(id);
    }
  }

  noteOutsider(was: TrueVm | undefined, now: TrueVm | undefined): void {
    const { world, declarations } = this.checker;
    if (!was?.key) return;
    const isRecorded = !this.checker.movedByOthers.has(was.id) && declarations.surely(was.fleet, was.key, () => true);
    if (!now && world.goneHosts.includes(was.host) && isRecorded) this.abandoned.set(lineageOf(was.key), was);
  }

  judge(change: Change): void {
    const { actor, key, was, now } = change;
    const member = actor.memberAt(key);
    for (const { id, name } of now?.disks ?? []) {
      if (now?.key === null) this.kept.delete(id);
      else if (name === KEPT_DISK && actor.applies && member?.wish.disks.includes(name)) this.kept.add(id);
    }
    if (isSpare(key)) return;
    if (was?.key === null && member) this.adoptedAs.set(was.rootDisk, member.wish.image);
    if (was) this.judgeData(change, was);
    else this.judgeRebuilding(change);
  }

  private judgeData(change: Change, was: Truth): void {
    const { actor, key, now } = change;
    const member = actor.memberAt(key);
    if (!now) this.checker.demand(!member || actor.operation === "destroy", PROMISE, `${was.name} was deleted`);

    const left = now ? disksOf(now).map(([id]) => id) : this.checker.world.lab.keptDisks().map(({ id }) => id);
    const isRevert = now !== undefined && now.rootDisk !== was.rootDisk && this.earlierRoots.has(now.rootDisk);
    for (const name of isRevert ? [] : (was.snapshots ?? []))
      if (!now?.snapshots?.includes(name)) this.judgeLoss(change, was, `snapshot ${name}`);
    for (const [id, loss] of disksOf(was)) {
      if (now?.data?.[id] !== undefined && now.data[id] !== was.data?.[id]) this.judgeLoss(change, was, loss);
      if (left.includes(id) || (isRevert && id === was.rootDisk)) continue;
      const image = this.adoptedAs.get(id) ?? was.image;
      const isMeant = !now || (id === was.rootDisk ? image !== now.image : !member?.wish.disks.includes(loss.slice(5)));
      this.checker.demand(isMeant, PROMISE, `${was.name} lost its ${loss}, which is still wanted`);
      this.judgeLoss(change, was, loss);
      if (id === was.rootDisk) this.earlierRoots.add(id);
    }
  }

  /** Building a VM again gives up the disks on its gone host. */
  private judgeRebuilding(change: Change): void {
    const lost = this.abandoned.get(lineageOf(change.key));
    if (!this.abandoned.delete(lineageOf(change.key)) || !lost || this.checker.world.stores.hasLost) return;
    const isGivenUp = lost.rootDisk !== change.now?.rootDisk && !this.wasDropped(lost);
    if (isGivenUp) this.judgeLoss(change, lost, "root disk", () => true);
  }

  private wasDropped({ key }: TrueVm): boolean {
    return this.checker.hasPlanned(
      ({ action, key: planned }) => action === "delete" && lineageOf(planned) === lineageOf(key!),
    );
  }

  private judgeLoss({ actor, key }: Change, vm: TrueVm, loss: string, names = (named: string) => named === loss): void {
    const { checker } = this;
    const member = actor.memberAt(key);
    const isProtected =
      member?.wish.protect || (!member && checker.declarations.surely(vm.fleet, key, ({ wish }) => wish.protect));
    const isNamed = [actor.steps, actor.reviewed?.plan.steps ?? actor.steps].every((steps) =>
      steps.some((step) => lineageOf(step.key) === lineageOf(key) && step.loses.some(names)),
    );
    checker.demand(isAllowed(actor, key, loss), PROMISE, `${vm.name} lost its ${loss} without permission`);
    checker.demand(isNamed, PROMISE, `${vm.name} lost its ${loss}, which the plan did not name`);
    checker.demand(
      !isProtected || actor.operation === "drop snapshot",
      PROMISE,
      `${vm.name} lost its ${loss} although it is protected`,
    );
  }
}
