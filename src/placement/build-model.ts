import type { Spread } from "../base/spread.js";
import {
  type Demands,
  type Membership,
  type Model,
  type Node,
  put,
  RESOURCES,
  type Tally,
  type Unit,
  type Zoning,
} from "./model.js";
import type { ConstraintOptions, PlacementHost, PlacementVm, Snapshot } from "./types.js";

const NONE: readonly never[] = [];

function remember<Key, Value>(known: Map<Key, Value>, key: Key, make: () => Value): Value {
  let value = known.get(key);
  if (value === undefined) {
    value = make();
    known.set(key, value);
  }
  return value;
}

export function labelOf({ labels }: PlacementHost, label: string): string | undefined {
  return labels && Object.hasOwn(labels, label) ? labels[label] : undefined;
}

function toNode(host: PlacementHost, index: number, { overcommit, reserve }: ConstraintOptions): Node {
  const capacity = {
    cpus: Math.max(0, host.cpus - (reserve?.cpus ?? 0)) * (overcommit?.cpus ?? 1),
    memoryMiB: Math.max(0, host.memoryMiB - (reserve?.memoryMiB ?? 0)) * (overcommit?.memory ?? 1),
    diskGiB: Math.max(0, host.diskGiB - (reserve?.diskGiB ?? 0)) * (overcommit?.disk ?? 1),
  };
  const closed = host.cordoned ? "cordoned" : undefined;
  return { index, name: host.name, host, capacity, closed, units: [], cpus: 0, memoryMiB: 0, diskGiB: 0 };
}

function toZoning(nodes: readonly Node[], label: string | undefined): Zoning {
  const zones = new Map<string, number>();
  const zoneOf = nodes.map(({ host, index }) => {
    const value = label === undefined ? undefined : labelOf(host, label);
    return value === undefined ? index : remember(zones, value, () => index);
  });
  return { label, zoneOf, openZones: new Set(zoneOf.filter((_, index) => !nodes[index]?.closed)) };
}

/** For each group that is spread, the memberships of one of its VMs. The first is always over hosts. */
function tallyGroups(vms: readonly PlacementVm[], nodes: readonly Node[], fallback: Spread): Map<string, Membership[]> {
  const zonings = new Map<string | undefined, Zoning>();
  const groups = new Map<string, Membership[]>();
  const join = (group: string, label: string | undefined, hard: boolean): void => {
    const memberships: readonly Membership[] = groups.get(group) ?? NONE;
    let tally = memberships.find((known) => known.tally.zoning.label === label)?.tally;
    if (!tally) {
      const zoning = remember(zonings, label, () => toZoning(nodes, label));
      tally = { group, zoning, hard: false, members: 0, limit: Number.POSITIVE_INFINITY, counts: new Map() };
      groups.set(group, memberships.concat({ tally, own: 1 }));
    }
    tally.members++;
    if (hard) {
      tally.hard = true;
      tally.limit = 1;
    }
  };
  for (const { group, spread = fallback, spreadOver } of vms) {
    if (group == null || spread === "none") continue;
    join(group, undefined, spread === "require");
    if (spreadOver != null) join(group, spreadOver, spread === "require");
  }
  return groups;
}

function mergeMemberships(all: readonly Membership[]): Membership[] {
  const merged = new Map<Tally, Membership>();
  for (const { tally } of all) remember(merged, tally, () => ({ tally, own: 0 })).own++;
  return [...merged.values()];
}

/** Gives equal demands as one object, so that placing can treat their units as a run. */
function demandsReader(): (vms: readonly PlacementVm[]) => Demands {
  const plain: Demands = { pins: NONE, labels: NONE, excluded: NONE };
  const known = new Map<string, Demands>([["[[],[],[]]", plain]]);
  const ids = new Map<object, number>();
  const idOf = (excluded: object): number =>
    remember(ids, excluded, () => Object.keys(excluded).length && ids.size + 1);
  return (vms) => {
    if (vms.every((vm) => vm.pin == null && !vm.hostLabels && !vm.excluded)) return plain;
    const pins = vms.flatMap((vm) => vm.pin ?? []);
    const labels = vms.flatMap((vm) => Object.entries(vm.hostLabels ?? {}));
    const excluded = vms.flatMap((vm) => (vm.excluded && idOf(vm.excluded) ? [vm.excluded] : []));
    return remember(known, JSON.stringify([pins, labels, excluded.map(idOf)]), () => ({ pins, labels, excluded }));
  };
}

function bundle(vms: readonly PlacementVm[]): Unit["vms"][] {
  if (vms.every((vm) => vm.together == null)) return vms.map((vm) => [vm]);
  const bundles: [PlacementVm, ...PlacementVm[]][] = [];
  const open = new Map<string, PlacementVm[]>();
  for (const vm of vms) {
    const key = vm.together == null ? undefined : JSON.stringify([vm.together, vm.host]);
    const known = key === undefined ? undefined : open.get(key);
    if (known) known.push(vm);
    else {
      const fresh: [PlacementVm] = [vm];
      bundles.push(fresh);
      if (key !== undefined) open.set(key, fresh);
    }
  }
  return bundles;
}

function linkKin(units: readonly Unit[]): void {
  const families = new Map<string, Unit[]>();
  for (const unit of units) {
    const { together } = unit.vms[0];
    if (together != null) remember(families, together, () => []).push(unit);
  }
  for (const family of families.values())
    for (const unit of family) unit.kin = family.filter((other) => other !== unit);
}

/** The working copy of a snapshot that has passed validation. */
export function buildModel(snapshot: Snapshot, options: ConstraintOptions & { drain?: readonly string[] }): Model {
  const nodes = snapshot.hosts.map((host, index) => toNode(host, index, options));
  const nodeByName = new Map(nodes.map((node) => [node.name, node]));
  const drained = new Set(options.drain);
  const typical = { cpus: 0, memoryMiB: 0, diskGiB: 0 };
  for (const node of nodes) {
    if (drained.has(node.name)) node.closed = "being drained";
    for (const resource of RESOURCES) typical[resource] += node.capacity[resource];
  }
  for (const resource of RESOURCES) typical[resource] /= Math.max(1, nodes.length);

  const groups = tallyGroups(snapshot.vms, nodes, options.spread ?? "prefer");
  const membershipsOf = ({ group }: PlacementVm): readonly Membership[] => (group != null && groups.get(group)) || NONE;
  const demandsOf = demandsReader();
  const units = bundle(snapshot.vms).map((vms) => {
    const [first] = vms;
    const unit: Unit = {
      vms,
      cpus: 0,
      memoryMiB: 0,
      diskGiB: 0,
      demands: demandsOf(vms),
      memberships: vms.length === 1 ? membershipsOf(first) : mergeMemberships(vms.flatMap(membershipsOf)),
      kin: NONE,
      movable: vms.every((vm) => vm.movable !== false),
      node: undefined,
    };
    for (const vm of vms) {
      unit.cpus += vm.cpus;
      unit.memoryMiB += vm.memoryMiB;
      unit.diskGiB += vm.diskGiB;
    }
    if (first.host != null) put(unit, nodeByName.get(first.host));
    return unit;
  });
  linkKin(units);
  return { nodes, nodeByName, units, typical };
}
