import type { Fleet, VmSpec } from "drover";
import type { MemoryDriver } from "drover/testing";

export const PROBED = { minAvailable: 2, health: { tcp: { port: 80 } } };

export const namesOn = (lab: MemoryDriver, host: string): string[] =>
  lab
    .truth()
    .filter((vm) => vm.host === host)
    .map(({ name }) => name)
    .sort();

export const counts = (lab: MemoryDriver, hosts = "abc"): number[] =>
  [...hosts].map((host) => namesOn(lab, host).length);

/** The lowest and highest value that `measure` has after any change of the truth from now on. */
export function range(lab: MemoryDriver, measure: () => number): { min: number; max: number } {
  const seen = { min: measure(), max: measure() };
  lab.watch(() => Object.assign(seen, { min: Math.min(seen.min, measure()), max: Math.max(seen.max, measure()) }));
  return seen;
}

export const healthy = (lab: MemoryDriver, prefix = "web"): number =>
  lab.truth().filter((vm) => vm.name.startsWith(prefix) && vm.healthy).length;

export const fleetOf = (name: string, count: number, spec: Partial<VmSpec> = {}): Fleet => ({
  name,
  vms: Array.from({ length: count }, (_, index) => ({
    name: `${name}${index + 1}`,
    image: "debian",
    cpus: 1,
    memory: "1GiB",
    ...spec,
  })),
});

export function gather(lab: MemoryDriver, host: string): void {
  for (const { name } of lab.truth()) lab.move(name, host);
}
