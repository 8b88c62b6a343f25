export { type FilePosition, type FileProblem, FleetFileError } from "./faults.js";
export { formatFleet } from "./format.js";
export { type LoadFleetOptions, loadFleet } from "./load.js";
