export type { Spread } from "../base/spread.js";
export { planMaintenance } from "./maintenance.js";
export { place } from "./place.js";
export { planRebalance } from "./rebalance.js";
export { checkResilience } from "./resilience.js";
export type {
  Assignment,
  Breach,
  Candidate,
  ConstraintOptions,
  CustomStrategy,
  Effort,
  FilterHost,
  Imbalance,
  Maintenance,
  MaintenanceOptions,
  Move,
  Placement,
  PlacementHost,
  PlacementVm,
  PlaceOptions,
  Rebalance,
  RebalanceOptions,
  Resilience,
  ResilienceOptions,
  ResilienceVerdict,
  Resources,
  Scenario,
  ScoreHost,
  Snapshot,
  Strategy,
  StrategyName,
  Tolerance,
  Unplaced,
  Wave,
} from "./types.js";
