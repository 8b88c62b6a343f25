/** A VM's power state. `unknown` means that Drover cannot tell, never that the VM is gone. */
export type VmState = "running" | "stopped" | "paused" | "error" | "unknown";

/** A VM as it was observed. Plain JSON. */
export interface Vm {
  key: string;
  name: string;
  /** The platform's id: a uuid or a VMID. */
  id: string;
  fleet: string;
  group: string | null;
  driver: string;
  /** `null` where the platform hides it. */
  host: string | null;
  state: VmState;
  cpus: number;
  memoryMiB: number;
  image: string | null;
  flavor: string | null;
  /** The first of `addresses`. */
  address: string | null;
  /** Bare IP addresses. */
  addresses: string[];
  macs: string[];
  /** Data disks. */
  disks: Disk[];
  tags: string[];
}

/** A data disk. */
export interface Disk {
  name: string;
  /** The platform's name for the volume. */
  id: string;
  sizeMiB: number;
  keep: boolean;
}

/** A hypervisor as it was observed. Plain JSON. */
export interface Host {
  name: string;
  driver: string;
  state: "up" | "unreachable";
  /** Why it is unreachable. */
  reason: string | null;
  cordoned: boolean;
  labels: Record<string, string>;
  cpus: number;
  memoryMiB: number;
  /** `null` where the driver sets no limit. */
  diskMiB: number | null;
  /** What is assigned to every guest there, managed or not. */
  assigned: { cpus: number; memoryMiB: number; diskMiB: number; vms: number };
}
