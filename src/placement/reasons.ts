import { plural } from "../base/text.js";
import { formatSize } from "../base/units.js";
import { labelOf } from "./build-model.js";
import {
  type Demands,
  type Membership,
  type Node,
  RESOURCES,
  type Resource,
  ROUNDING,
  roomOf,
  type Unit,
} from "./model.js";
import { breaksSpread, isSettled, lacksZone, leavesKin } from "./rules.js";
import type { Resources } from "./types.js";

export const NOUNS: Record<Resource, string> = { cpus: "CPU", memoryMiB: "memory", diskGiB: "disk" };

export function amount(resource: Resource, value: number): string {
  const rounded = Math.round(value * 1000) / 1000;
  if (resource === "cpus") return plural(rounded, "vCPU");
  return resource === "memoryMiB" ? formatSize(rounded) : `${rounded}GiB`;
}

/** What `node` lacks to take `size` more. */
export function shortages(node: Node, size: Resources, more = ""): string[] {
  return RESOURCES.flatMap((resource) => {
    const room = roomOf(node.capacity[resource], node[resource]);
    if (size[resource] <= room) return [];
    const free = `${amount(resource, room)} of ${amount(resource, node.capacity[resource])} free`;
    return `not enough ${NOUNS[resource]}: needs ${amount(resource, size[resource])}${more}, has ${free}`;
  });
}

export function excesses(node: Node): string[] {
  return RESOURCES.filter((resource) => node[resource] > node.capacity[resource] + ROUNDING).map(
    (resource) =>
      `${NOUNS[resource]} is overfull: ${amount(resource, node[resource])} assigned of ${amount(resource, node.capacity[resource])}`,
  );
}

function unmetDemands({ pins, labels }: Demands, node: Node): string[] {
  return [
    ...pins.filter((pin) => pin !== node.name).map((pin) => `the VM is pinned to ${pin}`),
    ...labels
      .filter(([label, value]) => labelOf(node.host, label) !== value)
      .map(([label, value]) => `lacks the label ${label}=${value}`),
  ];
}

function spreadReason({ tally, own }: Membership, node: Node): string {
  const { group, zoning } = tally;
  if (own > 1) return `VMs that are kept together are also in group ${group}, which must be spread`;
  if (lacksZone(tally, node)) return `has no ${zoning.label} label, and group ${group} must be spread over it`;
  const zone = zoning.label === undefined ? "" : `${zoning.label} ${labelOf(node.host, zoning.label)} `;
  return `${zone}already has a member of group ${group}, which must be spread`;
}

/** The rules of `unit` that do not hold on `node`, room aside. */
export function brokenRules(unit: Unit, node: Node): string[] {
  const reasons = unmetDemands(unit.demands, node);
  const broken = unit.memberships.find((membership) => breaksSpread(unit, membership, node));
  if (broken) reasons.push(spreadReason(broken, node));
  const partner = leavesKin(unit, node) ? unit.kin.find(isSettled) : undefined;
  if (partner) reasons.push(`the VM is kept together with ${partner.vms[0].name}, on ${partner.node?.name}`);
  return reasons;
}

/** Every reason why `node` cannot take `unit`, in one line, or `undefined` if it can. */
export function refusal(unit: Unit, node: Node): string | undefined {
  const reasons = [
    ...(node.closed === undefined ? [] : [`is ${node.closed}`]),
    ...unit.demands.excluded.flatMap((excluded) =>
      Object.hasOwn(excluded, node.name) ? excluded[node.name] || "is excluded" : [],
    ),
    ...brokenRules(unit, node),
    ...shortages(node, unit, unit.vms.length > 1 ? ` for ${unit.vms.length} VMs kept together` : ""),
  ];
  return reasons.length > 0 ? [...new Set(reasons)].join("; ") : undefined;
}

/** Gives each host's reason. Units that are alike share one answer, since a full cluster may refuse thousands. */
export function refusalsReader(nodes: readonly Node[], otherwise: string): (unit: Unit) => Record<string, string> {
  const known = new Map<Demands, Map<string, Record<string, string>>>();
  return (unit) => {
    const alike = known.get(unit.demands) ?? new Map<string, Record<string, string>>();
    known.set(unit.demands, alike);
    const groups = unit.memberships.flatMap(({ tally }) => (tally.hard ? tally.group : []));
    const key = JSON.stringify([
      unit.cpus,
      unit.memoryMiB,
      unit.diskGiB,
      groups,
      unit.vms[0].together,
      unit.node?.index,
    ]);
    const reasons =
      alike.get(key) ?? Object.fromEntries(nodes.map((node) => [node.name, refusal(unit, node) ?? otherwise]));
    alike.set(key, reasons);
    return reasons;
  };
}
