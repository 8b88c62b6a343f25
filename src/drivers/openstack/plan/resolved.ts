import type { Problem } from "../../../base/errors.js";
import type { DesiredVm } from "../../../model/desired.js";
import type { Wanted } from "../../driver.js";
import type { Flavor } from "../api/wire.js";
import type { OpenStackVmOptions } from "../options.js";
import type { Guest } from "../read/found.js";

/** A VM's escape hatch after validation. */
export type VmOptions = { [Key in keyof OpenStackVmOptions]?: NonNullable<OpenStackVmOptions[Key]> };

/** A flavor that has been retired has no id, and can only be kept. */
export type ChosenFlavor = Pick<Flavor, "name" | "vcpus" | "ram" | "disk"> &
  Partial<Pick<Flavor, "id" | "extra_specs" | "OS-FLV-EXT-DATA:ephemeral">>;

/** The network of one interface. */
export interface ChosenNetwork {
  id: string;
  /** By the default policy, only its owner and administrators choose a port's address or MAC. */
  mayChoose: boolean;
  hasPortSecurity: boolean;
}

/** A server group of our own, made when its first member is. */
export interface OwnGroup {
  name: string;
  policy: "anti-affinity" | "soft-anti-affinity" | "affinity";
}

export type FloatingIpChoice = { networkId: string; network: string } | { id: string; address: string } | false;

/** What a spec's names stand for. */
export interface Resolved {
  options: VmOptions;
  flavor: ChosenFlavor;
  /** For the mark: how the flavor was chosen. */
  sizeNote: string;
  /** Absent if the server keeps the image that it has, or the image has yet to be uploaded. */
  imageId: string | undefined;
  /** One for each interface. Absent if they are left alone. */
  networks: ChosenNetwork[] | undefined;
  securityGroups: { id: string; name: string }[] | undefined;
  floatingIp: FloatingIpChoice | undefined;
  group: OwnGroup | { id: string; name: string; policy: string } | undefined;
  /** Older clouds cannot put a new image on a root volume. */
  canRebuild: boolean;
  /** The new flavor has another TPM than the server, or none. */
  dropsTpm: boolean;
  /** An administrator can write to a locked server. */
  isAdmin: boolean;
  /** How many hosts take new servers, if they can be seen. */
  openHosts: number | undefined;
}

export type Want = Wanted<Resolved>;

/** Collects a fault. Its result stands in for the value that could not be had. */
export type Refuse = (path: string, message: string) => undefined;

export const collectInto =
  (problems: Problem[]): Refuse =>
  (path, message) =>
    void problems.push({ path, message });

/** One VM in the course of `resolve`. */
export interface Subject {
  vm: DesiredVm;
  options: VmOptions;
  guest: Guest | undefined;
  refuse: Refuse;
  warn(message: string): void;
}

export const OPTIONS_PATH = "driverOptions.openstack";
