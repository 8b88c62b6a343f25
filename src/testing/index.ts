export type { CapabilityCall } from "./capability-calls.js";
export type { ConformanceCheck } from "./conformance-check.js";
export { type CrashableRunner, crashableRunner, type RunnerParts } from "./crash.js";
export { driverConformance } from "./driver-conformance/driver-conformance.js";
export type {
  DriverConformanceOptions,
  HandWork,
  WitnessedSetting,
  WitnessedVm,
} from "./driver-conformance/options.js";
export { memoryDriver } from "./memory-driver/memory-driver.js";
export type {
  DriverCall,
  HandMadeVm,
  Interceptor,
  MemoryDriver,
  MemoryDriverOptions,
  MemoryLab,
  TrueVm,
} from "./memory-driver/types.js";
export { storeConformance } from "./store-conformance.js";
export { type VirtualClock, virtualClock } from "./virtual-clock.js";
