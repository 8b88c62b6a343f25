import { DroverError, type Problem } from "../../base/errors.js";
import type { Plan } from "../../plan/plan.js";
import type { OpenOptions } from "./open.js";

/** What a host gives each call. */
export interface ResourceContext extends OpenOptions {
  signal?: AbortSignal;
  /** Takes what the user should see although the call succeeds. */
  warn?(message: string): void;
  /** Names the stack that the resource is in, such as `"shop/prod"`, so that no other stack deletes what it owns. */
  stack?: string;
  /** The token of a resource that is yet to be made. Give `diff` and `create` the same one to bind it to a plan. */
  owner?: string;
  /** What `diff` or `planDelete` gave. A fleet's `create`, `update` or `delete` then refuses to do more. */
  plan?: Plan;
}

/** What the host must do to bring a resource to its inputs. */
export interface ResourceDiff {
  /** Whether to call `create` or `update`. */
  changes: boolean;
  /** The inputs whose change needs a new resource in place of this one. */
  replaces: string[];
  /** For a fleet whose inputs are all known, what would be done. */
  plan?: Plan;
}

/** What a Pulumi or Terraform provider does for one kind of resource. Inputs and state are plain JSON. */
export interface Lifecycle<Inputs, State> {
  /** Every fault that shows without a connection. Inputs may hold `UNKNOWN`. */
  check(inputs: unknown): Problem[];
  /** Compares the inputs with the state, if there is one, and with the world. Inputs may hold `UNKNOWN`. Only reads. */
  diff(state: State | undefined, inputs: Inputs, context?: ResourceContext): Promise<ResourceDiff>;
  /** Makes the resource, or takes over what an earlier attempt or resource made. */
  create(inputs: Inputs, context?: ResourceContext): Promise<State>;
  /** The state as it is now, or `undefined` if the resource is gone. Only reads. */
  read(state: State, context?: ResourceContext): Promise<State | undefined>;
  update(state: State, inputs: Inputs, context?: ResourceContext): Promise<State>;
  /** What `delete` would do to a fleet, or `undefined` while its cluster is not known. Only reads. */
  planDelete?(state: State, context?: ResourceContext): Promise<Plan | undefined>;
  /** Removes what this resource alone owns, and lets go of what it shares with another stack. */
  delete(state: State, context?: ResourceContext): Promise<void>;
}

/** What every resource's state has. */
export interface ResourceState {
  /** The state's format. */
  version: number;
  /** The token that `create` minted. It also serves as the resource's id. */
  owner: string;
}

/** Stands for the token of a resource that has none yet. No VM carries it. */
export const NEW_OWNER = "(new resource)";

export const STATE_FORMAT = 1;

/** Without its token, a delete would take other resources' VMs too. */
export function assertReadable(state: ResourceState): void {
  if (state?.version > STATE_FORMAT) {
    throw new DroverError("newer-format", `This resource's state has format ${state.version}. Upgrade Drover.`);
  }
  if (state?.version !== STATE_FORMAT || typeof state.owner !== "string" || state.owner === "") {
    const advice = "Remove it from the host's state and create it again, which takes over what exists.";
    throw new DroverError("damaged-data", `This resource's state has no format or no owner token. ${advice}`);
  }
}

/** A copy without `undefined`, which hosts cannot save. */
export const toJson = <T>(value: T): T => JSON.parse(JSON.stringify(value));
