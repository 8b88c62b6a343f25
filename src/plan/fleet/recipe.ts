import type { Resolution } from "../../drivers/driver.js";
import type { Found } from "../../drivers/observed.js";
import type { PoolDescription } from "../../identity/pools/types.js";
import type { DesiredVm } from "../../model/desired.js";
import type { Mark, MarkRules } from "../../model/mark.js";
import type { Claimant } from "../../model/owners.js";
import type { Holdings } from "../state/holdings.js";

export type Pools = ReadonlyMap<string, PoolDescription & { isInSubnet?(address: string): boolean }>;

/** All that decides what a VM should be, apart from the values that are allocated when the step runs. */
export interface Recipe {
  vm: DesiredVm;
  resolution: Resolution;
  driverType: string;
  uid: string;
  /** Its last mark, from the VM or else from the store. */
  previous: Mark | undefined;
  have: Found | undefined;
  id: string | undefined;
  host: string | null;
  owner: Claimant | undefined;
  storeId: string;
  groupRules: Pick<MarkRules, "floor" | "probed">;
  pools: Pools;
  holdings: Holdings;
}
