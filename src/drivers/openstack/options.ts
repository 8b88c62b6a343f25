import type { Duration } from "../../base/units.js";
import type { SshOptions } from "../../ssh/options.js";

declare global {
  namespace Drover {
    interface DriverOptions {
      openstack?: OpenStackVmOptions | null;
    }
  }
}

/** How to reach one project in one region. All of it is plain JSON. With none of it, the `OS_*` variables decide. */
export interface OpenStackOptions {
  /** The driver's name in the cluster. Default `"openstack"`. */
  name?: string;
  /** An entry of `clouds.yaml`. By default `OS_CLOUD`, else the only entry. */
  cloud?: string;
  /** Read this `clouds.yaml`, and the `secure.yaml` beside it, in place of the usual search. */
  cloudsFile?: string;
  /** Credentials given directly. Then no file and no variable is read. */
  auth?: OpenStackAuth;
  /** Overrides the cloud's `region_name`. */
  region?: string;
  /** Overrides the cloud's `interface`. */
  interface?: "public" | "internal" | "admin";
  /** The authorities to trust, as PEM text or a path. Overrides the cloud's `cacert`. */
  ca?: string;
  /** An SSH destination from which every API is dialled. */
  via?: string;
  ssh?: SshOptions;
  /** How many servers may be written to at once. Default 10. */
  concurrency?: number;
  /** The longest pause between two listings while the cloud is at work. Default `"1s"`. */
  pollInterval?: Duration;
  /** The limit for one request. Default `"60s"`. */
  requestTimeout?: Duration;
}

/** The `auth` section of a `clouds.yaml` entry, under the same names. */
export interface OpenStackAuth {
  auth_url: string;
  username?: string;
  user_id?: string;
  password?: string;
  token?: string;
  application_credential_id?: string;
  application_credential_name?: string;
  application_credential_secret?: string;
  project_name?: string;
  project_id?: string;
  user_domain_name?: string;
  user_domain_id?: string;
  project_domain_name?: string;
  project_domain_id?: string;
}

/** A VM's `driverOptions.openstack`. What is left out is left alone. */
export interface OpenStackVmOptions {
  /** A key pair of the user who logs in. Changing it is a rebuild. */
  keyPair?: string | null;
  /** Names or ids, for every declared interface. A new port without them gets the project's default group. */
  securityGroups?: string[] | null;
  /**
   * A floating IP on the first interface: a new one from an external `network`, which goes with the VM, or an
   * `address` that the project already holds and keeps. `false` takes it off.
   */
  floatingIp?: { network: string } | { address: string } | false | null;
  /** Puts the root disk on a volume of the size `rootDisk` and the type `storage`. */
  bootFromVolume?: boolean | null;
  /** Hands the user data over on a config drive. */
  configDrive?: boolean | null;
  /** An existing server group to join, by name or id, in place of the one that `spread` would make. */
  serverGroup?: string | null;
  /** Server metadata. A key that is taken out of it is deleted, and other keys are left alone. */
  metadata?: Record<string, string> | null;
}
