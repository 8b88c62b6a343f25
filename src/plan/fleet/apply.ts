import type { Paced } from "../../base/pause.js";
import { listed } from "../../base/text.js";
import type { DesiredFleet, DesiredGroup, DesiredVm } from "../../model/desired.js";
import type { Claimant } from "../../model/owners.js";
import { isCreating, pendingMove } from "../../model/pending.js";
import type { PlaceOptions } from "../../placement/types.js";
import { type Budget, resolveFloor } from "../../rollout/budget.js";
import { describeHeldBack, type Refresh, tasksOf, type Work, type WorkNode } from "../graph.js";
import { findForbiddenLosses } from "../guard.js";
import { formatOfPlan, type Only, type Plan, type PlannedRollout } from "../plan.js";
import { byKeyOrder, type Census } from "../state/census.js";
import type { Holdings } from "../state/holdings.js";
import { appendTo, type World } from "../state/world.js";
import { stepFor, type Task } from "../task.js";
import { assignHosts, type Candidate, type Destination, isMispinned } from "./assign.js";
import { findBrokenRules } from "./broken-rules.js";
import { checkAdoptedAddresses, checkSubnets } from "./check-addresses.js";
import type { Findings } from "./findings.js";
import { hintAtMistakes } from "./hints.js";
import type { Matching } from "./match.js";
import { orderWork } from "./order.js";
import { budgetFor, type GroupTasks, paceGroups, sizeOf } from "./pace.js";
import type { Pools, Recipe } from "./recipe.js";
import type { Removals } from "./removals.js";
import { changeNeed, createTask, finishMoveTask, moveTask, type Need } from "./tasks.js";
import { openClaims } from "./want.js";

export interface ApplyInput {
  fleet: DesiredFleet;
  world: World;
  census: Census;
  matching: Matching;
  candidates: Candidate[];
  /** The deletion of what the fleet owns and does not list. */
  removals: Removals;
  findings: Findings;
  pools: Pools;
  holdings: Holdings;
  placement: PlaceOptions;
  owner: Claimant | undefined;
  reviewed: Plan | undefined;
  /** The keys outside it are `findings.excluded`. */
  only: Only | undefined;
  /** Makes it a restart of `keys`: each gets this task in place of its declared changes, and only spares come and go. */
  restart?:
    | { keys: ReadonlySet<string>; taskFor(candidate: Candidate, findings: Findings): Task | undefined }
    | undefined;
}

export interface ApplyWork extends Work {
  /** Where round-robin stopped. */
  after: string | undefined;
  /** The uids that are hands off. */
  handsOff: string[];
}

/** Plans what makes a fleet as it is declared. */
class ApplyPlanner {
  private readonly groups = new Map<string | null, GroupTasks>();
  private readonly rules = new Map<DesiredGroup, Recipe["groupRules"]>();
  private readonly refreshes: Refresh[] = [];

  constructor(private readonly input: ApplyInput) {
    for (const group of input.fleet.groups) {
      this.groups.set(group.name, {
        group,
        peers: [],
        fitNow: new Set(),
        moves: [],
        quiet: [],
        creates: [],
        changes: [],
        removals: [],
      });
      const floor = resolveFloor(group.policy, sizeOf(group));
      this.rules.set(group, { floor: floor || undefined, probed: group.policy.health ? true : undefined });
    }
  }

