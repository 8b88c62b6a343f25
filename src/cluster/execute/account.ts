import { DroverError, isDroverError, messageOf } from "../../base/errors.js";
import { plural, printable } from "../../base/text.js";
import { byKeyOrder } from "../../plan/census.js";
import type { Step } from "../../plan/plan.js";
import type { Member, Task, Work } from "../../plan/work.js";
import type { Outcome } from "../../rollout/job.js";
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

/** What has become of each step of an operation. */
export class Account {
  readonly warnings: string[] = [];
  /** Why rollouts stopped short, in the order that they did. */
  readonly stops: DroverError[] = [];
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
      result.outcome = outcome.reverted ? "reverted" : error.outcomeUnknown ? "unknown" : "failed";
      result.error = { code: error.code, message: error.message + revertNote };
    }
    this.ended.set(step, result);
    if (this.started.has(step)) this.events.emit("step:end", result);
  }

  outcomeOf({ step }: Task): StepResult["outcome"] {
    return this.ended.get(step)?.outcome ?? "skipped";
  }

  hasFailed({ step }: Task): boolean {
    return this.ended.get(step)?.error !== undefined;
  }

  result(): Result {
    const { plan, members } = this.work;
    const steps = plan.steps.map((step): StepResult => this.ended.get(step) ?? { ...step, outcome: "skipped" });
    const unknown = new Set(
      [...plan.blocked, ...steps.filter(({ outcome }) => outcome === "unknown")].map(({ key }) => key),
    );
    return {
      ...describeMembers(members, unknown),
      steps,
      blocked: plan.blocked,
      warnings: [...plan.warnings, ...this.warnings],
    };
  }

  /** The result, or an error with it if a rollout stopped short or a key was blocked. */
  conclude(): Result {
    const result = this.result();
    this.events.emit("result", result);
    const [stop] = this.stops;
    if (!stop && result.blocked.length === 0) return result;

    const faults = [
      ...result.steps.flatMap(({ key, action, error }) => (error ? [`${key} (${action}): ${error.message}`] : [])),
      ...new Set(this.stops.filter(({ code }) => code !== "rollout-failed").map(({ message }) => message)),
      ...result.blocked.map(({ key, reason }) => `${key} is blocked: ${reason}`),
    ];
    const lines = faults.slice(0, FAULTS_SHOWN).map((fault) => `\n  ${printable(fault)}`);
    if (faults.length > FAULTS_SHOWN) lines.push(`\n  and ${faults.length - FAULTS_SHOWN} more`);
    const done = result.steps.filter(({ outcome }) => outcome === "done").length;
    const message = `${done} of ${plural(result.steps.length, "step")} done. Remove the cause and run it again to finish.${lines.join("")}`;
    const ending = this.stops.find(({ code }) => code === "aborted" || code === "closed" || code === "lease-lost");
    const cause = ending ?? this.errors[0] ?? stop;
    const code = ending?.code ?? (!stop ? "blocked" : stop.code === "floor" ? "floor" : "apply-failed");
    throw new ApplyError(code, message, result, { cause, vm: cause?.vm, host: cause?.host, step: cause?.step });
  }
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
