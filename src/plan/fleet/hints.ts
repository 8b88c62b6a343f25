import { canonicalJson } from "../../base/json.js";
import type { Step } from "../plan.js";
import { isCopy, isMarked } from "../state/presence.js";
import { appendTo, guestsOf, type World } from "../state/world.js";
import type { ConvergeTask, Task } from "../task.js";

const MOST_HINTS = 10;

const numberOf = ({ key }: Step): number | undefined => {
  const digits = /(\d+)\D*$/.exec(key)?.[1];
  return digits === undefined ? undefined : Number(digits);
};

function describeRename(old: Step, { key, group }: Step): string {
  const isGroupRenamed = old.group !== null && group !== null && old.key.replaceAll(old.group, group) === key;
  return isGroupRenamed
    ? `If the group ${group} is ${old.group} renamed, give it formerly: [${JSON.stringify(old.group)}] to keep the VMs and their data.`
    : `If ${key} is ${old.key} renamed, give it formerly: [${JSON.stringify(old.key)}] to keep the VM and its data.`;
}

/** A delete and a create of like VMs are probably a rename that lacks `formerly`. Numbered VMs keep their numbers. */
function hintAtRenames(creates: readonly ConvergeTask[], tasks: readonly Task[]): string[] {
  const deleted = new Map<string, Step[]>();
  for (const { kind, step, member } of tasks) {
    const { mark, cpus, memoryMiB } = member.guest ?? {};
    if (kind === "remove" && mark && !mark.spare) appendTo(deleted, canonicalJson([mark.image, cpus, memoryMiB]), step);
  }
  const hints = new Set<string>();
  for (const { step, recipe } of creates.slice(0, MOST_HINTS ** 2)) {
    const alike = deleted.get(canonicalJson([recipe.vm.image, recipe.resolution.cpus, recipe.resolution.memoryMiB]));
    const number = numberOf(step);
    const old =
      alike?.find((it) => numberOf(it) === number) ??
      (alike?.length === 1 ? alike.find((it) => number === undefined || numberOf(it) === undefined) : undefined);
    if (!alike || !old) continue;
    alike.splice(alike.indexOf(old), 1);
    hints.add(describeRename(old, step));
  }
  return [...hints].slice(0, MOST_HINTS);
}

/** A new VM with the name of another fleet's is probably that VM, after an edit of the fleet's name. */
function hintAtNamesakes(creates: readonly ConvergeTask[], world: World): string[] {
  const names = new Set(creates.map(({ member, step }) => `${member.driver}/${step.name}`));
  const byFleet = new Map<string, string[]>();
  for (const guest of guestsOf(world).filter(isMarked)) {
    const isNamesake = !isCopy(guest) && guest.phase !== "retained" && names.has(`${guest.driver}/${guest.name}`);
    if (isNamesake && guest.mark.fleet !== creates[0]?.step.fleet) appendTo(byFleet, guest.mark.fleet, guest.name);
  }
  return [...byFleet].slice(0, MOST_HINTS).map(([fleet, [name, ...more]]) => {
    const others = more.length > 0 ? `, and ${more.length} more with the names of new VMs` : "";
    return `The fleet "${fleet}" already has a VM named ${name}${others}. This plan makes a second one. If this is that fleet renamed, restore its name, or disown its VMs and adopt them.`;
  });
}

/** Warnings about new VMs that were probably meant to be existing ones. */
export function hintAtMistakes(tasks: readonly Task[], world: World): string[] {
  const creates = tasks.filter(
    (task): task is ConvergeTask =>
      task.kind === "converge" && !task.recipe.previous && !task.recipe.have && !task.recipe.vm.spare,
  );
  return creates.length === 0 ? [] : [...hintAtRenames(creates, tasks), ...hintAtNamesakes(creates, world)];
}
