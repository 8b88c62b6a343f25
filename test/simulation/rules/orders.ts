import type { Wanted } from "drover/driver";
import type { TrueVm } from "drover/testing";
import type { Actor } from "../actor.js";
import { addressTestsOf, declaredMacOf, sameSubnet } from "../addresses.js";
import type { Change, Checker } from "../checker.js";
import { userDataOf } from "../declare.js";
import { groupOf, isSpare, lineageOf, type Member, membersOf, type Wish } from "../wish.js";

const REVIEW = "What was reviewed is what is done";

const isStopped = ({ was, now }: Change): boolean => was?.state === "running" && now?.state !== "running";
const isRebuilt = ({ was, now }: Change): boolean => was?.cpus !== now?.cpus || was?.image !== now?.image;

export const vmOf = ({ vms }: Checker, { lineage }: Member): TrueVm | undefined =>
  [...vms.values()].find(({ key }) => key !== null && lineageOf(key) === lineage);

/** What differs between a VM and its wish, of the things that take a restart. An adopted VM may have more than was declared. */
export function differences(vm: TrueVm, member: Member, { lan }: Actor, isAdopted: boolean): string[] {
  const { wish, pin, stopped } = member;
  const tests = addressTestsOf(member, lan);
  const disks = vm.disks.map(({ name }) => name);
  const facts = {
    cpus: vm.cpus === member.cpus,
    memory: vm.memoryMiB === wish.memoryGiB * 1024,
    image: vm.image === wish.image || isAdopted,
    host: vm.host === (pin ?? vm.host),
    state: vm.state === (stopped ? "stopped" : "running"),
    addresses: isAdopted || (tests.length === vm.addresses.length && tests.every((fits) => vm.addresses.some(fits))),
    mac: vm.macs[0] === (declaredMacOf(member) ?? vm.macs[0]),
    disks: wish.disks.every((name) => disks.includes(name)) && (isAdopted || disks.length === wish.disks.length),
  };
  return Object.entries(facts).flatMap(([fact, holds]) => (holds ? [] : [fact]));
}

/** What a driver is told and the truth does not show. */
export function judgeWanted(checker: Checker, { reviewed }: Actor, { vm, nics = [] }: Wanted): void {
  for (const { address, gateway } of nics) {
    const isReachable = !address || !gateway || sameSubnet(address, gateway);
    checker.demand(isReachable, "Identity lasts", `${vm.name} was given ${address} with the gateway ${gateway}`);
  }
  const wish = reviewed?.wishes.find(({ name }) => name === groupOf(vm.key));
  const isAsReviewed = !wish || vm.cloudInit?.userData === userDataOf(wish);
  const isUnchanged = (): boolean =>
    checker.declarations.possibly(
      vm.fleet,
      vm.key,
      (it, by) => !by.reviewed && userDataOf(it.wish) === vm.cloudInit?.userData,
    );
  checker.demand(isAsReviewed || isUnchanged(), REVIEW, `${vm.name} was given other user data`);
}

/** Nothing is restarted for nothing, and nothing that is meant to be stopped is started. */
export function judgeRestraint(checker: Checker, change: Change): void {
  const { actor, key, was, now } = change;
  const { declarations, world } = checker;
  const member = actor.memberAt(key);
  checker.demand(actor.concerns(key), "Only what was asked for", `${key} was changed`);
  if (!member || !was) return;
  if (was.state === "stopped" && now?.state === "running") {
    const staysDown = actor.applies
      ? member.stopped && !(member.wish.revert && actor.hasFailure)
      : declarations.surely(was.fleet, key, (it) => it.stopped);
    checker.demand(!staysDown, "Stopped stays stopped", `${was.name} was started`);
  }
  if (!isStopped(change) || !actor.applies || member.wish.revert || world.wasAdopted(was.id)) return;
  // A restore takes the guest's set-up back too.
  if (checker.hasPlanned((step, by) => by.operation === "restore" && step.key === was.key)) return;
  // An apply that did not know of it may have succeeded, and what it was told before that is forgotten here.
  if (world.stores.hasLost && !declarations.possibly(was.fleet, key, (_, by) => by !== actor)) return;
  const isOtherwise = ({ wish }: Member, { lan }: Actor): boolean =>
    wish.userData !== member.wish.userData || lan.isMoved !== actor.lan.isMoved;
  const isNeeded =
    differences(was, member, actor, false).length > 0 || declarations.possibly(was.fleet, key, isOtherwise);
  checker.demand(isNeeded, "A rerun touches only what is left", `${was.name} was restarted for nothing`);
}

/** Under a reviewed plan, each change has its step and its value in that plan. */
export function judgeReview(checker: Checker, change: Change): void {
  const { actor, key, was, now } = change;
  if (!actor.reviewed || isSpare(key)) return;
  const steps = actor.reviewed.plan.steps.filter((step) => lineageOf(step.key) === lineageOf(key));
  const demand = (holds: unknown, what: string): void => checker.demand(holds, REVIEW, `${key} ${what}`);
  const has = (action: string): boolean => steps.some((step) => step.action === action);
  demand(now || has("delete"), "was deleted");
  if (!now) return;
  if (!was) demand(has("create"), "was created");
  if (now.host !== was?.host)
    demand(
      steps.some(({ host }) => host === now.host),
      `was put on ${now.host}`,
    );
  // A VM that was down before its change, or whose change an earlier run made, is only stopped again to be reverted.
  const isAtGate = steps.some(({ changes }) =>
    changes.some(({ field, to }) => field === "unfinished" || (field === "state" && to === "running")),
  );
  if (isStopped(change) && !(isAtGate && actor.hasFailure && actor.wishFor(key)?.revert))
    demand(
      steps.some(({ downtime }) => downtime === "restart" || downtime === "stop"),
      "was stopped",
    );
  const member = actor.reviewed.wishes.flatMap(membersOf).find(({ lineage }) => lineage === lineageOf(key));
  if (!member || (was && member.wish.revert && now.cpus !== actor.memberAt(key)?.cpus)) return;
  demand([member.cpus, was?.cpus].includes(now.cpus), `got ${now.cpus} vCPUs`);
}

/** Work that waits for a group does not start before that group is there. */
export function judgeOrder(checker: Checker, change: Change): void {
  const { actor, key, was, now } = change;
  if (!actor.applies || actor.operation === "partial apply" || actor.isDisturbed || isSpare(key)) return;
  const wish = actor.wishFor(key);
  const [first] = actor.ownWishes as [Wish];
  const waits = wish
    ? wish.after && wish !== first && now && isRebuilt(change)
    : !now && first.replaces === groupOf(key);
  // A revert is part of work that has begun.
  if (!waits || first.tolerant || (was && now && wish?.revert)) return;
  for (const member of membersOf(first)) {
    const vm = vmOf(checker, member);
    const isDone = member.handsOff || (vm && (!wish || vm.cpus === member.cpus));
    checker.demand(isDone, "Work waits for what it needs", `${key} was changed before ${member.key} was done`);
  }
}
