import type { Clock } from "../../base/clock.js";
import { type Problem, ValidationError } from "../../base/errors.js";
import { joinPath, parse } from "../../base/schema.js";
import { type Cluster, createCluster } from "../../cluster/cluster.js";
import type { ClusterOptions } from "../../cluster/options.js";
import { Runtime } from "../../cluster/runtime.js";
import { createRegistry, type Registry, type RegistryOptions } from "../../identity/index.js";
import type { Store } from "../../identity/store.js";
import { originOf } from "../../model/origin.js";
import { type ClusterConfig, clusterConfigSchema, type RegistryConfig, registryConfigSchema } from "./config.js";
import { makePlugin } from "./plugins.js";
import { resolveSecrets, type SecretSources } from "./secrets.js";

/** What opening a cluster needs that is not JSON. */
export interface OpenOptions extends SecretSources {
  clock?: Clock;
}

const SUBJECT = "The cluster's configuration";

/** Reads the secrets and makes the plugins. None of them connects before its first use. */
async function instantiate(config: object, options: OpenOptions): Promise<object> {
  const problems: Problem[] = [];
  const {
    drivers,
    store,
    pools = {},
    fence,
    ...rest
  } = (await resolveSecrets(config, options, problems)) as ClusterConfig;
  if (problems.length > 0) throw new ValidationError(SUBJECT, problems);

  const make = (plugin: object, path: string): Promise<unknown> =>
    makePlugin({ ...plugin }).catch((error: unknown) => {
      if (!(error instanceof ValidationError)) throw error;
      for (const it of error.problems) problems.push({ ...it, path: it.path ? joinPath(path, [it.path]) : path });
    });
  const madeDrivers: unknown[] = [];
  for (const [index, driver] of (drivers ?? []).entries()) madeDrivers.push(await make(driver, `drivers[${index}]`));
  const madeStore = await make(store, "store");
  const madeFence = fence && (await make(fence, "fence"));
  const madePools: [string, unknown][] = [];
  for (const [name, pool] of Object.entries(pools)) {
    madePools.push([name, "module" in pool ? await make(pool, `pools.${name}`) : pool]);
  }
  if (problems.length > 0) throw new ValidationError(SUBJECT, problems);
  return {
    ...rest,
    ...(drivers && { drivers: madeDrivers }),
    store: madeStore,
    ...(fence && { fence: madeFence ?? null }),
    pools: Object.fromEntries(madePools),
    ...(options.clock && { clock: options.clock }),
  };
}

const optionsOf = async (config: ClusterConfig, options: OpenOptions): Promise<ClusterOptions> =>
  (await instantiate(parse(clusterConfigSchema, config, SUBJECT), options)) as ClusterOptions;

/**
 * Makes a cluster from JSON alone, reading its secrets now. Close it when you are done.
 *
 * @example
 * ```ts
 * import { openCluster } from "drover/resource";
 *
 * await using cluster = await openCluster({
 *   drivers: [{ type: "proxmox", endpoints: ["pve1.example.com"], token: { env: "PVE_TOKEN" } }],
 *   store: { type: "file", path: ".drover" },
 * });
 * ```
 */
export async function openCluster(config: ClusterConfig, options: OpenOptions = {}): Promise<Cluster> {
  try {
    return createCluster(await optionsOf(config, options));
  } catch (error) {
    const origin = originOf(config);
    if (!origin || !(error instanceof ValidationError)) throw error;
    throw new ValidationError(SUBJECT, error.problems, error.code, (path) => `${origin.locate(path)}: ${path}`);
  }
}

async function thenClose<T>(opened: { close?(): Promise<void> }, work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } finally {
    // A connection that ends badly must not cost the host the state of work that is done.
    await opened.close?.().catch(() => {});
  }
}

export async function withCluster<T>(
  config: ClusterConfig,
  options: OpenOptions,
  work: (cluster: Cluster) => Promise<T>,
): Promise<T> {
  const cluster = await openCluster(config, options);
  return thenClose(cluster, () => work(cluster));
}

export async function withRuntime<T>(
  config: ClusterConfig,
  options: OpenOptions,
  work: (runtime: Runtime) => Promise<T>,
): Promise<T> {
  const runtime = new Runtime(await optionsOf(config, options));
  return thenClose(runtime, () => work(runtime));
}

/** Opens only the store and the pools, so that no driver's secret is needed. */
export async function withRegistry<T>(
  config: RegistryConfig,
  options: OpenOptions,
  work: (registry: Registry, store: Store) => Promise<T>,
): Promise<T> {
  const { store, pools } = parse(registryConfigSchema, config, SUBJECT);
  const made = (await instantiate({ store, pools }, options)) as RegistryOptions;
  return thenClose(made.store, () => work(createRegistry(made), made.store));
}
