import * as pulumi from "@pulumi/pulumi";
import type { Vm } from "../../model/vm.js";
import type { AllocationInputs } from "../resource/allocation.js";
import type { FleetInputs } from "../resource/fleet.js";
import { assertValid, checkForFunctions, findValues } from "../resource/inputs.js";
import { type Surroundings, thinProvider } from "./provider.js";

/** `T`, with a promise or another resource's output allowed at any depth. */
export type DeepInput<T> = pulumi.Input<T> | (T extends object ? { [Field in keyof T]: DeepInput<T[Field]> } : never);

/** The inputs of a {@link DroverFleet}. They are saved as JSON, so health checks are probes and there are no hooks. */
export type DroverFleetArgs = { [Field in keyof FleetInputs]: DeepInput<FleetInputs[Field]> };

/** The inputs of a {@link DroverAllocation}. */
export type DroverAllocationArgs = { [Field in keyof AllocationInputs]: DeepInput<AllocationInputs[Field]> };

// One object for each kind, because Pulumi serialises each provider object once.
const fleetProvider = thinProvider("fleet");
const allocationProvider = thinProvider("allocation");

function propertiesOf(args: object, outputs: string[], options: pulumi.ResourceOptions = {}): pulumi.Inputs {
  assertValid(checkForFunctions(args));
  const surroundings: Surroundings = {
    __stack: `${pulumi.getProject()}/${pulumi.getStack()}`,
    __waits:
      options.dependsOn !== undefined ||
      options.parent !== undefined ||
      findValues(args, pulumi.Output.isInstance).length > 0,
  };
  return { ...Object.fromEntries(outputs.map((name) => [name, undefined])), ...args, ...surroundings };
}

/**
 * A whole fleet as one Pulumi resource. A VM that moved is no change; one that is missing or differs is.
 *
 * @example
 * ```ts
 * import { DroverFleet } from "drover/pulumi";
 * import { loadFleet } from "drover/yaml";
 *
 * const cluster = { drivers: [{ type: "openstack", cloud: "prod" }], store: { type: "s3", bucket: "infra" } };
 * export const { vms } = new DroverFleet("shop", { cluster, fleet: loadFleet("shop.yaml") });
 * ```
 */
export class DroverFleet extends pulumi.dynamic.Resource {
  /** The VMs by key. */
  declare readonly vms: pulumi.Output<Record<string, Vm>>;
  /** What the last create or update had to say. */
  declare readonly warnings: pulumi.Output<string[]>;

  constructor(name: string, args: DroverFleetArgs, options?: pulumi.CustomResourceOptions) {
    super(fleetProvider, name, propertiesOf(args, ["vms", "warnings"], options), options, "drover", "Fleet");
  }
}

/**
 * One value from a pool, such as a VMID or an address for a VM that another provider makes.
 *
 * @example
 * ```ts
 * import { DroverAllocation } from "drover/pulumi";
 *
 * const cluster = { store: { type: "s3", bucket: "infra" }, pools: { vmid: { range: [5000, 5099] } } };
 * export const { value } = new DroverAllocation("nas-id", { cluster, pool: "vmid", key: "nas" });
 * ```
 */
export class DroverAllocation extends pulumi.dynamic.Resource {
  /** It stays the same for as long as `pool` and `key` do. */
  declare readonly value: pulumi.Output<string>;

  constructor(name: string, args: DroverAllocationArgs, options?: pulumi.CustomResourceOptions) {
    super(allocationProvider, name, propertiesOf(args, ["value"], options), options, "drover", "Allocation");
  }
}
