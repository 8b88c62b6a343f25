import type { Spread } from "../base/spread.js";
import type { Duration, Size } from "../base/units.js";
import type { RolloutPolicy } from "../rollout/policy.js";
import type { VmHealth } from "./probes.js";
import type { Vm } from "./vm.js";

declare global {
  namespace Drover {
    /** The escape hatches, by driver type. Each driver's entry point adds its own. */
    interface DriverOptions {}
  }
}

/** A set of VMs with one owner. Several fleets can share a cluster. */
export interface Fleet {
  name: string;
  /** Disk images to download, by the name that a VM's `image` gives. */
  images?: Record<string, ImageSpec>;
  /** Settings that every VM and group starts from. */
  defaults?: VmTemplate;
  vms?: VmSpec[];
  groups?: GroupSpec[];
  /** How the VMs outside groups are changed. By default, one at a time. */
  rollout?: VmRollout;
}

/** A qcow2 or raw disk image on the web, which may be packed with gzip, xz or zstd. */
export interface ImageSpec {
  url: string;
  /** Of the file as it is downloaded: `sha256:` or `sha512:`, and the digest. Another checksum is another image. */
  checksum: string;
  /** The most that the download may be, or unpack to. Default 64GiB. */
  maxSize?: Size;
}

/** Like VMs that are spread over the hosts and changed under one availability floor. */
export interface GroupSpec {
  name: string;
  /** Earlier names. A member found as `db-2` becomes `pg-2`, and keeps its VM. */
  formerly?: string[];
  /** How many members to number from 1. Give this or `members`. */
  count?: number;
  /** Names the counted members. `{group}` and `{n}` are filled in; `{n:3}` pads to 3 digits. Default `"{group}-{n}"`. */
  namePattern?: string;
  /** Counted members to leave out, by number or name. The others keep their numbers. */
  omit?: (number | string)[];
  /** Settings for single counted members, by name or number. */
  overrides?: Record<string, MemberOverride>;
  members?: VmSpec[];
  /** What the members have in common. */
  vm?: VmTemplate;
  /** Whether members keep to different hosts. Default `"prefer"`. */
  spread?: Spread;
  /** A host label, such as `"rack"`, to spread over instead of single hosts. */
  spreadOver?: string;
  /** Groups that must be finished before this one starts. */
  after?: string[];
  rollout?: GroupRollout;
}

/** What one counted member has beyond its group's `vm`. */
export type MemberOverride = Omit<VmSpec, "name" | "key">;

/** A rollout policy for VMs, whose probes can also ask the guest. */
export interface VmRollout extends Omit<RolloutPolicy<Vm>, "health"> {
  /** What a changed VM must pass, and what every VM must pass to count as available. */
  health?: VmHealth;
}

/** A group's rollout policy. */
export interface GroupRollout extends VmRollout {
  /** Temporary spare members that hold the floor during a rollout: a count or a percentage. */
  surge?: number | string;
}

/** One VM: its identity, and its settings over those that it inherits. */
export interface VmSpec extends VmTemplate {
  name: string;
  /** The lasting identity in the fleet. Defaults to the name. */
  key?: string;
  /** Earlier keys. A VM found under one of them moves to this key. */
  formerly?: string[];
  /** The platform's id to create the VM with, such as a VMID. By default Drover picks one. */
  id?: string | number;
  /** Takes over an unmanaged VM of this name, or with this id. With `"required"`, none is ever created in its place. */
  adopt?: boolean | "required" | { id: string | number };
}

/** The settings of a VM. What is left out is left alone, and `null` removes an inherited value. */
export interface VmTemplate {
  /** The driver's name, where the cluster has several. */
  driver?: string | null;
  image?: string | null;
  flavor?: string | null;
  cpus?: number | null;
  memory?: Size | null;
  /** The size to grow the image to. */
  rootDisk?: Size | null;
  /** The pool, storage or volume type that holds the disks. */
  storage?: string | null;
  clone?: "linked" | "full" | null;
  cpuModel?: string | null;
  firmware?: "bios" | "uefi" | null;
  /** Default `"running"`. */
  state?: "running" | "stopped" | null;
  autostart?: boolean | null;
  /** Refuses any step that would lose this VM's data, whatever `allowDataLoss` says. */
  protect?: boolean | null;
  /** `failover` may start this VM on another host, on its own disks. They must all be on shared storage. */
  failover?: boolean | null;
  /** Drover changes nothing on this VM, keeps its identity, and counts it as down. */
  handsOff?: boolean | null;
  tags?: string[] | null;
  description?: string | null;
  disks?: DiskSpec[] | null;
  /** Interfaces, in order. An interface's position is its identity. */
  networks?: NetworkSpec[] | null;
  /** How long a new or restarted VM may take to show an address. By default only a health probe waits for one. */
  waitForAddress?: Duration | null;
  cloudInit?: CloudInitSpec | null;
  placement?: PlacementSpec | null;
  driverOptions?: (Drover.DriverOptions & Record<string, unknown>) | null;
}

/** A data disk. */
export interface DiskSpec {
  name: string;
  /** Required, unless an inherited disk of this name gives it. */
  size?: Size | null;
  /** The disk outlives the VM's deletion, until `deleteKeptDisks`. */
  keep?: boolean | null;
  storage?: string | null;
}

/** A network interface. With neither `pool` nor `address` it uses DHCP. */
export interface NetworkSpec {
  /** The bridge or the platform's network. */
  network: string;
  /** The pool that gives it an address. */
  pool?: string;
  /** A static address with its prefix, such as `"192.0.2.5/24"`, or `"dhcp"`. */
  address?: string;
  gateway?: string;
  dns?: string[];
  vlan?: number;
  mtu?: number;
  mac?: string;
  /** A static IPv6 address beside the IPv4 one. */
  ipv6?: Ipv6Spec;
}

/** A static IPv6 address. Give `pool`, `address` or both. */
export interface Ipv6Spec {
  pool?: string;
  /** With its prefix, such as `"2001:db8::5/64"`. */
  address?: string;
  gateway?: string;
}

/** What cloud-init is given. */
export interface CloudInitSpec {
  /** Defaults to the VM's name at its first boot. */
  hostname?: string | null;
  user?: string | null;
  sshKeys?: string[] | null;
  /** Name servers. */
  dns?: string[] | null;
  searchDomains?: string[] | null;
  /** Raw user data. Marks and plans hold only a salted digest of it. */
  userData?: string | null;
}

/** Where a VM may run. */
export interface PlacementSpec {
  /** Pins the VM: found elsewhere, it is migrated back. */
  host?: string | null;
  /** Labels that its host must have. */
  labels?: Record<string, string | null> | null;
  /** VMs of the fleet with the same word here share a host. */
  together?: string | null;
  /** The availability zone, where the platform has them. */
  zone?: string | null;
}
