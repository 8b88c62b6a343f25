export { type ConfigFile, loadConfig } from "./config.js";
export { type FilePosition, type FileProblem, FleetFileError } from "./faults.js";
export { formatFleet } from "./format.js";
export { type LoadFleetOptions, loadFleet } from "./load.js";
export { loadAllowDataLoss, loadPlan } from "./reviews.js";
