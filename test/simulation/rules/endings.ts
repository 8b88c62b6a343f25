import type { Actor } from "../actor.js";
import type { Checker } from "../checker.js";
import type { Ending } from "../runner.js";
import { isSpare, lineageOf, membersOf } from "../wish.js";
import { differences, vmOf } from "./orders.js";
import { isTolerant } from "./placement.js";

export const SUCCESS = "Success means that the goal was reached";

/** How a fleet's VMs differ from what a runner declared. */
export function shortfalls(checker: Checker, actor: Actor): string[] {
  const missed = actor.ownWishes.flatMap(membersOf).flatMap((member) => {
    if (member.handsOff || !actor.concerns(member.key)) return [];
    const vm = vmOf(checker, member);
    if (!vm) return [`${member.key} is missing`];
    const facts = differences(vm, member, actor, checker.world.wasAdopted(vm.id));
    if (vm.key !== member.key || vm.name !== member.key) facts.push("name");
    return facts.map((fact) => `${member.key} has the wrong ${fact}`);
  });
  const unwanted = checker.world
    .members()
    .filter(({ fleet, key }) => fleet === actor.fleet && !actor.memberAt(key!) && actor.operation !== "partial apply");
  return [...missed, ...unwanted.map(({ key }) => `the ${isSpare(key!) ? "spare" : "member"} ${key} is left`)];
}

/** What an operation says of itself is true. */
export function judgeEnding(checker: Checker, actor: Actor, { result, error }: Ending): void {
  for (const key of actor.unanswered) {
    // A key's later steps, such as the deletion of a spare, are rightly skipped.
    const { outcome } = (result ?? error?.result)?.steps?.find((it) => it.key === key && it.outcome !== "done") ?? {};
    const isDenied = outcome === "failed" || outcome === "skipped";
    checker.demand(!isDenied, "Outcomes are true", `the write to ${key} took effect, and its step has "${outcome}"`);
  }
  checker.demand(
    !/The image "\S+" is not on/.test(`${error?.message}`),
    "An image that is needed stays",
    `${error?.message}`,
  );
  const hasSucceeded = result?.steps?.every(({ outcome }) => outcome === "done") ?? false;
  const isWhole = actor.operation !== "partial apply" && !actor.ownWishes.some(({ handsOff }) => handsOff);
  const isMarked = !result?.warnings?.some((it) => /^The rules in the mark of \S+ are out of date/.test(it));
  checker.declarations.end(actor, hasSucceeded && isMarked && isWhole && !actor.isDisturbed);
  if (actor.applies) checker.restarts.delete(actor.fleet);
  if (!hasSucceeded || actor.isDisturbed) return;

  // What is on a silent host may be unknown to a store that has lost something.
  const seesAll = actor.silentHosts.size === 0;
  if (actor.applies && seesAll) {
    const missed = shortfalls(checker, actor);
    checker.demand(missed.length === 0, SUCCESS, missed.join(", "));
  }
  if (actor.wasTolerant && seesAll && !actor.overcommits && (actor.applies || actor.operation === "rebalance"))
    checker.demand(
      result?.warnings?.length || isTolerant(checker, actor),
      "Room is kept",
      "a host's loss can no longer be borne",
    );
  if (actor.operation === "destroy") {
    const left = checker.world
      .members()
      .filter(({ fleet, key }) => fleet === actor.fleet && !actor.memberAt(key!)?.handsOff)
      .filter((vm) => !(actor.silentHosts.has(vm.host) && checker.identity.isBackupUnnoticeable(actor, vm)));
    checker.demand(left.length === 0, SUCCESS, `a destroy left ${left.map(({ key }) => lineageOf(key!))}`);
  }
}
