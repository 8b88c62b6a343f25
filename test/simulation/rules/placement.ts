import type { TrueVm } from "drover/testing";
import type { Actor } from "../actor.js";
import type { Change, Checker } from "../checker.js";
import { groupOf } from "../wish.js";

/** Drover overfills no host, and puts no VM where a pin or a required spread forbids it. */
export function judgePlacement(checker: Checker, { actor, key, was, now }: Change): void {
  if (!now) return;
  const { host, name } = now;
  const arrives = host !== was?.host;
  const growthMiB = arrives ? 0 : now.memoryMiB - was.memoryMiB;
  if (was && growthMiB < 0) checker.shrunkFrom.set(now.id, was.memoryMiB);
  if (!arrives && growthMiB <= 0) return;
  const there = [...checker.vms.values()].filter((vm) => vm.host === host);
  if (actor.intruders.has(now.id)) actor.intrusions.set(host, (actor.intrusions.get(host) ?? 0) + growthMiB);
  // Drover has kept this room for it, but cannot keep others from moving VMs into that.
  const returns = !arrives && now.memoryMiB <= (checker.shrunkFrom.get(now.id) ?? 0);
  if (returns && there.some(({ id }) => checker.movedByOthers.has(id))) return;
  const usedMiB = there.reduce((sum, { memoryMiB }) => sum + memoryMiB, 0) - (actor.intrusions.get(host) ?? 0);
  checker.demand(
    actor.overcommits || usedMiB <= checker.roomMiB,
    "No host is overfilled",
    `${name} brings ${host} to ${usedMiB}MiB`,
  );
  if (!arrives) return;

  // Other operations go by the marks, which have what was last applied.
  const holds = (rule: Parameters<typeof checker.declarations.surely>[2]): unknown => {
    const member = actor.memberAt(key);
    return actor.applies ? member && rule(member, actor) : checker.declarations.surely(now.fleet, key, rule);
  };
  checker.demand(
    !holds(({ pin }) => pin && pin !== host),
    "Hard rules hold",
    `${name} was put on ${host}, away from its pin`,
  );
  const peer = there.find((vm) => vm !== now && vm.key && groupOf(vm.key) === groupOf(key) && actor.memberAt(vm.key));
  const isApart = !peer || actor.intrusions.has(host) || !holds(({ wish }) => wish.apart);
  checker.demand(isApart, "Hard rules hold", `${name} was put on ${host}, beside ${peer?.name}`);
}

/** Whether the running VMs with `failover: true` of any one host would fit on the others, found by trying every way. */
export function isTolerant({ vms, world, roomMiB }: Checker, actor: Actor): boolean {
  const all = [...vms.values()];
  const fit = ([vm, ...rest]: TrueVm[], placed: TrueVm[], hosts: string[]): boolean =>
    !vm ||
    hosts.some((host) => {
      const there = [...placed.filter((it) => it.host === host), { ...vm, host }];
      const hasRoom = there.reduce((sum, { memoryMiB }) => sum + memoryMiB, 0) <= roomMiB;
      const peers = there.filter(({ key }) => key && groupOf(key) === groupOf(vm.key!));
      const isAllowed = peers.length === 1 || !actor.wishFor(vm.key!)?.apart;
      return hasRoom && isAllowed && fit(rest, [...placed, { ...vm, host }], hosts);
    });
  return world.hosts.every((dead) => {
    const needsRoom = ({ host, key, state }: TrueVm): unknown =>
      host === dead && state === "running" && key && actor.wishFor(key)?.failover && !actor.memberAt(key)?.pin;
    return fit(
      all.filter(needsRoom),
      all,
      world.hosts.filter((host) => host !== dead),
    );
  });
}
