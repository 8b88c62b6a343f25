import { type ErrorCode, type Problem, ValidationError } from "../../base/errors.js";
import { listed, suggest } from "../../base/text.js";
import type { FoundSnapshot, SnapshotCost, SnapshotIntent } from "../../drivers/capabilities.js";
import type { Refusal } from "../../drivers/driver.js";
import type { Change } from "../../model/change.js";
import type { DesiredFleet } from "../../model/desired.js";
import {
  baselineOf,
  isPending,
  mayBeFrozen,
  pendingChange,
  pendingMove,
  runsAfterSnapshot,
} from "../../model/pending.js";
import { resolveBudget } from "../../rollout/budget.js";
import { freeRollout, type GroupRollout, tasksOf, type Work, type WorkNode } from "../graph.js";
import type { Present, Roster } from "../hosts/roster.js";
import { type Blocked, PLAN_FORMAT, type PlannedRollout } from "../plan.js";
import { Holdings } from "../state/holdings.js";
import { appendTo } from "../state/world.js";
import { type SnapshotTask, stepFor } from "../task.js";
import { disksToSpare, judgeRestore, markAt } from "./restore.js";

/** One call of a snapshot operation, with all its reruns. */
export interface SnapshotRun {
  intent: SnapshotIntent;
  id: string;
  /** Whether the same call began earlier and did not finish. */
  isRerun: boolean;
  /** The uids that it has restored already. */
  restored: ReadonlySet<string>;
}

/** A VM, with what its driver says. */
export interface Examined {
  member: Present;
  snapshots: FoundSnapshot[];
  /** Known unless the operation has nothing left to do to its snapshots. */
  cost?: SnapshotCost | Refusal | undefined;
}

const named = ({ snapshots }: Examined, { name }: SnapshotIntent): FoundSnapshot | undefined =>
  snapshots.find((snapshot) => snapshot.name === name);

/** Whether the snapshot has yet to be taken, restored or deleted. */
export function isOutstanding(examined: Examined, { intent, restored }: SnapshotRun): boolean {
  const { uid, guest } = examined.member;
  if (intent.action === "take") return !named(examined, intent);
  const isRestored = intent.action === "restore" && restored.has(uid) && pendingChange(guest.mark) !== "restore";
  return named(examined, intent) !== undefined && !isRestored;
}

/** Why the operation must wait for the VM's unfinished change, if it must. */
export function whyNotNow({ guest: { mark, phase } }: Present, { action }: SnapshotIntent): string | undefined {
  const change = pendingChange(mark);
  if (change === "restore" && action !== "restore") return "A restore of it was cut off. Run that again first.";
  const isReimaging = phase === "unconfirmed" && baselineOf(mark)?.image !== mark.image;
  // A change that failed is the usual reason for a restore, and may be waiting for a snapshot to go.
  const isNoObstacle = action !== "take" && (change === "update" || change === "revert") && !isReimaging;
  const isOwn = change === undefined || change === "snapshot" || change === "restart" || change === "restore";
  if (!pendingMove(mark) && (isNoObstacle || (isOwn && phase !== "unconfirmed"))) return undefined;
  return "It has an unfinished change. Apply the fleet first.";
}

function describeIntent({ action, name }: SnapshotIntent): Change {
  if (action === "restore") return { field: "disks", from: "as they are", to: `snapshot ${name}` };
  return action === "take" ? { field: "snapshot", from: null, to: name } : { field: "snapshot", from: name, to: null };
}

export interface SnapshotInput {
  fleet: string;
  declared: DesiredFleet | undefined;
  roster: Roster;
  run: SnapshotRun;
  examined: readonly Examined[];
  blocked: readonly Blocked[];
  warnings: readonly string[];
}

class SnapshotPlanner {
  private readonly problems: (Problem & { code: ErrorCode })[] = [];
  private readonly blocked: Blocked[];
  private readonly warnings: string[];
  private readonly holdings: Holdings;
  private readonly rollouts: PlannedRollout[] = [];

  constructor(private readonly input: SnapshotInput) {
    this.blocked = [...input.blocked];
    this.warnings = [...input.warnings];
    this.holdings = new Holdings(input.roster.world);
  }

