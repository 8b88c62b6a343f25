import ipaddr from "ipaddr.js";
import { sameJson } from "../../../base/json.js";
import type { Mark } from "../../../model/mark.js";
import type { FloatingIp, Port } from "../api/wire.js";
import { keyDigest, readPortName } from "../labels.js";
import { type Guest, imageIdOf } from "../read/found.js";
import { flavorOf, isSameFlavor } from "./choose-flavor.js";
import type { Want } from "./resolved.js";

// The questions that both the plan and its execution ask, so that the two cannot disagree.

export const needsResize = ({ detail }: Guest, { resolved }: Want): boolean =>
  !isSameFlavor(flavorOf(detail.server), resolved.flavor);

/** The field for which the root disk must be made anew, if any. Nova changes these only in a rebuild. */
export function rebuildCause(have: Guest, { vm, mark, resolved }: Want): string | undefined {
  const begun = have.mark?.notes?.rebuild;
  if (begun && have.phase !== "busy" && (have.detail.server.status === "ERROR" || begun !== imageIdOf(have)))
    return "unfinished";
  const isRenamed = have.mark?.image !== undefined && vm.image !== undefined && have.mark.image !== vm.image;
  if (isRenamed && (resolved.imageId === undefined || resolved.imageId !== imageIdOf(have))) return "image";
  const { cloudInit } = mark.digests;
  if (have.mark && cloudInit !== undefined && cloudInit !== have.mark.digests.cloudInit) return "cloudInit";
  const { keyPair } = resolved.options;
  return keyPair !== undefined && keyPair !== have.detail.server.key_name ? "keyPair" : undefined;
}

/** The metadata that Drover set, and that has left the declared `metadata`. */
export function droppedMetadata({ detail, mark }: Guest, { resolved: { options } }: Want): string[] {
  const [declared, applied] = [options.metadata, mark?.notes?.metadata?.split(",")];
  if (!declared || !applied) return [];
  const keys = Object.keys(detail.server.metadata);
  return keys.filter((key) => !Object.hasOwn(declared, key) && applied.includes(keyDigest(key)));
}

export const isSameAddress = (a: string, b: string): boolean =>
  ipaddr.parse(a).toNormalizedString() === ipaddr.parse(b).toNormalizedString();

export const addressesOf = (port: Port): string[] => port.fixed_ips.map(({ ip_address }) => ip_address);

export const hasAddress = (port: Port, address: string): boolean =>
  addressesOf(port).some((one) => isSameAddress(one, address));

// Neutron keeps an address that it derived from the MAC, whatever it is asked.
function isDerived(address: string): boolean {
  const bytes = ipaddr.parse(address).toByteArray();
  return bytes[11] === 0xff && bytes[12] === 0xfe;
}

/** One of a port's addresses that comes, goes or is replaced. */
export interface Readdressing {
  field: "address" | "ipv6";
  from: string | undefined;
  to: string | undefined;
}

/** A declared address replaces the one that Drover set, or else the only one of its family. Any other stays. */
export function readdress(port: Port, position: number, { nics }: Want, mark: Mark | undefined): Readdressing[] {
  const [nic, prior] = [nics?.[position], mark?.nics[position]];
  const slots = [
    { field: "address", earlier: prior?.address, to: nic?.address },
    { field: "ipv6", earlier: prior?.ipv6?.address, to: nic?.ipv6?.address },
  ] as const;
  const undeclared = addressesOf(port).filter((one) => !slots.some(({ to }) => to && isSameAddress(one, to)));
  return slots.flatMap(({ field, earlier, to }): Readdressing[] => {
    const own = undeclared.find((one) => earlier && isSameAddress(one, earlier));
    if (to === undefined)
      return own && field === "ipv6" && nic?.unset?.includes(field) ? [{ field, from: own, to }] : [];
    if (hasAddress(port, to)) return [];
    const kin = undeclared.filter((one) => one.includes(":") === to.includes(":") && !isDerived(one));
    return [{ field, from: own ?? (kin.length === 1 ? kin[0] : undefined), to }];
  });
}

export function lacksSecurityGroups(port: Port, { resolved: { securityGroups } }: Want): boolean {
  return !!securityGroups && !sameJson(port.security_groups.toSorted(), securityGroups.map(({ id }) => id).sort());
}

/** The port among `ports` that can be the interface at `position`: one made for it, or an adopted one. */
export function portFor(position: number, ports: readonly Port[], { vm, resolved }: Want, adopted?: Port) {
  const mac = vm.networks?.[position]?.mac;
  const made = ports.filter((port) => readPortName(port)?.position === position);
  return [...made, ...(adopted && !readPortName(adopted) ? [adopted] : [])].find(
    (port) => port.network_id === resolved.networks?.[position]?.id && (!mac || port.mac_address.toLowerCase() === mac),
  );
}

/** How a server's ports answer to the declared interfaces. The lists `kept` and `replaced` go by position. */
export function matchPorts({ detail: { ports }, mark }: Guest, want: Want) {
  const isOurs = (port: Port): boolean => !!mark?.nics.some(({ mac }) => mac === port.mac_address.toLowerCase());
  const { networks } = want.resolved;
  if (!networks)
    return { kept: ports.slice(0, mark?.nics.length || 1), replaced: [], surplus: [], isDisruptive: false };
  const recorded = (position: number): Port | undefined =>
    ports.find(({ mac_address }) => mac_address.toLowerCase() === mark?.nics[position]?.mac) ??
    (ports[position] && !isOurs(ports[position]) ? ports[position] : undefined);
  const kept = networks.map((_, position) => portFor(position, ports, want, recorded(position)));
  const surplus = ports.filter((port) => !kept.includes(port) && isOurs(port));
  const replaced = kept.map((port, position) => (port ? undefined : surplus.find((one) => one === recorded(position))));
  const isReaddressed = kept.some((port, position) => port && readdress(port, position, want, mark).length > 0);
  return { kept, replaced, surplus, isDisruptive: surplus.length > 0 || isReaddressed };
}

export function isWantedFloatingIp(ip: FloatingIp, { resolved: { floatingIp } }: Want): boolean {
  return (
    !!floatingIp && ("id" in floatingIp ? ip.id === floatingIp.id : ip.floating_network_id === floatingIp.networkId)
  );
}
