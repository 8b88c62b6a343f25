import { type ErrorCode, type Problem, ValidationError } from "../../base/errors.js";
import type { DesiredFleet, DesiredVm } from "../../model/desired.js";
import { distinctProblems } from "../../model/expand.js";
import type { Blocked } from "../plan.js";

/** Gathers what the stages of planning find, so that one error lists every fault. */
export class Findings {
  readonly blocked: Blocked[] = [];
  readonly warnings = new Set<string>();
  /** The keys that `only` leaves out. What is found about them stops nothing. */
  excluded: ReadonlySet<string> = new Set();
  /** Those of them that are not as declared, or cannot be judged. */
  readonly leftOut = new Set<string>();
  private readonly problems: Problem[] = [];
  private readonly codes = new Set<ErrorCode>();

  constructor(private readonly fleet: DesiredFleet) {
    for (const warning of fleet.warnings) this.warnings.add(warning);
  }

  add(problem: Problem, code: ErrorCode = "invalid-input"): void {
    this.problems.push(problem);
    this.codes.add(code);
  }

  /** `field` is relative to the VM. */
  refuse(vm: DesiredVm, field: string, message: string, code?: ErrorCode): void {
    if (this.excluded.has(vm.key)) this.leftOut.add(vm.key);
    else this.add({ path: this.fleet.pathOf(vm, field), message }, code);
  }

  /** A spare that cannot be had only leaves the rollout less room. */
  block({ key, spare }: DesiredVm, reason: string): void {
    if (this.excluded.has(key)) {
      if (!spare) this.leftOut.add(key);
    } else if (spare) this.warnings.add(`The spare ${key} is not available. ${reason}`);
    else this.blocked.push({ key, reason });
  }

  throwIfRefused(): void {
    if (this.problems.length === 0) return;
    const [only, other] = this.codes;
    const subject = `The fleet ${JSON.stringify(this.fleet.name)}`;
    throw new ValidationError(
      subject,
      distinctProblems(this.problems),
      other ? "invalid-input" : only,
      this.fleet.describePath,
    );
  }
}
