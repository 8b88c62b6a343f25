import { type Clock, systemClock } from "../base/clock.js";
import { DroverError } from "../base/errors.js";
import { shared } from "../base/signals.js";
import { linkSignals } from "../base/wait.js";
import type { Driver } from "../drivers/driver.js";
import type { Locks } from "../identity/locks/locks.js";
import { describeSubnet, readPools } from "../identity/pools/definitions.js";
import { openRegistry } from "../identity/registry.js";
import type { Registry } from "../identity/registry-types.js";
import type { Store } from "../identity/store.js";
import type { Pools } from "../plan/fleet/recipe.js";
import { type Books, openBooks } from "./books.js";
import { Events } from "./events.js";
import { Permits } from "./execute/permits.js";
import type { Journal } from "./history/journal.js";
import { type ClusterOptions, readSettings, type Settings } from "./options.js";
import { Routes } from "./routes.js";

/** All that a cluster's operations share, from `createCluster` to `close`. */
export class Runtime {
  readonly settings: Settings;
  readonly drivers: ReadonlyMap<string, Driver>;
  readonly store: Store;
  readonly registry: Registry;
  readonly locks: Locks;
  readonly books: Books;
  readonly pools: Pools;
  readonly clock: Clock;
  readonly events = new Events();
  readonly routes = new Routes();
  /** The entry in the history of the call that this runtime serves, if it has one. */
  readonly journal?: Journal;
  private readonly permits = new Map<string, Permits>();
  private readonly closing = linkSignals();
  private readonly running = new Set<Promise<unknown>>();
  private closed: Promise<void> | undefined;

  constructor(options: ClusterOptions) {
    this.settings = readSettings(options);
    const { drivers, store, pools = {}, clock = systemClock, timeouts } = options;
    this.drivers = new Map(drivers.map((driver) => [driver.name, driver]));
    this.clock = clock;
    const opened = openRegistry({ store, pools, clock, lease: timeouts?.lease });
    this.store = opened.store;
    this.registry = opened.registry;
    this.locks = opened.locks;
    this.books = openBooks(this.store);
    this.pools = new Map([...readPools(pools).pools].map(([name, pool]) => [name, describeSubnet(pool)]));
  }

  /** The same runtime, for one call. */
  withJournal(journal: Journal): Runtime {
    return Object.create(this, { journal: { value: journal } });
  }

  driver(name: string): Driver {
    const driver = this.drivers.get(name);
    if (!driver) throw new DroverError("not-found", `The cluster has no driver "${name}". Add it back.`);
    return driver;
  }

  permitsOf(name: string): Permits {
    const permits = this.permits.get(name) ?? new Permits(this.driver(name).traits.concurrency);
    this.permits.set(name, permits);
    return permits;
  }

  /** Runs an operation with a signal that also fires on `close`, which then waits for it. */
  async track<T>(signal: AbortSignal | undefined, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    if (this.closing.signal.aborted) throw new DroverError("closed", "The cluster is closed. Create a new one.");
    const link = linkSignals(shared(signal), this.closing.signal);
    const operation = work(link.signal);
    this.running.add(operation);
    try {
      return await operation;
    } finally {
      this.running.delete(operation);
      link.release();
      // Ends reads that a failed operation has left behind.
      link.abort();
    }
  }

  close(): Promise<void> {
    this.closed ??= this.shutDown();
    return this.closed;
  }

  private async shutDown(): Promise<void> {
    this.closing.abort(
      new DroverError("closed", "The cluster was closed during the operation. Run it again to finish."),
    );
    await Promise.allSettled(this.running);
    const parts = [...this.drivers.values(), this.routes, this.store];
    const endings = await Promise.allSettled(parts.map(async (part) => part.close?.()));
    for (const ending of endings) if (ending.status === "rejected") throw ending.reason;
  }
}
