export { handleProviderCall } from "./calls.js";
export {
  type DeepInput,
  DroverAllocation,
  type DroverAllocationArgs,
  DroverFleet,
  type DroverFleetArgs,
} from "./resources.js";
