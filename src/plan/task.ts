import type { LostVm } from "../drivers/observed.js";
import { impactOf } from "../model/change.js";
import { describeLoss } from "../model/loss.js";
import type { Mark } from "../model/mark.js";
import { pendingMove } from "../model/pending.js";
import type { Recipe } from "./fleet/recipe.js";
import type { Step } from "./plan.js";
import type { SnapshotStep } from "./snapshots/types.js";
import type { MarkedGuest } from "./state/presence.js";
import type { Guest, VmRecord } from "./state/world.js";

/** A VM that an operation changes or watches. All its tasks share one of these, and the executor keeps it current. */
export interface Member {
  fleet: string;
  key: string;
  uid: string;
  driver: string;
  /** As last seen. Absent if it does not exist, or is unknown. */
  guest: Guest | undefined;
  record: VmRecord | undefined;
}

interface TaskBase {
  step: Step;
  member: Member;
  /** It takes the VM down if it runs, so it spends the group's budget. */
  disruptive: boolean;
  /** Whether the group's `before` and `after` run around it. */
  hooks: boolean;
}

/** Creates, adopts or changes a VM. A `quiet` one leaves the guest untouched, so it needs no gate. */
export interface ConvergeTask extends TaskBase {
  kind: "converge";
  recipe: Recipe;
  quiet: boolean;
}

/** Deletes a VM, or what is left of one, and frees its values. */
export interface RemoveTask extends TaskBase {
  kind: "remove";
  keep: string[];
  /** It only drops the record of a VM that is gone, and whose key another has taken. */
  isSuperseded?: boolean;
}

/** Moves a VM. Without `to`, it only finishes a migration that was cut off. */
export interface MigrateTask extends TaskBase {
  kind: "migrate";
  to: string | undefined;
  /** The VM is stopped first, and stays so. */
  stops?: boolean;
}

/** Restarts, stops or starts a VM as it is. */
export interface PowerTask extends TaskBase {
  kind: "power";
  change: "restart" | "stop" | "start";
  /** The call of `cluster.restart` that it belongs to, whose progress it notes. */
  restartId?: string;
}

/** Starts a VM away from a dead host. Without `takeover`, it only finishes a failover that was cut off. */
export interface FailoverTask extends TaskBase {
  kind: "failover";
  takeover: { lost: LostVm; to: string } | undefined;
  runs: boolean;
}

/** Takes, restores or deletes a snapshot. */
export interface SnapshotTask extends TaskBase {
  kind: "snapshot";
  step: SnapshotStep;
  /** If not, it only finishes what an earlier run left. */
  isOutstanding: boolean;
  /** The VM has to be off for it. */
  stops: boolean;
  /** The VM is to run afterwards. */
  runs: boolean;
  /** The call that it belongs to, whose progress it notes. */
  runId: string;
  /** The mark that the VM had in the snapshot that is restored. */
  restoresTo: Mark | undefined;
  /** The disks that must come through untouched. */
  keep: string[];
}

export type Task = SnapshotTask | FailoverTask | ConvergeTask | RemoveTask | MigrateTask | PowerTask;

export const memberOf = (guest: MarkedGuest, record: VmRecord | undefined): Member => ({
  fleet: guest.mark.fleet,
  key: guest.mark.key,
  uid: guest.mark.uid,
  driver: guest.driver,
  guest,
  record,
});

export const recordedMember = (record: VmRecord, key = record.keys[0] ?? record.mark.key): Member => ({
  fleet: record.mark.fleet,
  key,
  uid: record.mark.uid,
  driver: record.driver,
  guest: undefined,
  record,
});

/** A step for a member as it is now, with `loses` and `impact` derived. */
export function stepFor(
  { fleet, key, uid, guest, record }: Member,
  facts: Pick<Step, "action"> & Partial<Omit<Step, "loses" | "impact">>,
): Step {
  const { action, changes = [], downtime = "none", losses = [], reason = null, ...rest } = facts;
  const loses = losses.map(describeLoss);
  return {
    action,
    fleet,
    key,
    name: guest?.name ?? record?.name ?? key,
    group: (guest?.mark ?? record?.mark)?.group ?? null,
    uid,
    host: guest?.host ?? record?.host ?? null,
    ...rest,
    reason,
    changes,
    downtime,
    loses,
    ...(losses.length > 0 && { losses }),
    impact: impactOf(downtime, loses),
  };
}

/** Whether the VM is down once the task is through. */
export function staysDown(task: Task): boolean {
  if (task.kind === "converge") return task.recipe.vm.state === "stopped";
  // One that neither stops nor starts its VM has no gate to pass.
  if (task.kind === "snapshot") return !task.hooks;
  if (task.kind === "failover") return !task.runs;
  if (task.kind === "migrate") {
    if (task.stops) return true;
    const { state, mark } = task.member.guest ?? {};
    return !pendingMove(mark)?.resume && (state === "stopped" || (state === "paused" && task.to !== undefined));
  }
  return task.kind === "remove" || task.change === "stop";
}
