import type { Problem } from "../../../base/errors.js";
import type { DesiredVm } from "../../../model/desired.js";
import type { Inventory } from "../../observed.js";
import type { Operation } from "../operation.js";
import type { Storage } from "../read/catalog.js";
import type { Guest } from "../read/guest.js";
import type { Source } from "./source.js";
import type { ProxmoxVmOptions } from "./vm-options.js";

export interface Resolved {
  options: ProxmoxVmOptions;
  /** By node. Empty for a VM that keeps its root disk. */
  sources: Record<string, Source>;
  /** The snapshots that hold each volume. Read only where the change may free one. */
  holders: Record<string, string[]>;
  /** The driver has logged in as `root@pam`, who alone may set some keys. */
  isRoot: boolean;
}

/** Collects what is wrong with one spec. */
export interface Inquiry {
  operation: Operation;
  vm: DesiredVm;
  options: ProxmoxVmOptions;
  guest: Guest | undefined;
  inventory: Inventory;
  nodes: string[];
  storages: Storage[];
  problems: Problem[];
  warnings: string[];
  excluded: Record<string, string>;
}
