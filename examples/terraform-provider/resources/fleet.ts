import { formatPlan, type Vm } from "drover";
import { type FleetInputs, type FleetState, fleetResource, UNKNOWN, UnfinishedError } from "drover/resource";
import { PartialUpdate, type Resource } from "../protocol/provider.js";
import type { Type, Values } from "../protocol/values.js";
import { clusterOf, refuse } from "./cluster.js";

const TEXTS: Type = ["list", "string"];
const VM: Type = [
  "object",
  {
    name: "string",
    id: "string",
    group: "string",
    host: "string",
    state: "string",
    cpus: "number",
    memory_mib: "number",
    image: "string",
    flavor: "string",
    address: "string",
    addresses: TEXTS,
    macs: TEXTS,
    tags: TEXTS,
  },
];

function toAttributes(vm: Vm): Values {
  const { name, id, group, host, state, cpus, memoryMiB, image, flavor, address, addresses, macs, tags } = vm;
  return { name, id, group, host, state, cpus, memory_mib: memoryMiB, image, flavor, address, addresses, macs, tags };
}

const toVm = (key: string, { memory_mib, ...rest }: Values): Vm => ({ ...rest, key, memoryMiB: memory_mib }) as Vm;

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
    allow_data_loss: { type: "dynamic", is: "optional", description: "The keys that may lose data, or true for all." },
    delete_kept_disks: { type: "bool", is: "optional", description: "Whether destroy also deletes kept disks." },
    id: { type: "string", is: "computed", description: "The owner token that this resource stamps on its VMs." },
    finished: { type: "bool", is: "computed", description: "False after an update that failed part of the way." },
    vms: { type: ["map", VM], is: "computed", description: "The VMs by key." },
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
    const { changes, plan } = await fleetResource.diff(state, toInputs(config, cluster), context);
    if (plan?.steps.length) context.warn(`Drover's plan for this fleet\n${formatPlan({ ...plan, warnings: [] })}`);
    return { computed: changes ? { id: prior?.id ?? UNKNOWN, finished: UNKNOWN, vms: UNKNOWN } : {} };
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
