import { type Json, sameJson } from "../../base/json.js";
import { formatSize } from "../../base/units.js";
import type { Diff, Wanted } from "../../drivers/driver.js";
import { type Change, isDisruptive } from "../../model/change.js";
import { disksOnGoneHost, lossesOf } from "../../model/loss.js";
import type { Mark } from "../../model/mark.js";
import { isHalfRestored, pendingChange, pendingMove } from "../../model/pending.js";
import type { Refresh } from "../graph.js";
import type { Guest } from "../state/world.js";
import { type ConvergeTask, type Member, type MigrateTask, stepFor } from "../task.js";
import type { Candidate, Destination } from "./assign.js";
import type { Findings } from "./findings.js";
import { allSlots, heldIn } from "./nics.js";
import type { Recipe } from "./recipe.js";
import { allSettings, changedSettings, describeAddress } from "./settings.js";
import { checkSharing } from "./sharing.js";
import { isAdoption, wantVm } from "./want.js";

/** What a VM that exists needs: a task, only a fresher mark, or nothing. */
export type Need = { task: ConvergeTask } | { refresh: Refresh } | undefined;

const changed = (field: string, from: Json | undefined, to: Json | undefined): Change[] =>
  from === to ? [] : [{ field, from: from ?? null, to: to ?? null }];

/** The parts of a mark whose change the user must see, because they decide what is found, kept or deleted. */
function markChanges({ vm }: Recipe, have: Mark, want: Mark): Change[] {
  const repooled = allSlots(vm).flatMap((slot) => {
    const [from, to] = [heldIn(have.nics, slot), heldIn(want.nics, slot)];
    const follows = slot.declared.address === undefined && to?.address !== undefined && to.address === from?.address;
    return follows ? changed(`${slot.path}.pool`, from.pool, to.pool) : [];
  });
  return [
    ...changed("key", have.key, want.key),
    ...changed("owner", have.owner, want.owner),
    ...changed("coOwners", have.coOwners?.length, want.coOwners?.length),
    ...changed("group", have.group, want.group),
    ...changed("protect", have.rules.protect ?? false, want.rules.protect ?? false),
    ...changed("failover", have.rules.failover ?? false, want.rules.failover ?? false),
    ...repooled,
    ...want.disks.flatMap(({ name, keep }) =>
      changed(`disks.${name}.keep`, have.disks.find((d) => d.name === name)?.keep ?? keep, keep),
    ),
  ];
}

function describeNew({ vm, resolution: { cpus, memoryMiB } }: Recipe): Change[] {
  const facts: [string, Json | undefined][] = [
    ["id", vm.id],
    ["image", vm.image],
    ["flavor", vm.flavor],
    ["cpus", cpus],
    ["memory", formatSize(memoryMiB)],
    ["rootDisk", vm.rootDiskMiB && formatSize(vm.rootDiskMiB)],
    ...(vm.disks ?? []).map(({ name, sizeMiB }): [string, Json] => [`disks.${name}`, formatSize(sizeMiB)]),
    ...(vm.networks ?? []).map((nic, index): [string, Json] => [
      `networks[${index}]`,
      `${nic.network}, ${describeAddress(nic)}`,
    ]),
    ["state", vm.state === "stopped" ? vm.state : undefined],
  ];
  return facts.flatMap(([field, value]) => changed(field, undefined, value));
}

function identify({ vm, previous }: Recipe): { name: string; group: string | null; uid: string | null } {
  return { name: vm.name, group: vm.group?.name ?? null, uid: previous?.uid ?? null };
}

export function createTask({ member, presence }: Candidate, recipe: Recipe, { host, why }: Destination): ConvergeTask {
  const lostHost = presence?.status === "absent" ? presence.lostHost : undefined;
  const history =
    (lostHost !== undefined && "its host is gone") ||
    (presence?.status === "retained" && "with its kept disks") ||
    (member.record?.created && "it is missing") ||
    (recipe.vm.spare && "a spare");
  const step = stepFor(member, {
    action: "create",
    ...identify(recipe),
    host,
    reason: [history, why].filter(Boolean).join("; ") || null,
    changes: describeNew(recipe),
    sets: allSettings(recipe),
    losses: lostHost === undefined || recipe.vm.spare ? [] : (recipe.resolution.losses ?? [disksOnGoneHost(lostHost)]),
  });
  return {
    kind: "converge",
    step,
    member,
    recipe,
    quiet: false,
    disruptive: false,
    hooks: recipe.vm.state === "running",
  };
}