  plan(): Work {
    const { examined, roster, run } = this.input;
    this.checkName();
    const byGroup = new Map<string | null, SnapshotTask[]>();
    for (const task of examined.flatMap((it) => this.taskFor(it) ?? [])) appendTo(byGroup, task.step.group, task);
    const nodes = this.order(byGroup);
    const [first] = this.problems;
    if (first) {
      const problems = this.problems.map(({ path, message }) => ({ path, message }));
      throw new ValidationError(`The call to snapshots.${run.intent.action}`, problems, first.code);
    }
    const { blocked, warnings, rollouts } = this;
    const plan = {
      version: PLAN_FORMAT,
      steps: tasksOf({ nodes }).map(({ step }) => step),
      blocked,
      warnings,
      rollouts,
    };
    return { plan, nodes, members: roster.members, refreshes: [] };
  }

  private refuse(path: string, message: string, code: ErrorCode): void {
    this.problems.push({ path, message, code });
  }

  private checkName(): void {
    const { examined, run } = this.input;
    const { action, name } = run.intent;
    const keysWhere = (has: boolean): string[] =>
      examined.filter((it) => (named(it, run.intent) !== undefined) === has).map(({ member }) => member.key);
    const [having, lacking] = [keysWhere(true), keysWhere(false)];
    const others = [...new Set(examined.flatMap(({ snapshots }) => snapshots.map((it) => it.name)))];
    const isNowhere = having.length === 0 && lacking.length > 0;
    if (action === "take" && having.length > 0) {
      if (run.isRerun) this.warnings.push(`An earlier run of this call took "${name}" of ${listed(having)}.`);
      else
        this.refuse(
          "name",
          `The name "${name}" is taken on ${listed(having)}. Choose another, or delete that.`,
          "conflict",
        );
    } else if (action === "restore" && lacking.length > 0) {
      const remedy = isNowhere ? suggest(name, others) : "Name the others in keys.";
      this.refuse("name", `There is no snapshot "${name}" of ${listed(lacking)}. ${remedy}`, "not-found");
    } else if (action === "delete" && isNowhere && !run.isRerun && this.blocked.length === 0) {
      const isHalfMade = examined.some(({ member }) => mayBeFrozen(member.guest.mark));
      if (!isHalfMade) this.refuse("name", `There is no snapshot "${name}". ${suggest(name, others)}`, "not-found");
    }
    const restored = examined.flatMap(({ member: { uid, key } }) => (run.restored.has(uid) ? [key] : []));
    if (restored.length > 0) this.warnings.push(`An earlier run of this call restored ${listed(restored)}.`);
  }

  /** With nothing outstanding, a task only finishes what an earlier run left. */
  private taskFor(examined: Examined): SnapshotTask | undefined {
    const { member, cost } = examined;
    const { roster, run } = this.input;
    const { intent } = run;
    const { key, guest } = member;
    const owesStart = pendingChange(guest.mark) === "restart" || pendingChange(guest.mark) === "restore";
    if (!cost && !mayBeFrozen(guest.mark) && !(run.isRerun && owesStart)) return undefined;
    if (cost && "refused" in cost) {
      for (const { message } of cost.refused) this.refuse(key, message, "unsupported");
      return undefined;
    }
    this.warnings.push(...(cost?.warnings ?? []));
    const snapshot = named(examined, intent);
    const restores = cost && intent.action === "restore" ? snapshot : undefined;
    const { refusal, warning } = restores ? judgeRestore(member, restores, this.holdings) : {};
    if (refusal) this.refuse(key, refusal, "conflict");
    if (warning) this.warnings.push(warning);

    const stops = restores !== undefined || cost?.downtime === "restart";
    const runs = runsAfterSnapshot(guest.mark, guest.state);
    const hooks = runs && (stops || owesStart);
    if (stops && !restores && isPending(guest.mark) && !owesStart && pendingChange(guest.mark) !== "snapshot") {
      this.blocked.push({ key, reason: "It would have to stop, and has an unfinished change. Apply the fleet first." });
      return undefined;
    }
    if (hooks && roster.paceOf(member).isBlind) {
      this.refuse(
        key,
        "It must restart, and its group has a health probe. Give the fleet's declaration.",
        "invalid-input",
      );
    }
    const isUp = guest.state !== "stopped";
    const downtime = !isUp ? "none" : stops ? (runs ? "restart" : "stop") : (cost?.downtime ?? "none");
    const changes = [cost ? describeIntent(intent) : { field: "unfinished", from: "an earlier run", to: null }];
    const { createdAt, consistency } = snapshot ?? {};
    const reason = restores ? `taken ${createdAt}, ${consistency}` : null;
    const step = {
      ...stepFor(member, { action: "update", changes, downtime, losses: cost?.losses, reason }),
      snapshot: { ...intent, ...(snapshot && { createdAt, consistency }) },
    };
    const then = restores && markAt(restores, member.uid);
    const keep = disksToSpare(guest.mark, then);
    const work = { isOutstanding: cost !== undefined, stops, runs, runId: run.id, restoresTo: then, keep };
    return { kind: "snapshot", step, member, disruptive: stops && isUp, hooks, ...work };
  }

