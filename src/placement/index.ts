export type { Spread } from "../base/spread.js";
export { place } from "./place.js";
export { planRebalance } from "./rebalance.js";
export type {
  Assignment,
  Breach,
  Candidate,
  ConstraintOptions,
  CustomStrategy,
  Effort,
  FilterHost,
  Imbalance,
  Move,
  Placement,
  PlacementHost,
  PlacementVm,
  PlaceOptions,
  Rebalance,
  RebalanceOptions,
  Resources,
  ScoreHost,
  Snapshot,
  Strategy,
  StrategyName,
  Unplaced,
} from "./types.js";