  *plan(): Paced<ApplyWork> {
    const { fleet, world, census, matching, candidates, removals, findings, placement, reviewed, restart } = this.input;
    const isExcluded = ({ vm }: Candidate): boolean => findings.excluded.has(vm.key);
    for (const candidate of candidates.filter(isExcluded)) {
      if (this.isOutOfDate(candidate)) findings.leftOut.add(candidate.vm.key);
    }
    const regular = candidates.filter((candidate) => !candidate.vm.spare && !isExcluded(candidate));
    const needs = new Map<Candidate, Need | { task: Task }>();
    for (const candidate of regular) {
      needs.set(candidate, this.needOf(candidate));
      yield;
    }
    const budgets = this.budget(regular, needs);
    const spares = this.chooseSpares(budgets);
    for (const spare of spares.used) needs.set(spare, this.needOf(spare));

    const reviewedHosts = new Map(
      reviewed?.steps.flatMap(({ action, key, host }) =>
        host && (action === "create" || action === "migrate") ? [[key, host]] : [],
      ),
    );
    const floors = [...this.rules].map(([{ name }, { floor = 0 }]) => [`${fleet.name}/${name ?? ""}`, floor] as const);
    const toPlace = restart ? spares.used : [...regular, ...spares.used];
    const { destinations, dropped, cramped, after } = assignHosts(toPlace, {
      world,
      options: { ...placement, floors: Object.fromEntries(floors) },
      reviewedHosts,
      findings,
    });
    for (const candidate of [...regular, ...spares.used]) {
      if (!dropped.has(candidate)) this.file(candidate, needs.get(candidate), destinations.get(candidate));
      if (candidate.have && !cramped.has(candidate)) this.tasksOf(candidate.group).fitNow.add(candidate.member);
      yield;
    }
    for (const { vm, member, group } of matching.subjects) {
      const mayServe = vm.state === "running" && (!vm.spare || spares.used.some((spare) => spare.vm === vm));
      if (mayServe) this.tasksOf(group).peers.push(member);
    }
    for (const [vm, member] of matching.undecided) {
      if (vm.state === "running") this.groups.get(vm.group?.name ?? null)?.peers.push(member);
    }
    for (const spare of spares.all) if (!dropped.has(spare)) this.retire(spare, spares.used.includes(spare));

    for (const problem of removals.problems) findings.add(problem, "unsupported");
    const blocked = [...findings.blocked, ...removals.blocked].filter(({ key }) => restart?.keys.has(key) ?? true);
    const { nodes, rollouts } = this.lay(budgets, removals.tasks, new Set(blocked.map(({ key }) => key)));
    const tasks = tasksOf({ nodes });
    for (const problem of findForbiddenLosses(tasks, fleet)) findings.add(problem, "protected");
    findings.throwIfRefused();

    const warnings = [
      ...census.warnings,
      ...removals.warnings,
      ...findings.warnings,
      ...findBrokenRules([...candidates.filter(({ vm }) => !vm.spare), ...this.placedHandsOff()], destinations),
      ...hintAtMistakes(tasks, world),
    ];
    warnings.push(...describeHeldBack(nodes));
    const { only } = this.input;
    const leftOut = [...findings.leftOut].sort(byKeyOrder);
    if (leftOut.length > 0)
      warnings.push(`Only a part of the fleet is planned. Left out, with work to do: ${listed(leftOut)}.`);
    const steps = tasks.map(({ step }) => step);
    const plan = {
      version: formatOfPlan({ only }),
      steps,
      blocked,
      warnings,
      rollouts,
      ...(only && { only, leftOut }),
    };
    const idle = [...matching.undecided.values(), ...matching.handsOff.values()];
    const declared = [...matching.subjects.map(({ member }) => member), ...idle];
    const members = [...declared, ...removals.members].filter((member) => member.fleet === fleet.name);
    const unseen = idle.filter(({ uid }) => census.byUid.get(uid)?.status !== "absent").map(({ key }) => key);
    const handsOff = [...matching.handsOff.values()].map(({ uid }) => uid);
    return { plan, nodes, members, refreshes: [...this.refreshes, ...removals.refreshes], unseen, after, handsOff };
  }

  private isOutOfDate(candidate: Candidate): boolean {
    const { vm, have } = candidate;
    if (vm.spare || !have) return Boolean(vm.spare) === Boolean(have);
    return isMispinned(candidate) || pendingMove(have.mark) !== undefined || "task" in (this.needOf(candidate) ?? {});
  }

  private placedHandsOff(): Pick<Candidate, "vm" | "have" | "platform">[] {
    const { matching, world } = this.input;
    return [...matching.handsOff].flatMap(([vm, { guest, driver }]) => {
      const platform = world.platforms.get(driver);
      return platform && guest?.phase !== "retained" ? [{ vm, have: guest, platform }] : [];
    });
  }

  /** The members that should run and that will not count: those that are hands off, or down and left out. */
  private idleIn({ members }: DesiredGroup): string[] {
    const { census, findings } = this.input;
    const isDown = (key: string): boolean => {
      const presence = census.byKey.get(key);
      return presence?.status === "present" ? presence.guest.state === "stopped" : presence?.status !== "unknown";
    };
    const isIdle = ({ key, formerly, handsOff }: DesiredVm): boolean =>
      handsOff || (findings.excluded.has(key) && [key, ...formerly].every(isDown));
    return members.filter((vm) => vm.state === "running" && isIdle(vm)).map(({ key }) => key);
  }

  private tasksOf({ name }: DesiredGroup): GroupTasks {
    return this.groups.get(name) as GroupTasks;
  }

  private recipeOf(
    { vm, group, platform, member, have, previous, resolution }: Candidate,
    host: string | null,
  ): Recipe {
    const { world, owner, pools, holdings } = this.input;
    const groupRules = this.rules.get(group) ?? {};
    const id = member.guest?.id ?? vm.id;
    const storeId = world.storeId ?? "";
    return {
      vm,
      resolution,
      driverType: platform.type,
      uid: member.uid,
      previous,
      have,
      id,
      host,
      owner,
      storeId,
      groupRules,
      pools,
      holdings,
    };
  }

  private needOf(candidate: Candidate): Need | { task: Task } {
    const { restart, findings } = this.input;
    const { vm, have, resolution } = candidate;
    if (restart && !vm.spare) {
      const task = restart.keys.has(vm.key) ? restart.taskFor(candidate, findings) : undefined;
      return task && { task };
    }
    for (const warning of resolution.warnings ?? []) findings.warnings.add(warning);
    const recipe = this.recipeOf(candidate, have?.host ?? null);
    checkSubnets(recipe, findings);
    if (!have) return undefined;
    if (!have.mark) checkAdoptedAddresses(recipe, findings);
    const { doubt } = this.input.census;
    if (doubt && openClaims(recipe).length > 0) {
      findings.block(vm, "It needs a new address, and a VM on a silent host may hold one that the store has lost.");
      return undefined;
    }
    return changeNeed(candidate, have, recipe, findings);
  }

