import type { PlacementHost, PlacementVm, Snapshot } from "drover/placement";

/** [weight, vCPUs, GiB of memory]: general, CPU-heavy and memory-heavy shapes. */
const SHAPES = [
  [14, 1, 2],
  [10, 1, 4],
  [18, 2, 4],
  [16, 2, 8],
  [6, 2, 16],
  [8, 4, 4],
  [12, 4, 16],
  [5, 4, 32],
  [5, 8, 16],
  [4, 8, 32],
  [2, 16, 64],
] as const;

function xorshift(seed: number): () => number {
  let state = Math.imul(seed, 2654435761) >>> 0 || 1;
  const next = (): number => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) / 2 ** 32;
  };
  for (let round = 0; round < 16; round++) next();
  return next;
}

function pick<T>(random: () => number, items: readonly T[], weightOf: (item: T) => number): T {
  let rest = random() * items.reduce((sum, item) => sum + weightOf(item), 0);
  for (const item of items) {
    rest -= weightOf(item);
    if (rest < 0) return item;
  }
  throw new Error("No host has room: use more VMs for each host.");
}

const numbered = (prefix: string, index: number): string => prefix + String(index).padStart(5, "0");

/** VMs without hosts, 30% of them in groups of three, and hosts that they would fill to about `load`. Disk never binds. */
export function emptyCluster(hostCount: number, vmCount: number, random = xorshift(1), load = 0.6): Snapshot {
  const vms = Array.from({ length: vmCount }, (_, index): PlacementVm => {
    const [, cpus, gib] = pick(random, SHAPES, ([weight]) => weight);
    const group = index < Math.floor(vmCount / 10) * 3 ? numbered("g", Math.floor(index / 3)) : undefined;
    return { name: numbered("vm", index), cpus, memoryMiB: gib * 1024, diskGiB: 10 * cpus, host: undefined, group };
  });
  const scales = Array.from({ length: hostCount }, (_, index) => (index % 4 === 3 ? 1.5 : 1));
  const units = scales.reduce((sum, scale) => sum + scale, 0);
  const base = (resource: "cpus" | "memoryMiB", step: number): number =>
    Math.ceil(vms.reduce((sum, vm) => sum + vm[resource], 0) / load / units / step) * step;
  const [cpus, memoryMiB] = [base("cpus", 2), base("memoryMiB", 8192)];
  const hosts = scales.map(
    (scale, index): PlacementHost => ({
      name: numbered("h", index),
      cpus: cpus * scale,
      memoryMiB: memoryMiB * scale,
      diskGiB: 100_000,
    }),
  );
  return { hosts, vms };
}

/** A valid but uneven cluster: each host draws an attraction, and VMs land in proportion to it. */
export function skewedCluster(hostCount: number, vmCount: number, seed: number, load = 0.6): Snapshot {
  const random = xorshift(seed);
  const { hosts, vms } = emptyCluster(hostCount, vmCount, random, load);
  const slots = hosts.map((host) => ({
    host,
    pull: 0.02 + random() ** 2,
    cpus: 0,
    memoryMiB: 0,
    groups: new Set<unknown>(),
  }));
  for (const vm of vms.toSorted((a, b) => b.memoryMiB - a.memoryMiB)) {
    const open = slots.filter(
      ({ host, cpus, memoryMiB, groups }) =>
        cpus + vm.cpus <= host.cpus * 0.95 &&
        memoryMiB + vm.memoryMiB <= host.memoryMiB * 0.95 &&
        !groups.has(vm.group),
    );
    const slot = pick(random, open, ({ pull }) => pull);
    slot.cpus += vm.cpus;
    slot.memoryMiB += vm.memoryMiB;
    if (vm.group) slot.groups.add(vm.group);
    vm.host = slot.host.name;
  }
  return { hosts, vms };
}
