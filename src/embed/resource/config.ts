import * as z from "zod/mini";
import { fields } from "../../base/schema.js";
import { suggest } from "../../base/text.js";

/** Text that is read when a cluster is opened, so that it is never saved: from the environment, a file, or the host. */
export type SecretReference = { env: string } | { file: string } | { config: string };

/** A built-in driver or store, with its options beside `type`. */
export interface BuiltInConfig {
  type: string;
  [option: string]: unknown;
}

/** A driver, store, pool or fence of your own. The module's export is called with the other fields. */
export interface ModuleConfig {
  /** A package, or a path that starts with `./`. Both are found from the working directory. */
  module: string;
  /** By default, the default export. */
  export?: string;
  [option: string]: unknown;
}

/** A store and its pools, as plain JSON. A {@link SecretReference} may stand for any text. */
export interface RegistryConfig {
  /** `type` is `"file"` (with `path`), `"s3"`, `"postgres"` or `"memory"`. */
  store: BuiltInConfig | ModuleConfig;
  /** As for `createRegistry`. An outside IPAM is a {@link ModuleConfig}. */
  pools?: Record<string, object>;
}

/** The options of `createCluster`, as plain JSON. A {@link SecretReference} may stand for any text. */
export interface ClusterConfig extends RegistryConfig {
  /** `type` is `"libvirt"`, `"proxmox"` or `"openstack"`. */
  drivers: (BuiltInConfig | ModuleConfig)[];
  placement?: object;
  goneHosts?: string[];
  /** A module whose export returns the function that powers a host off. */
  fence?: ModuleConfig;
  imageCache?: string;
  timeouts?: object;
}

const text = z.string().check(z.minLength(1));

function plugin(types: string[]) {
  const error = ({ input }: { input?: unknown }): string => `Unknown type. ${suggest(String(input), types)}`;
  const shape = { type: z.optional(z.enum(types, { error })), module: z.optional(text), export: z.optional(text) };
  return z.looseObject(shape).check(
    z.refine((config) => (config.type === undefined) !== (config.module === undefined), {
      error: `Give either "type" (${types.join(", ")}) or "module".`,
    }),
  );
}

const drivers = z.array(plugin(["libvirt", "proxmox", "openstack"]));

// What the options of a driver, a store or the cluster mean is for each of them to check.
const shape = {
  store: plugin(["file", "s3", "postgres", "memory"]),
  pools: z.optional(z.record(z.string(), z.looseObject({}))),
  placement: z.optional(z.unknown()),
  goneHosts: z.optional(z.unknown()),
  fence: z.optional(z.looseObject({ module: text, export: z.optional(text) })),
  imageCache: z.optional(z.unknown()),
  timeouts: z.optional(z.unknown()),
};

export const clusterConfigSchema = fields({ drivers: drivers.check(z.minLength(1)), ...shape });

/** It accepts a whole cluster, so that fleets and allocations can share one configuration. */
export const registryConfigSchema = fields({ drivers: z.optional(drivers), ...shape });
