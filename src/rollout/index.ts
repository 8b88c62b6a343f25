export type {
  Amount,
  BatchReport,
  HealthCheck,
  HttpProbe,
  Probe,
  RolloutEvent,
  RolloutHook,
  RolloutPolicy,
  RolloutProgress,
} from "./policy.js";
export type { Dial } from "./probe.js";
export { RolloutError, type RolloutOptions, type RolloutResult, rollout } from "./rollout.js";
