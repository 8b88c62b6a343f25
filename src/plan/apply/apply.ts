import { sameJson } from "../../base/json.js";
import type { DesiredFleet, DesiredGroup } from "../../model/desired.js";
import type { Claimant } from "../../model/owners.js";
import type { PlaceOptions } from "../../placement/types.js";
import { type Budget, resolveFloor } from "../../rollout/budget.js";
import type { Census } from "../census.js";
import { findForbiddenLosses } from "../guard.js";
import { PLAN_FORMAT, type Plan, type PlannedRollout } from "../plan.js";
import type { Removals } from "../removals.js";
import { openClaims, type Pools, type Recipe, wantVm } from "../want.js";
import { freeStage, type Lane, type Refresh, type Stage, stepFor, type Task, type Work } from "../work.js";
import { appendTo, type World } from "../world.js";
import { assignHosts, type Candidate, type Destination } from "./assign.js";
import type { Findings } from "./findings.js";
import type { Matching } from "./match.js";
import { budgetFor, type GroupTasks, paceGroup, sizeOf } from "./pace.js";
import { changeNeed, createTask, finishMoveTask, moveTask, type Need } from "./tasks.js";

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
  placement: PlaceOptions;
  owner: Claimant | undefined;
  reviewed: Plan | undefined;
  /** Makes it a restart: this gives each VM's task in place of its declared changes, and only spares come and go. */
  restartTask?: ((candidate: Candidate) => Task | undefined) | undefined;
}

export interface ApplyWork extends Work {
  /** Where round-robin stopped. */
  after: string | undefined;
}

// No group can have this name.
const MOVES_LANE = "\0moves";

/** Plans what makes a fleet as it is declared. */
class ApplyPlanner {
  private readonly groups = new Map<string | null, GroupTasks>();
  private readonly rules = new Map<DesiredGroup, Recipe["groupRules"]>();
  private readonly refreshes: Refresh[] = [];

  constructor(private readonly input: ApplyInput) {
    for (const group of input.fleet.groups) {
      this.groups.set(group.name, { group, peers: [], moves: [], quiet: [], creates: [], changes: [], removals: [] });
      const floor = resolveFloor(group.policy, sizeOf(group));
      this.rules.set(group, { floor: floor || undefined, probed: group.policy.health ? true : undefined });
    }
  }

  plan(): ApplyWork {
    const { fleet, world, census, matching, candidates, removals, findings, placement, reviewed, restartTask } =
      this.input;
    const regular = candidates.filter(({ vm }) => !vm.spare);
    const needs = new Map(regular.map((candidate) => [candidate, this.needOf(candidate)]));
    const budgets = this.budget(regular, needs);
    const spares = this.chooseSpares(budgets);
    for (const spare of spares.used) needs.set(spare, this.needOf(spare));

    const reviewedHosts = new Map(
      reviewed?.steps.flatMap(({ action, key, host }) =>
        host && (action === "create" || action === "migrate") ? [[key, host]] : [],
      ),
    );
    const toPlace = restartTask ? spares.used : [...regular, ...spares.used];
    const { destinations, dropped, after } = assignHosts(toPlace, {
      world,
      options: placement,
      reviewedHosts,
      findings,
    });
    for (const candidate of [...regular, ...spares.used]) {
      if (!dropped.has(candidate)) this.file(candidate, needs.get(candidate), destinations.get(candidate));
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
    const { lanes, rollouts } = this.lay(budgets, removals.tasks);
    const tasks = lanes.flatMap(({ stages }) => stages.flatMap((stage) => stage.tasks));
    for (const problem of findForbiddenLosses(tasks, fleet)) findings.add(problem, "protected");
    findings.throwIfRefused();

    const warnings = [...census.warnings, ...removals.warnings, ...findings.warnings, ...hintAtRenames(tasks)];
    const blocked = [...findings.blocked, ...removals.blocked];
    const plan = { version: PLAN_FORMAT, steps: tasks.map(({ step }) => step), blocked, warnings, rollouts };
    const declared = [...matching.subjects.map(({ member }) => member), ...matching.undecided.values()];
    const members = [...declared, ...removals.members].filter((member) => member.fleet === fleet.name);
    return { plan, lanes, members, refreshes: [...this.refreshes, ...removals.refreshes], after };
  }

  private tasksOf({ name }: DesiredGroup): GroupTasks {
    return this.groups.get(name) as GroupTasks;
  }

  private recipeOf(
    { vm, group, platform, member, have, previous, resolution }: Candidate,
    host: string | null,
  ): Recipe {
    const { world, owner, pools } = this.input;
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
    };
  }

