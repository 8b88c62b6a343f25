import type { ResourceContext } from "drover/resource";
import type { Attributes, Values } from "./values.js";

/** What each call is given. `provider` holds the provider block's attributes. */
export interface Context extends ResourceContext {
  provider: Values;
  warn(message: string): void;
}

export interface Block {
  description: string;
  attributes: Attributes;
}

/** What a plan settles for the apply that follows it. */
export type Terms = Pick<ResourceContext, "plan" | "owner">;

export interface Planned {
  /** `UNKNOWN` may stand at any depth. */
  computed: Values;
  replace?: string[];
  terms?: Terms;
}

/** A managed resource. Its methods return only the computed attributes. */
export interface Resource extends Block {
  validate(config: Values): void;
  read(state: Values, context: Context): Promise<Values | null>;
  plan(prior: Values | null, config: Values, context: Context): Promise<Planned>;
  planDelete?(state: Values, context: Context): Promise<Terms>;
  create(config: Values, context: Context): Promise<Values>;
  update(prior: Values, config: Values, context: Context): Promise<Values>;
  delete(state: Values, context: Context): Promise<void>;
}

/** A resource that exists only while a plan or an apply needs it. */
export interface Ephemeral extends Block {
  open(config: Values, context: Context): Promise<{ computed: Values; close(): Promise<void> }>;
}

export interface Provider extends Block {
  /** What the provider block adds to the context of every call. */
  contextFor(settings: Values): ResourceContext;
  resources: Record<string, Resource>;
  ephemerals: Record<string, Ephemeral>;
}

/** An update that failed part of the way, with the computed attributes that it reached. */
export class PartialUpdate extends Error {
  constructor(
    message: string,
    readonly computed: Values,
  ) {
    super(message);
  }
}
