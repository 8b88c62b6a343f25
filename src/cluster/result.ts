import { DroverError, type ErrorCode, type ErrorDetails } from "../base/errors.js";
import type { Vm } from "../model/vm.js";
import type { Blocked, Step } from "../plan/plan.js";

/** How a step ended. `unknown` means that it was cut off and may have taken effect; a rerun finds out. */
export type Outcome = "done" | "failed" | "reverted" | "skipped" | "unknown";

/** A step and how it ended. */
export interface StepResult extends Step {
  outcome: Outcome;
  error?: { code: ErrorCode; message: string };
}

/** A disk that outlived its VM. Declaring the key again attaches it to the new VM. */
export interface KeptDisk {
  key: string;
  name: string;
  id: string;
  host: string | null;
  sizeMiB: number;
}

/** What an operation did. Plain JSON. */
export interface Result {
  /** The VMs of the fleets concerned, as they are now. */
  vms: Vm[];
  steps: StepResult[];
  blocked: Blocked[];
  warnings: string[];
  keptDisks: KeptDisk[];
  /** With `only`, the keys outside it that are not as declared, or cannot be judged. */
  leftOut?: string[];
}

/** An operation that began and did not reach its goal. */
export class ApplyError extends DroverError {
  override readonly name: string = "ApplyError";
  readonly result: Result;

  constructor(code: ErrorCode, message: string, result: Result, details?: ErrorDetails) {
    super(code, message, details);
    this.result = result;
  }
}