/** Unless it `mayRun`, a VM that has to stop for the move is not started again. */
export function moveTask(
  member: Member,
  guest: Guest,
  { host, why }: Destination,
  isCold: boolean,
  mayRun = true,
): MigrateTask {
  const stops = isCold && !mayRun;
  const downtime = guest.state === "stopped" ? "none" : stops ? "stop" : isCold ? "restart" : "live";
  const step = stepFor(member, {
    action: "migrate",
    host,
    reason: why,
    changes: changed("host", guest.host, host),
    downtime,
  });
  return { kind: "migrate", step, member, to: host ?? undefined, stops, disruptive: isCold, hooks: isCold };
}

/** For a VM whose mark shows a migration that was cut off. Unless it `mayRun`, a move that stopped it leaves it so. */
export function finishMoveTask(member: Member, mayRun = true): MigrateTask | undefined {
  const move = pendingMove(member.guest?.mark);
  if (!move) return undefined;
  const changes = changed("unfinished", `a migration from ${move.from} to ${move.to}`, null);
  const step = stepFor(member, { action: "migrate", changes });
  return { kind: "migrate", step, member, to: undefined, disruptive: false, hooks: move.resume && mayRun };
}

/** Whether two marks say the same. The first release did not note which settings it applied, which is no reason to write. */
function saysTheSame(have: Mark, want: Mark): boolean {
  const { generation, store, pending, notes } = have;
  const nics = want.nics.map((nic, index) => ({ ...nic, applied: have.nics[index]?.applied && nic.applied }));
  return sameJson(have, Object.assign({}, want, { generation, store, pending, notes, nics }));
}

export function changeNeed(candidate: Candidate, have: Guest, recipe: Recipe, findings: Findings): Need {
  const { vm, platform, member } = candidate;
  if (isHalfRestored(have.mark, have.state)) {
    findings.block(
      vm,
      "A restore of it was cut off. Run snapshots.restore again, or start it by hand to keep it as it is.",
    );
    return undefined;
  }
  const want = wantVm(recipe);
  const diff = platform.diff(have, want);
  if ("refused" in diff) {
    for (const { path, message } of diff.refused) findings.refuse(vm, path, message);
    return undefined;
  }
  for (const warning of diff.warnings ?? []) findings.warnings.add(warning);
  checkSharing(recipe, diff.loses.length > 0, findings);

  const pending = pendingChange(have.mark);
  const changes = [...(have.mark ? markChanges(recipe, have.mark, want.mark) : []), ...diff.changes];
  if (pending && !changes.some(({ field }) => field === "unfinished")) {
    changes.push(...changed("unfinished", `an earlier ${pending}`, null));
  }
  if (have.mark && changes.length === 0) {
    const isCurrent = have.phase !== "settled" || (saysTheSame(have.mark, want.mark) && !diff.rewritesMark);
    return isCurrent ? undefined : { refresh: { member, mark: want.mark } };
  }

  const action = isAdoption(recipe) ? "adopt" : diff.replaces ? "replace" : "update";
  const step = stepFor(member, {
    action,
    ...identify(recipe),
    host: recipe.host,
    changes,
    sets: have.mark ? changedSettings(recipe, changes, diff.replaces) : allSettings(recipe),
    downtime: diff.downtime,
    losses: vm.spare ? [] : lossesOf(diff),
  });
  const disruptive = wouldDisrupt(candidate, have, want, diff);
  const isPowered = diff.changes.some(({ field }) => field === "state");
  const hooks =
    (disruptive || isPowered || pending !== undefined) && (vm.state === "running" || have.state !== "stopped");
  const quiet = !disruptive && !isPowered && !pending && diff.downtime === "none";
  return { task: { kind: "converge", step, member, recipe, quiet, disruptive, hooks } };
}

/** A VM that is down now may be up again when its turn comes, and must then wait for the budget. */
function wouldDisrupt({ vm, platform }: Candidate, have: Guest, want: Wanted, diff: Diff): boolean {
  if (have.state === "running" || vm.state === "stopped") return isDisruptive(diff.downtime);
  const ifRunning = platform.diff({ ...have, state: "running" }, want);
  return isDisruptive(diff.downtime) || "refused" in ifRunning || isDisruptive(ifRunning.downtime);
}
