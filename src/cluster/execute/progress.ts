import { DroverError, isDroverError, messageOf } from "../../base/errors.js";
import { plural, printableLines } from "../../base/text.js";
import { describeHeldBack, type GroupRollout, type Work } from "../../plan/graph.js";
import type { Step } from "../../plan/plan.js";
import { byKeyOrder } from "../../plan/state/census.js";
import type { Member, Task } from "../../plan/task.js";
import type { Outcome, Stop } from "../../rollout/job.js";
import type { Events } from "../events.js";
import { isVm, keptDisksOf, toVm } from "../observe/views.js";
import { ApplyError, type Result, type StepResult } from "../result.js";

const FAULTS_SHOWN = 10;

/** A member that could not be seen is listed as unknown; one that is known to be gone is not listed. */
export function describeMembers(
  members: readonly Member[],
  unknown: ReadonlySet<string>,
): Pick<Result, "vms" | "keptDisks"> {
  const listed = members.filter(
    (member) => isVm(member) || (!member.guest && member.record && unknown.has(member.key)),
  );
  const distinct = [...new Map(listed.map((member) => [member.uid, member])).values()];
  return {
    vms: distinct.map((member) => toVm(member)),
    keptDisks: members.flatMap(keptDisksOf).sort((a, b) => byKeyOrder(a.key, b.key)),
  };
}

const groupOf = ({ fleet, group }: Pick<Step, "fleet" | "group">): string => JSON.stringify([fleet, group]);

/** What has become of each step of an operation. */
export class Progress {
  readonly warnings: string[] = [];
  /** Why rollouts stopped short, in the order that they did. */
  private readonly stops: (Stop & { group: string | null })[] = [];
  private readonly failures = new Map<string, number>();
  private readonly started = new Set<Step>();
  private readonly ended = new Map<Step, StepResult>();
  private readonly errors: DroverError[] = [];

  constructor(
    private readonly work: Work,
    private readonly events: Events,
  ) {}

  start({ step }: Task): void {
    if (this.started.has(step)) return;
    this.started.add(step);
    this.events.emit("step:start", step);
  }

  end({ step }: Task, outcome: Outcome): void {
    if (this.ended.has(step)) return;
    const result: StepResult = { outcome: outcome.status, ...step };
    if (outcome.status === "failed") {
      const error = locate(outcome.error, step);
      const revertNote =
        outcome.revertError === undefined ? "" : ` It was not reverted: ${messageOf(outcome.revertError)}`;
      this.errors.push(error);
      this.failures.set(groupOf(step), this.failuresIn(step) + 1);
      result.outcome = outcome.reverted ? "reverted" : error.outcomeUnknown ? "unknown" : "failed";
      result.error = { code: error.code, message: withNote(error.message, printableLines(revertNote)) };
    }
    this.ended.set(step, result);
    if (this.started.has(step)) this.events.emit("step:end", result);
  }

  stop({ group }: GroupRollout, stop: Stop): void {
    this.stops.push({ ...stop, group });
  }

  failuresIn(group: Pick<Step, "fleet" | "group">): number {
    return this.failures.get(groupOf(group)) ?? 0;
  }

  result(): Result {
    const { plan, members } = this.work;
    const steps = plan.steps.map((step): StepResult => this.ended.get(step) ?? { ...step, outcome: "skipped" });
    const unknown = new Set(
      [...plan.blocked, ...steps.filter(({ outcome }) => outcome === "unknown")].map(({ key }) => key),
    );
    for (const key of this.work.unseen ?? []) unknown.add(key);
    return {
      ...describeMembers(members, unknown),
      steps,
      blocked: plan.blocked,
      ...(plan.leftOut && { leftOut: plan.leftOut }),
      warnings: [...plan.warnings, ...this.warnings],
    };
  }

  /** The result, or an error with it if a rollout stopped short or a key was blocked. */
  conclude(): Result {
    const result = this.result();
    this.events.emit("result", result);
    const stop = this.stops[0]?.error;
    if (!stop && result.blocked.length === 0) return result;

    const faults = [
      ...result.steps.flatMap(describeFault),
      // A stop for too many failures only repeats the last of them.
      ...new Set(this.stops.filter(({ reason }) => reason !== "failures").map(describeStop)),
      ...describeHeldBack(this.work.nodes),
      ...result.blocked.map(({ key, reason }) => `${key} is blocked: ${reason}`),
    ];
    const lines = faults.slice(0, FAULTS_SHOWN).map((fault) => `\n  ${fault.replaceAll("\n", "\n    ")}`);
    if (faults.length > FAULTS_SHOWN) lines.push(`\n  and ${faults.length - FAULTS_SHOWN} more`);
    const done = result.steps.filter(({ outcome }) => outcome === "done").length;
    const message = `${done} of ${plural(result.steps.length, "step")} done. Remove the cause and run it again to finish.${lines.join("")}`;
    const ending = this.stops.map(({ error }) => error).find(endsEverything);
    const cause = ending ?? this.errors[0] ?? stop;
    const code = ending?.code ?? (!stop ? "blocked" : stop.code === "floor" ? "floor" : "apply-failed");
    throw new ApplyError(code, message, result, { cause, vm: cause?.vm, host: cause?.host, step: cause?.step });
  }
}

/** Adds to the first line, so that a quoted console stays at the end. */
const withNote = (message: string, note: string): string => message.replace(/$/m, () => note);

const endsEverything = ({ code }: DroverError): boolean =>
  code === "aborted" || code === "closed" || code === "lease-lost";

const describeStop = ({ group, error }: Stop & { group: string | null }): string =>
  group === null || endsEverything(error) ? error.message : `The group "${group}": ${error.message}`;

function describeFault({ key, action, outcome, error }: StepResult): string[] {
  const ending =
    (outcome === "reverted" && ` ${key} was reverted, and is healthy again as it was before.`) ||
    (outcome === "unknown" && " The step may have taken effect.") ||
    "";
  return error ? [`${key} (${action}): ${withNote(error.message, ending)}`] : [];
}

/** The error, with the VM, host and step that it belongs to. */
function locate(cause: unknown, { key, host, action }: Step): DroverError {
  const known = isDroverError(cause) ? cause : undefined;
  return new DroverError(known?.code ?? "rollout-failed", messageOf(cause), {
    vm: key,
    host: known?.host ?? host ?? undefined,
    step: action,
    cause: known ? known.cause : cause,
    retryable: known?.retryable,
    outcomeUnknown: known?.outcomeUnknown,
  });
}