  /** The tasks that stop or start a member run under its group's policy. The others need no gate, and run at once. */
  private pace(group: string | null, tasks: readonly SnapshotTask[], member: Present): GroupRollout {
    const { fleet, declared, roster } = this.input;
    const { floor, peers } = roster.paceOf(member);
    const { onFailure, maxFailures, surge, ...policy } =
      declared?.groups.find(({ name }) => name === group)?.policy ?? {};
    const resuming = new Set(tasks.filter(({ runs }) => runs).map((task) => task.member));
    const size = peers.filter((peer) => peer.guest?.state !== "stopped" || resuming.has(peer)).length;
    const restarts = tasks.filter(({ disruptive }) => disruptive).length;
    if (restarts > 0 && floor > 0 && size <= floor) {
      const message = `${floor} of its group must stay available, and only ${size} run, so none can be stopped. Lower the floor first.`;
      this.refuse(member.key, message, "floor");
    }
    const budget = resolveBudget(policy, { size, changing: tasks.length, disruptive: 0 });
    const batches = "batches" in budget ? budget.batches : [1];
    const window = Math.max(0, Math.min(size - floor, Math.max(...new Set(batches))));
    this.rollouts.push({ group, size, floor, window, batches, surge: 0 });
    return { fleet, group, declared: roster.paceOf(member).declared, policy, floor, batches, tasks, peers };
  }

  /** Groups that restart keep the order that `after` gives them. */
  private order(byGroup: ReadonlyMap<string | null, SnapshotTask[]>): WorkNode[] {
    const { fleet, declared, roster } = this.input;
    const nodes: WorkNode[] = [];
    const ends = new Map<string | null, WorkNode>();
    const blocked = new Set(this.blocked.map(({ key }) => key));
    const endOf = (name: string | null): WorkNode => {
      const known = ends.get(name);
      if (known) return known;
      const group = declared?.groups.find((it) => it.name === name);
      const own = byGroup.get(name) ?? [];
      const [gated, free] = [true, false].map((isGated) => own.filter((it) => (it.hooks || it.disruptive) === isGated));
      let end: WorkNode = { needs: group?.after.map(endOf) ?? [] };
      const member = gated?.[0]?.member.guest && roster.memberOf(gated[0].member.guest);
      if (member && gated) {
        end = { needs: [end], rollout: this.pace(name, gated, member) };
        nodes.push(end);
      }
      if (free?.length) nodes.push({ needs: [], rollout: freeRollout(fleet, name, free) });
      ends.set(name, {
        needs: [end],
        blockedKeys: group?.members.map(({ key }) => key).filter((key) => blocked.has(key)),
      });
      return endOf(name);
    };
    for (const name of byGroup.keys()) endOf(name);
    return nodes;
  }
}

/** Plans one snapshot operation. It refuses a name that is taken or missing, and whatever a driver cannot do. */
export const planSnapshots = (input: SnapshotInput): Work => new SnapshotPlanner(input).plan();
