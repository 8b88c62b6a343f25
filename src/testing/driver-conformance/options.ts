import type { Size } from "../../base/units.js";
import type { ClusterOptions } from "../../cluster/options.js";
import type { Capabilities, ImageFile } from "../../drivers/capabilities.js";
import type { Driver } from "../../drivers/driver.js";
import type { VmTemplate } from "../../model/fleet.js";
import type { Vm } from "../../model/vm.js";

/** A VM as the platform's own tools show it. */
export interface WitnessedVm {
  id: string;
  running: boolean;
  memoryMiB: number;
  host?: string | null;
  /** Anything that changes whenever the VM starts, such as a count or a process id. It shows an unplanned restart. */
  boots?: number | string;
  /** Its data disks, without the root disk or a seed. They show a disk that the driver only claims. */
  disks?: readonly { sizeMiB: number }[];
}

/** Something that was done to a VM with the platform's own tools. */
export interface HandWork {
  /** Whether it is still there. */
  exists(): Promise<boolean>;
  /** Clears away whatever is left of it, so that the VM can be deleted. The VM may be gone already. */
  undo?(): Promise<void>;
}

/** A setting that the platform's own tools can confirm. */
export interface WitnessedSetting {
  spec: VmTemplate;
  isInEffect(vm: Vm): Promise<boolean>;
  /** It must go again when it leaves the spec, as a VLAN does. */
  goesWhenUndeclared?: boolean;
}

/** The driver under test, and what its platform offers. */
export interface DriverConformanceOptions extends Pick<ClusterOptions, "pools" | "placement" | "clock"> {
  /** Makes a driver for the platform. Each one is closed after its check. */
  driver(): Driver | Promise<Driver>;
  /** The smallest VM that the platform can make. */
  vm: VmTemplate;
  /** Overrides that give it more memory. */
  larger: VmTemplate;
  /** A second image, for the checks of replacement. */
  otherImage?: string;
  /** The size of a data disk, for the checks of kept disks. Leave it out if the platform has none. */
  diskSize?: Size;
  /** Whether to check migration. */
  migrates?: boolean;
  /** Lists the platform's VMs without the driver, with one entry for each definition. By default the driver is believed. */
  witness?(): Promise<WitnessedVm[]>;
  /** By name, ways to give a stopped VM data that Drover does not know of: a volume, a snapshot, a TPM. */
  holdings?: Record<string, (vm: Vm) => Promise<HandWork>>;
  /** By name, ways to change a setting of a stopped VM that `vm` does not declare, such as an MTU. */
  handEdits?: Record<string, (vm: Vm) => Promise<HandWork>>;
  /** By name, settings to declare on a stopped VM. */
  settings?: Record<string, WitnessedSetting>;
  /** By name, overrides that the platform cannot run, such as more vCPUs than any host has. */
  impossible?: Record<string, VmTemplate>;
  /** Makes the platform warn, or leave something behind, when this stopped VM is deleted. `text` is part of its words. */
  provokeWarning?(vm: Vm): Promise<{ text: string; undo?(): Promise<void> }>;
  /** Writes and reads a short text on a stopped VM's root disk, without the driver. */
  rootDisk?: { write(vm: Vm, text: string): Promise<void>; read(vm: Vm): Promise<string> };
  /** The capabilities to check. `images` also needs `imageFile`, and `failover` needs `hostPower`. */
  capabilities?: readonly (keyof Capabilities)[];
  /** Overrides for the check of a capability, such as an image with a guest agent for `exec`. */
  vmFor?: { [Part in keyof Capabilities]?: VmTemplate };
  /** A small image that is not on the platform, and its checksum, such as `sha256:…`. */
  imageFile?: ImageFile & { checksum: string };
  /** Each resolves once the host is off, or answers again. */
  hostPower?: { off(host: string): Promise<void>; on(host: string): Promise<void> };
}
