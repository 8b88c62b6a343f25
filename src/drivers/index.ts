export type { Clock } from "../base/clock.js";
export { DroverError, type ErrorCode, type Problem } from "../base/errors.js";
export type { Change, Downtime } from "../model/change.js";
export type { DesiredCloudInit, DesiredDisk, DesiredIpv6, DesiredNic, DesiredVm } from "../model/desired.js";
export type { ImageSource } from "../model/image.js";
export { describeLoss, type Loss } from "../model/loss.js";
export type {
  Mark,
  MarkAddress,
  MarkNic,
  MarkRules,
  NicSetting,
  PendingChange,
  UnreadableMark,
} from "../model/mark.js";
export { decodeMark, encodeMark } from "../model/mark-format.js";
export type * from "./capabilities.js";
export { type Cost, isDearer } from "./cost.js";
export { compareVm, type Difference, type DifferenceKind, diffVm, type Judgement } from "./diff.js";
export type * from "./driver.js";
export type * from "./observed.js";
export { assertOwned } from "./ownership.js";
