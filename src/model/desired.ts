import type { Spread } from "../base/spread.js";
import type { GroupRollout } from "./fleet.js";
import type { ImageSource } from "./image.js";

/** A fleet after validation, with every VM listed. */
export interface DesiredFleet {
  name: string;
  /** The first holds the VMs outside groups. */
  groups: DesiredGroup[];
  /** Where in the fleet a VM's field was declared, such as `groups[0].vm.memory` for `memory`. */
  pathOf(vm: DesiredVm, field: string): string;
  /** A path as people can find it: with its file, and the name of its VM or group. */
  describePath(path: string): string;
  /** What the fleet's loader noticed. */
  warnings: string[];
}

export interface DesiredGroup {
  name: string | null;
  formerly: string[];
  path: string;
  policy: GroupRollout;
  after: string[];
  members: DesiredVm[];
  /** The temporary members that `surge` allows. */
  spares: DesiredVm[];
}

/** A VM's spec after merging and validation, in plain units. `undefined` means undeclared: leave it alone. */
export interface DesiredVm {
  fleet: string;
  key: string;
  name: string;
  formerly: string[];
  group?: { name: string; size: number; spread: Spread; spreadOver?: string };
  /** A temporary member that holds the floor during a rollout. */
  spare?: boolean;
  id?: string;
  adopt?: { id?: string; isRequired?: boolean };
  driver?: string;
  image?: string;
  /** Where an image of the fleet's `images` comes from. `image` is then its checksum. */
  imageSource?: ImageSource;
  flavor?: string;
  cpus?: number;
  memoryMiB?: number;
  rootDiskMiB?: number;
  storage?: string;
  clone?: "linked" | "full";
  cpuModel?: string;
  firmware?: "bios" | "uefi";
  state: "running" | "stopped";
  autostart?: boolean;
  protect: boolean;
  failover?: boolean;
  handsOff?: boolean;
  /** Sorted, without repeats. */
  tags?: string[];
  description?: string;
  disks?: DesiredDisk[];
  networks?: DesiredNic[];
  waitForAddressMs?: number;
  cloudInit?: DesiredCloudInit;
  placement: { host?: string; labels?: Record<string, string>; together?: string; zone?: string };
  /** The escape hatches by driver type, unchecked: a driver validates its own in `resolve`. */
  driverOptions: Record<string, unknown>;
}

/** A data disk. */
export interface DesiredDisk {
  /** Letters, digits, `-` and `_`; at most 20 characters, so that it fits a disk's serial number. */
  name: string;
  sizeMiB: number;
  keep: boolean;
  storage?: string;
}

/** An interface. With neither `pool` nor `address` it uses DHCP. */
export interface DesiredNic {
  network: string;
  pool?: string;
  /** A bare IPv4 or IPv6 address. */
  address?: string;
  prefixLength?: number;
  gateway?: string;
  dns?: string[];
  vlan?: number;
  mtu?: number;
  /** Only a MAC that the user declared, in lower case. */
  mac?: string;
  ipv6?: DesiredIpv6;
}

/** An interface's static IPv6 address, beside its first address. In a `WantedNic`, a pool's values are filled in. */
export interface DesiredIpv6 {
  pool?: string;
  address?: string;
  prefixLength?: number;
  gateway?: string;
}

/** What cloud-init is given. */
export interface DesiredCloudInit {
  hostname?: string;
  user?: string;
  sshKeys?: string[];
  dns?: string[];
  searchDomains?: string[];
  userData?: string;
}
