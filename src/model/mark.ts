import type { DroverError } from "../base/errors.js";
import type { Spread } from "../base/spread.js";

/** What Drover writes on each VM: the truth about its identity. */
export interface Mark {
  fleet: string;
  key: string;
  /** A UUID minted once. Volumes, ports and allocations hang on it. */
  uid: string;
  /** Rises with every change, so that an older copy of the VM shows as such. */
  generation: number;
  /** The platform id that this mark was written for. On another id, the mark is a copy. */
  id?: string;
  /** The Pulumi or Terraform resource that may delete the VM. */
  owner?: string;
  /** That resource's stack. */
  stack?: string;
  /** The resources of other stacks that own the VM too. It is not deleted while there are any. */
  coOwners?: { owner: string; stack?: string }[];
  /** The store that the last writer used. */
  store: string;
  group?: string;
  spare?: boolean;
  /** The image as it was declared. */
  image?: string;
  /** The interfaces that Drover manages, in order. Any further ones were added by hand. */
  nics: MarkNic[];
  /** The data disks that Drover manages. */
  disks: { name: string; keep: boolean; storage?: string }[];
  /** Salted digests of what was declared and cannot be read back, by field. */
  digests: Record<string, string>;
  rules: MarkRules;
  /** A change that has begun and has not yet passed its gate and hooks. */
  pending?: PendingChange;
  /** A stopped copy on this host is the real VM: Drover stopped it there, or may do so for a pending change. */
  heldOn?: string;
  /** The driver's own notes. The core carries them over from the mark that it last read. */
  notes?: Record<string, string>;
}

/** An interface's lasting values. An address from a pool is held there under the key `claim`. */
export interface MarkNic {
  mac: string;
  address?: string;
  pool?: string;
  claim?: string;
  ipv6?: MarkAddress;
  /** The settings that Drover applied, and so removes when they leave the spec. The first release did not note them. */
  applied?: string[];
}

/** An address, and where it is held. */
export type MarkAddress = Pick<MarkNic, "address" | "pool" | "claim">;

/** A setting of an interface that is left alone unless it is, or was, declared. */
export type NicSetting = "vlan" | "mtu" | "ipv6";

/** What an operation must honour when it does not have the fleet's declaration. */
export interface MarkRules {
  pin?: string;
  labels?: Record<string, string>;
  together?: string;
  spread?: Spread;
  spreadOver?: string;
  /** The fewest members of the group that must stay available. */
  floor?: number;
  /** The group has a health probe, so "running" alone does not show that a member is available. */
  probed?: boolean;
  protect?: boolean;
  failover?: boolean;
  /** It is declared as stopped, so only an apply starts it. */
  stopped?: boolean;
}

/** A change under way. `from` and `to` are the hosts of a migration. */
export interface PendingChange {
  action: "create" | "update" | "restart" | "migrate" | "revert" | "delete" | "failover" | "snapshot" | "restore";
  from?: string;
  to?: string;
  /** The VM ran before a migration or a restore that stops it, so whoever finishes that starts it. */
  resume?: boolean;
  /** The dead host that a failover has taken the VM from, until it has passed its gate on the new one. */
  lostHost?: string;
  /** A snapshot may have left the guest's file systems frozen. */
  frozen?: boolean;
  /** What the mark said before the change, for a revert to return to. */
  before?: Pick<Mark, "image" | "nics" | "digests">;
  /** The size before a change that shrinks the VM. Its host keeps that room for a revert. */
  size?: { cpus: number; memoryMiB: number };
}

/** A mark that cannot be used, with whatever could still be read of whose it is. */
export interface UnreadableMark {
  error: DroverError;
  fleet?: string;
  key?: string;
}
