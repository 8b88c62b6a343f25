// One runner in a process of its own. It takes a job as JSON, and prints a line of JSON for each result.
import { once } from "node:events";
import pLimit from "p-limit";
import { type NetboxSettings, netboxPool } from "../../../examples/netbox-pool.js";
import { createRegistry } from "../../../src/identity/index.js";
import { openStore, type Place } from "./open-store.js";

export interface Job {
  task: "allocate" | "takeDirectly" | "count" | "hold";
  place: Place;
  keys?: string[];
  /** Without it, the pool is a subnet. */
  ipam?: NetboxSettings;
  lease?: string;
  /** Stays alive after its task, so that a late kill still finds it. */
  isVictim?: boolean;
}

const { task, place, keys = [], ipam, lease, isVictim }: Job = JSON.parse(process.argv[2]!);
const store = openStore(place);
const lan = ipam ? netboxPool(ipam) : { cidr: "198.18.0.0/16" };
const registry = createRegistry({ store, lease, pools: { lan } });
const print = (...result: unknown[]): void => console.log(JSON.stringify(result));

const tasks: Record<Job["task"], () => Promise<unknown>> = {
  allocate: () => pLimit(4).map(keys, async (key) => print(key, await registry.allocate("lan", key))),

  async takeDirectly() {
    for (const key of keys) print(key, await netboxPool(ipam!).take(key, { signal: AbortSignal.timeout(120_000) }));
  },

  /** Adds one for each key, and prints the numbers that it wrote. */
  async count() {
    for (let written = 0; written < keys.length; ) {
      const entry = await store.get("counter");
      const next = Number(entry?.value ?? 0) + 1;
      if (await store.compareAndSwap("counter", entry?.version, next)) print(String(next), keys[written++]);
    }
  },

  /** Holds the lock until a line comes in. */
  hold: () =>
    registry
      .withLock("firewall", async ({ assertHeld }) => {
        print("held", process.pid);
        await once(process.stdin, "data");
        assertHeld();
        print("wrote");
      })
      .catch((error) => print("failed", error.code)),
};

// All runners load their clients first and then start together, so that they really race.
await store.get("warm-up");
print("ready");
await once(process.stdin, "data");
await tasks[task]();
if (!isVictim) process.stdin.destroy();
await store.close?.();