  private budget(regular: Candidate[], needs: Map<Candidate, Need | { task: Task }>): Map<DesiredGroup, Budget> {
    const changes = new Map<DesiredGroup, Task[]>();
    for (const candidate of regular) {
      const need = needs.get(candidate);
      if (need && "task" in need && stageOf(need.task) === "changes") appendTo(changes, candidate.group, need.task);
    }
    const budgets = new Map<DesiredGroup, Budget>();
    for (const group of this.input.fleet.groups) {
      const surge = group.name === null ? null : group.spares.length;
      const budget = budgetFor(group, changes.get(group) ?? [], surge, this.input.findings, this.idleIn(group));
      if (budget) budgets.set(group, budget);
    }
    return budgets;
  }

  /** A spare that exists stays to the end if any member has work, since it may be what holds the floor. */
  private chooseSpares(budgets: Map<DesiredGroup, Budget>): { all: Candidate[]; used: Candidate[] } {
    const all = this.input.candidates.filter(({ vm }) => vm.spare && !this.input.findings.excluded.has(vm.key));
    const used = all.filter(({ vm, group }) => group.spares.indexOf(vm) < (budgets.get(group)?.surge ?? 0));
    return { all, used };
  }

  private file(candidate: Candidate, need: Need | { task: Task }, destination: Destination | undefined): void {
    const { vm, group, member, have, mobility } = candidate;
    const tasks = this.tasksOf(group);
    if (!have) {
      if (!destination) return;
      tasks.creates.push(createTask(candidate, this.recipeOf(candidate, destination.host), destination));
      if (destination.fitsNow) tasks.fitNow.add(member);
      return;
    }
    const runs = vm.state === "running";
    // Started now, it would only be taken down again, by a step that was planned for a stopped VM.
    const goesDownAgain = destination !== undefined || (need !== undefined && "task" in need && need.task.disruptive);
    const startsLater = have.state === "stopped" && have.phase !== "busy" && need !== undefined && goesDownAgain;
    const unfinished = this.input.restart ? undefined : finishMoveTask(member, runs && !startsLater);
    if (unfinished) tasks.moves.push(unfinished);
    if (destination && !have.mark) {
      this.input.findings.refuse(
        vm,
        "adopt",
        `${vm.name} would have to move. Adopt it as it is first, then change it.`,
      );
    } else if (destination) tasks.moves.push(moveTask(member, have, destination, mobility?.how === "cold", runs));
    if (need && "refresh" in need) this.refreshes.push(need.refresh);
    else if (need) {
      if (destination) need.task.step.host = destination.host;
      tasks[stageOf(need.task)].push(need.task);
    }
  }

  private retire({ vm, group, member }: Candidate, isUsed: boolean): void {
    if (!isUsed && !member.guest && !member.record) return;
    const tasks = this.tasksOf(group);
    const host = tasks.creates.find((task) => task.member === member)?.step.host ?? member.guest?.host ?? null;
    const uid = member.guest || member.record ? member.uid : null;
    const step = stepFor(member, {
      action: "delete",
      name: vm.name,
      group: group.name,
      uid,
      host,
      downtime: "stop",
      reason: "a spare",
    });
    tasks.removals.push({ kind: "remove", step, member, keep: [], disruptive: true, hooks: true });
    if (!isUsed && member.guest) tasks.peers.push(member);
  }

  private lay(
    budgets: Map<DesiredGroup, Budget>,
    removals: Removals["tasks"],
    blocked: ReadonlySet<string>,
  ): { nodes: WorkNode[]; rollouts: PlannedRollout[] } {
    const { fleet, census, findings } = this.input;
    const dissolved = new Map<string | null, Task[]>();
    const superseded = new Set(census.superseded.map(([, { record }]) => record?.mark.uid));
    for (const task of removals.toReversed()) {
      if (!task.member.guest && superseded.has(task.member.uid)) task.isSuperseded = true;
      const { group } = task.step;
      const renamed = fleet.groups.find(({ formerly }) => group !== null && formerly.includes(group));
      const declared = this.groups.get(renamed?.name ?? group);
      if (declared) declared.removals.push(task);
      else appendTo(dissolved, task.step.group, task);
    }
    const budgeted = [...budgets].map(([group, budget]) => ({ ...this.tasksOf(group), budget }));
    const pacings = paceGroups(fleet.name, budgeted, findings);
    const nodes = orderWork({ fleet: fleet.name, pacings, dissolved, blocked, census });
    return { nodes, rollouts: pacings.flatMap(({ planned }) => planned ?? []) };
  }
}

function stageOf(task: Task): "quiet" | "creates" | "changes" {
  if (task.kind !== "converge") return "changes";
  if (task.quiet) return "quiet";
  return !task.disruptive && isCreating(task.recipe.have?.mark) ? "creates" : "changes";
}

export const planApply = (input: ApplyInput): Paced<ApplyWork> => new ApplyPlanner(input).plan();
