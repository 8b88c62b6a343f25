import type { Consistency, SnapshotIntent } from "../../drivers/capabilities.js";
import type { Step } from "../plan.js";

/** A snapshot of one VM's disks, whoever took it. */
export interface VmSnapshot {
  key: string;
  name: string;
  /** In ISO 8601. */
  createdAt: string;
  consistency: Consistency;
}

/** What a snapshot operation does to one VM. Its `action` is always `"update"`. */
export interface SnapshotStep extends Step {
  /** `createdAt` and `consistency` are there once the snapshot exists. */
  snapshot: SnapshotIntent & Partial<Pick<VmSnapshot, "createdAt" | "consistency">>;
}