  private needOf(candidate: Candidate): Need | { task: Task } {
    const { restartTask, findings } = this.input;
    const { vm, have, resolution } = candidate;
    if (restartTask && !vm.spare) {
      const task = restartTask(candidate);
      return task && { task };
    }
    for (const warning of resolution.warnings ?? []) findings.warnings.add(warning);
    if (!have) return undefined;
    const recipe = this.recipeOf(candidate, have.host);
    const unseen = have.mark
      ? -1
      : (wantVm(recipe).nics?.findIndex((nic, at) => nic.pool && !nic.address && have.nics[at]) ?? -1);
    if (unseen >= 0) {
      findings.refuse(
        vm,
        `networks[${unseen}]`,
        `${vm.name} shows no address of this pool. Declare the address that it has.`,
      );
    }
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
      const budget = budgetFor(group, changes.get(group) ?? [], surge, this.input.findings);
      if (budget) budgets.set(group, budget);
    }
    return budgets;
  }

  /** A spare that exists stays to the end if any member has work, since it may be what holds the floor. */
  private chooseSpares(budgets: Map<DesiredGroup, Budget>): { all: Candidate[]; used: Candidate[] } {
    const all = this.input.candidates.filter(({ vm }) => vm.spare);
    const used = all.filter(({ vm, group }) => group.spares.indexOf(vm) < (budgets.get(group)?.surge ?? 0));
    return { all, used };
  }

  private file(candidate: Candidate, need: Need | { task: Task }, destination: Destination | undefined): void {
    const { vm, group, member, have, mobility } = candidate;
    const tasks = this.tasksOf(group);
    if (!have) {
      if (destination)
        tasks.creates.push(createTask(candidate, this.recipeOf(candidate, destination.host), destination));
      return;
    }
    const unfinished = this.input.restartTask ? undefined : finishMoveTask(member);
    if (unfinished) tasks.moves.push(unfinished);
    if (destination && !have.mark) {
      this.input.findings.refuse(
        vm,
        "adopt",
        `${vm.name} would have to move. Adopt it as it is first, then change it.`,
      );
    } else if (destination) tasks.moves.push(moveTask(member, have, destination, mobility?.how === "cold"));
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

  private lay(budgets: Map<DesiredGroup, Budget>, removals: Task[]): { lanes: Lane[]; rollouts: PlannedRollout[] } {
    const { fleet, findings } = this.input;
    const dissolved = new Map<string | null, Task[]>();
    for (const task of removals.toReversed()) {
      const declared = this.groups.get(task.step.group);
      if (declared) declared.removals.push(task);
      else appendTo(dissolved, task.step.group, task);
    }
    const moves: Stage[] = [];
    const lanes: Lane[] = [{ name: MOVES_LANE, after: [], stages: moves }];
    const rollouts: PlannedRollout[] = [];
    for (const [group, budget] of budgets) {
      const tasks = this.tasksOf(group);
      tasks.removals.sort((a, b) => Number(a.step.reason === "a spare") - Number(b.step.reason === "a spare"));
      const pacing = paceGroup(fleet.name, tasks, budget, findings);
      moves.push(...pacing.moves);
      lanes.push({ name: group.name ?? "", after: [MOVES_LANE, ...group.after], stages: pacing.stages });
      if (pacing.rollout) rollouts.push(pacing.rollout);
    }
    // A group that is no longer declared may be what a new one replaces, so it goes once the others are up.
    const declared = lanes.map(({ name }) => name);
    for (const [name, tasks] of dissolved)
      lanes.push({ name: name ?? "", after: declared, stages: [freeStage(fleet.name, name, tasks)] });
    return { lanes, rollouts };
  }
}

function stageOf(task: Task): "quiet" | "creates" | "changes" {
  if (task.kind !== "converge") return "changes";
  if (task.quiet) return "quiet";
  return !task.disruptive && task.recipe.have?.mark?.pending?.action === "create" ? "creates" : "changes";
}

const MOST_HINTS = 10;

/** A delete and a create of like VMs are probably a rename that lacks `formerly`. */
function hintAtRenames(tasks: readonly Task[]): string[] {
  const deleted = tasks.filter(
    ({ kind, member }) => kind === "remove" && member.guest?.mark && !member.guest.mark.spare,
  );
  const hints: string[] = [];
  for (const task of tasks) {
    if (hints.length === MOST_HINTS || deleted.length === 0) break;
    if (task.kind !== "converge" || task.recipe.previous || task.recipe.have || task.recipe.vm.spare) continue;
    const { vm, resolution } = task.recipe;
    const shape = [vm.image, resolution.cpus, resolution.memoryMiB];
    const index = deleted.findIndex(({ member: { guest } }) =>
      sameJson([guest?.mark?.image, guest?.cpus, guest?.memoryMiB], shape),
    );
    const [old] = index < 0 ? [] : deleted.splice(index, 1);
    if (old)
      hints.push(
        `If ${vm.key} is ${old.step.key} renamed, give it formerly: [${JSON.stringify(old.step.key)}] to keep the VM and its data.`,
      );
  }
  return hints;
}

export const planApply = (input: ApplyInput): ApplyWork => new ApplyPlanner(input).plan();
