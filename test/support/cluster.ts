import { type ClusterOptions, createCluster, type Fleet, type GroupSpec, memoryStore } from "drover";
import { type MemoryDriverOptions, memoryDriver, virtualClock } from "drover/testing";

export const pools = {
  lan: { cidr: "192.0.2.0/24", gateway: "192.0.2.1", range: ["192.0.2.100", "192.0.2.199"] },
} as const;

/** Three equal hosts on a virtual clock. `open` makes a further runner, by default on the same store. */
export function setUp(driver: Partial<MemoryDriverOptions> = {}, options: Partial<ClusterOptions> = {}) {
  const clock = virtualClock();
  const hosts = ["a", "b", "c"].map((name) => ({ name, cpus: 16, memory: "64GiB" }));
  const lab = memoryDriver({ hosts, clock, ...driver });
  const store = memoryStore();
  const open = (more: Partial<ClusterOptions> = {}) =>
    createCluster({ drivers: [lab], store, pools, clock, ...options, ...more });
  const writes: string[] = [];
  lab.intercept((call, next) => {
    if (call.writes) writes.push(`${call.op} ${call.vm}`);
    return next();
  });
  const vm = (name: string) => lab.truth().find((it) => it.name === name)!;
  return { clock, lab, store, open, cluster: open(), writes, vm };
}

export const small = { image: "debian", cpus: 1, memory: "1GiB", networks: [{ network: "br0", pool: "lan" }] };

export const webFleet = (group: Partial<GroupSpec> = {}): Fleet => ({
  name: "shop",
  groups: [{ name: "web", ...(group.members ? {} : { count: 6 }), ...group, vm: { ...small, ...group.vm } }],
});

export const vmFleet = (...vms: NonNullable<Fleet["vms"]>): Fleet => ({ name: "shop", defaults: small, vms });

export const actions = ({ steps }: { steps: { action: string; key: string }[] }) =>
  steps.map(({ action, key }) => `${action} ${key}`);

/** The error that a call rejects with. */
export const failure = (call: Promise<unknown>) =>
  call.then(
    () => Promise.reject(new Error("The call did not fail.")),
    (error) => error,
  );
