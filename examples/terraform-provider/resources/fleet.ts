import { randomUUID } from "node:crypto";
import {
  describePlan,
  type FleetInputs,
  type FleetState,
  fleetResource,
  UNKNOWN,
  UnfinishedError,
} from "drover/resource";
import { PartialUpdate, type Resource } from "../protocol/provider.js";
import type { Values } from "../protocol/values.js";
import { clusterOf, refuse, TAKE_OVER } from "./cluster.js";
import { toReviewedSteps, withoutHosts } from "./review.js";
import { foreseeVms, toAttributes, toVm, VMS } from "./vms.js";

const toComputed = ({ owner, finished, vms }: FleetState): Values => ({
  id: owner,
  finished,
  vms: Object.fromEntries(Object.entries(vms).map(([key, vm]) => [key, toAttributes(vm)])),
});

const toInputs = (config: Values, cluster: unknown): FleetInputs =>
  ({
    cluster,
    fleet: config.fleet ?? undefined,
    allowDataLoss: config.allow_data_loss ?? undefined,
    deleteKeptDisks: config.delete_kept_disks ?? undefined,
    takeOver: config.take_over ?? undefined,
  }) as FleetInputs;

// The cluster is the provider's and is never saved, so a new token or a new tunnel's port changes no resource.
const toState = (saved: Values, cluster: unknown): FleetState => ({
  ...toInputs(saved, cluster),
  version: 1,
  owner: saved.id as string,
  finished: saved.finished === true,
  vms: Object.fromEntries(Object.entries(saved.vms ?? {}).map(([key, vm]) => [key, toVm(key, vm)])),
});

export const fleet: Resource = {
  description: "A whole fleet. Its VMs change under their groups' availability floors, whatever -parallelism says.",
  attributes: {
    fleet: { type: "dynamic", is: "required", description: "The fleet, in Drover's own format." },
    allow_data_loss: {
      type: "dynamic",
      is: "optional",
      description: "The data that may be lost, as for allowDataLoss.",
    },
    delete_kept_disks: { type: "bool", is: "optional", description: "Whether destroy also deletes kept disks." },
    take_over: TAKE_OVER,
    id: { type: "string", is: "computed", description: "The owner token that this resource stamps on its VMs." },
    finished: { type: "bool", is: "computed", description: "False after an update that failed part of the way." },
    vms: { type: VMS, is: "computed", description: "The VMs by key." },
    reviewed_steps: {
      type: ["map", "string"],
      is: "computed",
      description: "What the last change does to each VM. An apply stops if it would do anything else.",
    },
  },

  validate: (config) => refuse("The fleet", fleetResource.check(toInputs(config, UNKNOWN))),

  async read(saved, context) {
    const state = toState(saved, clusterOf(context));
    const fresh = await fleetResource.read(state, context);
    // The same state comes back while the provider's configuration is not known.
    return fresh === state ? {} : fresh ? toComputed(fresh) : null;
  },

  async plan(prior, config, context) {
    const cluster = clusterOf(context);
    const state = prior ? toState(prior, cluster) : undefined;
    const owner = state?.owner ?? randomUUID();
    const { changes, plan } = await fleetResource.diff(state, toInputs(config, cluster), { ...context, owner });
    if (!changes) return { computed: {} };
    const unknown = { id: state?.owner ?? UNKNOWN, finished: UNKNOWN, vms: UNKNOWN, reviewed_steps: UNKNOWN };
    if (!plan) return { computed: unknown };
    if (plan.steps.length > 0) context.warn(`Drover's plan for this fleet\n${describePlan(plan)}`);
    const terms = { owner, plan: withoutHosts(plan) };
    // A tainted resource is planned as new while its VMs still exist, so only the steps that harm a VM bind a create.
    const steps = plan.steps.filter(({ downtime, loses }) => prior || downtime !== "none" || loses.length > 0);
    const vms = prior ? foreseeVms(Object(prior.vms), plan.steps) : UNKNOWN;
    return { computed: { ...unknown, vms, reviewed_steps: toReviewedSteps(steps) }, terms };
  },

  async planDelete(saved, context) {
    const plan = await fleetResource.planDelete(toState(saved, clusterOf(context)), context);
    if (plan?.steps.length) context.warn(`Drover's plan for deleting this fleet\n${describePlan(plan)}`);
    return { plan };
  },

  async create(config, context) {
    try {
      return toComputed(await fleetResource.create(toInputs(config, clusterOf(context)), context));
    } catch (error) {
      if (!(error instanceof UnfinishedError)) throw error;
      throw new Error(`${error.message}\nThe VMs that were made are kept. Apply again to take them over and finish.`);
    }
  },

  async update(prior, config, context) {
    const cluster = clusterOf(context);
    try {
      return toComputed(await fleetResource.update(toState(prior, cluster), toInputs(config, cluster), context));
    } catch (error) {
      throw error instanceof UnfinishedError ? new PartialUpdate(error.message, toComputed(error.state)) : error;
    }
  },

  delete: (saved, context) => fleetResource.delete(toState(saved, clusterOf(context)), context),
};
