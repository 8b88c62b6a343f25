import { type AllocationInputs, type AllocationState, allocationResource, UNKNOWN } from "drover/resource";
import type { Context, Resource } from "../protocol/provider.js";
import type { Values } from "../protocol/values.js";
import { clusterOf, refuse, TAKE_OVER } from "./cluster.js";

const toInputs = ({ pool, key, take_over }: Values, context: Context): AllocationInputs =>
  ({ cluster: clusterOf(context), pool, key, takeOver: take_over ?? undefined }) as AllocationInputs;

const toState = (saved: Values, context: Context): AllocationState => ({
  ...toInputs(saved, context),
  version: 1,
  owner: saved.id as string,
  value: saved.value as string,
});

const toComputed = ({ owner, value }: AllocationState): Values => ({ id: owner, value, recorded: true });

export const allocation: Resource = {
  description: "One value from a pool of the provider's cluster, such as a VMID or an address.",
  attributes: {
    pool: { type: "string", is: "required", description: "The pool's name." },
    key: { type: "string", is: "required", description: "Who has the value. The same key gets the same value." },
    take_over: TAKE_OVER,
    id: { type: "string", is: "computed", description: "This resource's owner token." },
    value: { type: "string", is: "computed", description: "It stays the same for as long as pool and key do." },
    recorded: { type: "bool", is: "computed", description: "Planned anew when the store has lost the value." },
  },

  validate: ({ pool, key }) => refuse("The allocation", allocationResource.check({ cluster: UNKNOWN, pool, key })),

  async read(saved, context) {
    const state = await allocationResource.read(toState(saved, context), context);
    return state ? toComputed(state) : null;
  },

  async plan(prior, config, context) {
    const state = prior ? toState(prior, context) : undefined;
    const { changes, replaces } = await allocationResource.diff(state, toInputs(config, context), context);
    if (state && replaces.length === 0) return { computed: changes ? { recorded: UNKNOWN } : {} };
    return { computed: { id: UNKNOWN, value: UNKNOWN, recorded: UNKNOWN }, replace: replaces };
  },

  create: async (config, context) => toComputed(await allocationResource.create(toInputs(config, context), context)),

  update: async (prior, config, context) =>
    toComputed(await allocationResource.update(toState(prior, context), toInputs(config, context), context)),

  delete: (saved, context) => allocationResource.delete(toState(saved, context), context),
};
