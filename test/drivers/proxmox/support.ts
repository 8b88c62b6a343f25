import { type Clock, type ClusterOptions, createCluster, type Fleet, memoryStore, type VmSpec } from "drover";
import { type ProxmoxOptions, proxmox } from "drover/proxmox";
import { expect, onTestFinished } from "vitest";
import { defineClock, systemClock } from "../../../src/base/clock.js";
import { type StandInOptions, startProxmox } from "../../lab/proxmox/index.js";

export const SSH_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIP+/exampleexampleexampleexampleexample0 ops at example";

const SPEED = 100;

/** A virtual clock does not wait for sockets, so this one merely runs fast, and jumps when it is told to. */
function fastClock(): Clock & { skip(ms: number): void } {
  const start = Date.now();
  const timers = new Set<() => void>();
  let skippedMs = 0;
  const now = (): number => start + skippedMs + (Date.now() - start) * SPEED;
  const clock = defineClock(now, (ms, callback, options) => {
    const at = now() + ms;
    let cancel = (): void => {};
    const arm = (): void => {
      cancel();
      cancel = systemClock.setTimer(Math.max(0, at - now()) / SPEED, () => timers.delete(arm) && callback(), options);
    };
    timers.add(arm);
    arm();
    return () => timers.delete(arm) && cancel();
  });
  function skip(ms: number): void {
    skippedMs += ms;
    for (const arm of timers) arm();
  }
  return { ...clock, skip };
}

// Long enough on the fast clock that a loaded machine never reaches them.
const TIMEOUTS = { read: "10d", write: "10d", busy: "10d", lock: "10d", lease: "10d" };

export const POOLS = {
  lan: { cidr: "192.0.2.0/24", gateway: "192.0.2.1", range: ["192.0.2.100", "192.0.2.250"] },
} as const;

/** A stand-in and a cluster on it. At the test's end, the stand-in must have refused no request as malformed. */
export async function lab(standIn: StandInOptions = {}, driver: Partial<ProxmoxOptions> = {}) {
  const clock = fastClock();
  const pve = await startProxmox({ clock, taskMs: 0, lagMs: 36_000_000, lockTimeoutMs: 100_000, ...standIn });
  const closing: (() => Promise<void>)[] = [];
  onTestFinished(async () => {
    await Promise.all(closing.map((close) => close()));
    await pve.stop();
    expect(pve.violations).toEqual([]);
  });
  const newDriver = (overrides: Partial<ProxmoxOptions> = {}) =>
    proxmox({ ...pve.options, vmids: [4000, 4099], waitTimeout: "10d", ...driver, ...overrides });

  /** Another runner: a driver of its own and, unless one is given, a new store. */
  function open(overrides: Partial<ProxmoxOptions> = {}, options: Partial<ClusterOptions> = {}) {
    const drivers = options.drivers ?? [newDriver(overrides)];
    const opened = createCluster({
      drivers,
      store: memoryStore(),
      pools: POOLS,
      clock,
      timeouts: TIMEOUTS,
      ...options,
    });
    closing.push(() => opened.close());
    return opened;
  }
  const store = memoryStore();
  const cluster = open({}, { store });

  /** Applies, and checks that nothing is left to do or left over. */
  async function reach(fleet: Fleet, allowDataLoss = false, runner = cluster) {
    const { vms } = await runner.apply(fleet, { allowDataLoss });
    expect(await runner.plan(fleet)).toMatchObject({ steps: [], blocked: [] });
    expect(pve.orphans()).toEqual([]);
    return vms;
  }
  const writes = () => pve.requests.filter((request) => request.writes);

  /** A signal that ends its runner at the first request to this path, which then has no effect. */
  function crashAt(ending: string): AbortSignal {
    const crash = new AbortController();
    const stop = pve.intercept(({ path, writes }) => {
      if (!writes || !path.endsWith(ending)) return undefined;
      stop();
      crash.abort();
      return "drop-before";
    });
    return crash.signal;
  }
  return { pve, clock, store, cluster, open, newDriver, reach, writes, crashAt };
}

/** A fleet of one VM named `db`. */
export const one = (spec: Partial<VmSpec> = {}): Fleet => ({
  name: "shop",
  vms: [{ name: "db", image: "debian-12", cpus: 2, memory: "2GiB", ...spec }],
});

export const group = (count: number, vm: Omit<VmSpec, "name"> = {}, name = "web"): Fleet => ({
  name,
  groups: [{ name, count, vm: { image: "debian-12", cpus: 1, memory: "1GiB", ...vm } }],
});

/** A VM with everything that must last: a kept disk, a disk that is not kept, and an address from a pool. */
export const STATEFUL = {
  disks: [
    { name: "data", size: "10GiB", keep: true },
    { name: "cache", size: "512MiB" },
  ],
  networks: [{ network: "vmbr0", pool: "lan" }],
  cloudInit: { user: "ops", sshKeys: [SSH_KEY] },
} satisfies Partial<VmSpec>;

export const pathsOf = (error: { problems: { path: string }[] }): string[] =>
  error.problems.map(({ path }) => path).sort();
