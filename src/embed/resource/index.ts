export { type AllocationInputs, type AllocationState, allocationResource } from "./allocation.js";
export type { BuiltInConfig, ClusterConfig, ModuleConfig, RegistryConfig, SecretReference } from "./config.js";
export { describePlan } from "./describe.js";
export { type FleetInputs, type FleetState, fleetResource, UnfinishedError } from "./fleet.js";
export { UNKNOWN } from "./inputs.js";
export type { Lifecycle, ResourceContext, ResourceDiff, ResourceState } from "./lifecycle.js";
export { type OpenOptions, openCluster } from "./open.js";
