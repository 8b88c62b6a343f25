import { throwIfAborted } from "../base/errors.js";
import { untilAborted } from "../base/wait.js";
import type { Gate } from "./gate.js";
import type { Member, Run } from "./run.js";

/**
 * Nothing tells which of the members that an earlier run left pending are out of the balancer. If one of them must go
 * down while others hold the floor, the healthy ones are put back first, and the rest do not count. Says if it acted.
 */
export async function rejoinUnfinished<T>(run: Run<T>, gate: Gate<T>, signal: AbortSignal): Promise<boolean> {
  const { floor, policy, isUnfinished, usesHooks, staysDown } = run.job;
  const isInDoubt = ({ item }: Member<T>): boolean => isUnfinished?.(item) === true && usesHooks?.(item) !== false;
  const unfinished = run.everyone.filter(isInDoubt);
  // A changing member goes first, and so is back before any other relies on it. A bystander has no turn.
  const hasBystander = unfinished.length > run.changing.filter(isInDoubt).length;
  const goesDown = (hasBystander ? run.changing : unfinished).some(({ disruptive }) => disruptive);
  const isNeeded = floor > 0 && goesDown && (hasBystander || unfinished.length > 1);
  if (!isNeeded || !policy.after) return false;

  async function rejoin(member: Member<T>): Promise<void> {
    member.drained = true;
    if (!member.available || staysDown?.(member.item)) return;
    await gate(member.item, signal);
    if (!run.isActive()) return;
    await untilAborted(Promise.resolve(policy.after?.(member.item, { signal, gone: false })), signal);
    member.drained = false;
  }
  // One that cannot be put back does not count, and meets the same fault in its own turn.
  await Promise.allSettled(unfinished.map(rejoin));
  throwIfAborted(signal);
  return true;
}
