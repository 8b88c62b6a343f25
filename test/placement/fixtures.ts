import type { Move, Placement, PlacementHost, PlacementVm, Snapshot } from "drover/placement";

export const host = (name: string, rest: Partial<PlacementHost> = {}): PlacementHost => ({
  name,
  cpus: 16,
  memoryMiB: 16_384,
  diskGiB: 100,
  ...rest,
});

export const vm = (name: string, rest: Partial<PlacementVm> = {}): PlacementVm => ({
  name,
  cpus: 1,
  memoryMiB: 1024,
  diskGiB: 1,
  ...rest,
});

export const hostsNamed = (names: string, rest: Partial<PlacementHost> = {}): PlacementHost[] =>
  [...names].map((name) => host(name, rest));

export const many = (prefix: string, count: number, rest: Partial<PlacementVm> = {}): PlacementVm[] =>
  Array.from({ length: count }, (_, index) => vm(`${prefix}${index + 1}`, rest));

export const hostsOf = ({ assignments }: Placement): string => assignments.map(({ host }) => host).join("");

export function afterMoves({ hosts, vms }: Snapshot, moves: readonly Pick<Move, "name" | "to">[]): Snapshot {
  const moved = new Map(moves.map(({ name, to }) => [name, to]));
  return { hosts, vms: vms.map((vm) => ({ ...vm, host: moved.get(vm.name) ?? vm.host })) };
}

export const afterPlacing = (snapshot: Snapshot, { assignments }: Placement): Snapshot =>
  afterMoves(
    snapshot,
    assignments.map(({ name, host }) => ({ name, to: host })),
  );

export const countsOf = ({ hosts, vms }: Snapshot): number[] =>
  hosts.map(({ name }) => vms.filter((vm) => vm.host === name).length);
