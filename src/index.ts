export type { CallOptions, HookContext, WriteOptions } from "./base/call.js";
export type { Clock } from "./base/clock.js";
export {
  DroverError,
  type ErrorCode,
  type ErrorDetails,
  isDroverError,
  type Problem,
  ValidationError,
} from "./base/errors.js";
export type { Json } from "./base/json.js";
export type { Spread } from "./base/spread.js";
export { printableLines as printable } from "./base/text.js";
export type { Duration, Size } from "./base/units.js";
export { type Cluster, createCluster } from "./cluster/cluster.js";
export type { ClusterEvents } from "./cluster/events.js";
export type { HistoryEntry, HistoryStep } from "./cluster/history/entry.js";
export type { ApplyOptions, PlanOptions } from "./cluster/operations/apply.js";
export type { ReviewOptions } from "./cluster/operations/call-options.js";
export type { DestroyOptions } from "./cluster/operations/destroy.js";
export type { DiscoveredGuest, DiscoverOptions } from "./cluster/operations/discover.js";
export type { ExecOptions, VmStatus } from "./cluster/operations/guest.js";
export type { HistoryOptions } from "./cluster/operations/history.js";
export type * from "./cluster/operations/host-types.js";
export type { ClusterImages, PruneOptions, PruneResult, StoredImage } from "./cluster/operations/images.js";
export type { DeleteKeptDiskOptions, FleetKeptDisk, KeptDisksOptions } from "./cluster/operations/kept-disks.js";
export type { ClusterGuest, VmsOptions } from "./cluster/operations/list.js";
export type { ResolveOptions } from "./cluster/operations/ownership.js";
export type { RestartOptions } from "./cluster/operations/restart.js";
export type {
  SnapshotListOptions,
  SnapshotLossOptions,
  SnapshotOptions,
  SnapshotResult,
  Snapshots,
} from "./cluster/operations/snapshots.js";
export type { ClusterOptions, ClusterPlacement, ClusterTimeouts } from "./cluster/options.js";
export { ApplyError, type KeptDisk, type Outcome, type Result, type StepResult } from "./cluster/result.js";
export type { Consistency, ExecResult } from "./drivers/capabilities.js";
export * from "./embed/ansible.js";
export * from "./identity/index.js";
export type { Change, Downtime, Impact } from "./model/change.js";
export type * from "./model/fleet.js";
export type { Loss } from "./model/loss.js";
export type { VmHealth, VmProbe } from "./model/probes.js";
export type { Disk, Host, Vm, VmState } from "./model/vm.js";
export type { Discovery, SkippedGuest } from "./plan/fleet/discover.js";
export { type FormatOptions, formatPlan, type PlanFormatOptions } from "./plan/format.js";
export { assertLossAllowed } from "./plan/guard.js";
export type { AllowDataLoss, LossPermission } from "./plan/permission.js";
export type { Action, Blocked, Only, Plan, PlannedRollout, Step } from "./plan/plan.js";
export type { SnapshotStep, VmSnapshot } from "./plan/snapshots/types.js";
export { formatDiscovery, formatHistory, formatStatus } from "./report/lists.js";
export { type ClusterPictureOptions, formatCluster } from "./report/picture.js";
export { type ReporterOptions, reportProgress } from "./report/reporter.js";
export { formatResult, type ResultFormatOptions } from "./report/result.js";
export { formatTable, type TableOptions } from "./report/table.js";
export * from "./rollout/index.js";
