import { fileURLToPath } from "node:url";
import { createRegistry, memoryStore } from "drover";
import type { ClusterConfig } from "drover/resource";
import { memoryDriver, virtualClock } from "drover/testing";

const POOLS = { lan: { cidr: "192.0.2.0/24" }, vmid: { range: [4000, 4099] } };
const shared: unknown[] = [];

/** What a configuration that names this module gets. */
export default ({ index }: { index: number }): unknown => shared[index];

const pluginFor = (object: unknown) => ({ module: fileURLToPath(import.meta.url), index: shared.push(object) - 1 });

/** Hosts and a store that last between calls, although each call opens its own cluster from `cluster`. */
export function createWorld() {
  const clock = virtualClock();
  const lab = memoryDriver({ hosts: ["a", "b", "c"].map((name) => ({ name, cpus: 32, memory: "64GiB" })), clock });
  const store = memoryStore();
  const cluster: ClusterConfig = { drivers: [pluginFor(lab)], store: pluginFor(store), pools: POOLS };
  const warnings: string[] = [];
  const context = { clock, warn: (message: string) => void warnings.push(message) };
  return { lab, cluster, context, warnings, registry: createRegistry({ store, pools: POOLS, clock }) };
}
