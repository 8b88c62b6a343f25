import type { ClusterOptions, IpamPool, Pool } from "drover";
import type { LibvirtOptions } from "drover/libvirt";
import type { OpenStackOptions } from "drover/openstack";
import type { PostgresStoreOptions } from "drover/postgres";
import type { ProxmoxOptions } from "drover/proxmox";
import type { ModuleConfig } from "drover/resource";
import type { S3StoreOptions } from "drover/s3";
import type { ConfigFile } from "drover/yaml";

interface Cluster extends Omit<ClusterOptions, "drivers" | "store" | "pools" | "fence" | "clock"> {
  /** The platforms. */
  drivers: (
    | ({ type: "libvirt" } & LibvirtOptions)
    | ({ type: "proxmox" } & ProxmoxOptions)
    | ({ type: "openstack" } & OpenStackOptions)
    | ModuleConfig
  )[];
  /** Holds locks, addresses and the history. Everyone who works on the cluster must share it. */
  store:
    | { type: "file"; path: string }
    | ({ type: "s3" } & Omit<S3StoreOptions, "client">)
    | ({ type: "postgres"; ssl?: boolean | Record<string, unknown> } & Omit<PostgresStoreOptions, "pool" | "ssl">)
    | { type: "memory" }
    | ModuleConfig;
  /** Addresses, MACs or numbers to give out, by the name of the pool. */
  pools?: Record<string, Exclude<Pool, IpamPool> | ModuleConfig>;
  /** A module whose export returns the function that powers a host off. */
  fence?: ModuleConfig;
}

/** `drover.yaml` with every built-in option spelled out, for its JSON Schema. */
export interface ConfigShape extends Partial<Pick<ConfigFile, "fleets">> {
  $schema?: string;
  cluster: Cluster;
}
