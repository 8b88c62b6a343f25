import ipaddr from "ipaddr.js";
import { sameJson } from "../../../base/json.js";
import type { FloatingIp, Port } from "../api/wire.js";
import { readPortName } from "../labels.js";
import type { Guest } from "../read/found.js";
import { flavorOf, isSameFlavor } from "./choose-flavor.js";
import type { Want } from "./resolved.js";

// The questions that both the plan and its execution ask, so that the two cannot disagree.

export const needsResize = ({ detail }: Guest, { resolved }: Want): boolean =>
  !isSameFlavor(flavorOf(detail.server), resolved.flavor);

export function imageIdOf({ detail: { server, rootVolume } }: Guest): string | undefined {
  return (
    (typeof server.image === "object" ? server.image?.id : rootVolume?.volume_image_metadata?.image_id) ?? undefined
  );
}

/** The field for which the root disk must be made anew, if any. Nova changes these only in a rebuild. */
export function rebuildCause(have: Guest, { vm, mark, resolved }: Want): string | undefined {
  const begun = have.mark?.notes?.rebuild;
  if (begun && have.phase !== "busy" && (have.detail.server.status === "ERROR" || begun !== imageIdOf(have)))
    return "unfinished";
  const isRenamed = have.mark?.image !== undefined && vm.image !== undefined && have.mark.image !== vm.image;
  if (isRenamed && resolved.imageId !== imageIdOf(have)) return "image";
  const { cloudInit } = mark.digests;
  if (have.mark && cloudInit !== undefined && cloudInit !== have.mark.digests.cloudInit) return "cloudInit";
  const { keyPair } = resolved.options;
  return keyPair !== undefined && keyPair !== have.detail.server.key_name ? "keyPair" : undefined;
}

const normal = (address: string): string => ipaddr.parse(address).toNormalizedString();

export const lacksAddress = (port: Port, address: string | undefined): boolean =>
  address !== undefined && !port.fixed_ips.some(({ ip_address }) => normal(ip_address) === normal(address));

export function lacksSecurityGroups(port: Port, { resolved: { securityGroups } }: Want): boolean {
  return !!securityGroups && !sameJson(port.security_groups.toSorted(), securityGroups.map(({ id }) => id).sort());
}

/** The port among `ports` that can be the interface at `position`: one made for it, or an adopted one. */
export function portFor(position: number, ports: readonly Port[], { vm, resolved }: Want, adopted?: Port) {
  const mac = vm.networks?.[position]?.mac;
  const made = ports.filter((port) => readPortName(port)?.position === position);
  return [...made, ...(adopted && !readPortName(adopted) ? [adopted] : [])].find(
    (port) => port.network_id === resolved.networkIds?.[position] && (!mac || port.mac_address.toLowerCase() === mac),
  );
}

/** How a server's ports answer to the declared interfaces. */
export function matchPorts({ detail: { ports }, mark }: Guest, want: Want) {
  const isOurs = (port: Port): boolean => !!mark?.nics.some(({ mac }) => mac === port.mac_address.toLowerCase());
  const { networkIds } = want.resolved;
  if (!networkIds) return { kept: ports.slice(0, mark?.nics.length || 1), surplus: [], isDisruptive: false };
  const recorded = (position: number): Port | undefined =>
    ports.find(({ mac_address }) => mac_address.toLowerCase() === mark?.nics[position]?.mac) ??
    (ports[position] && !isOurs(ports[position]) ? ports[position] : undefined);
  const kept = networkIds.map((_, position) => portFor(position, ports, want, recorded(position)));
  const surplus = ports.filter((port) => !kept.includes(port) && isOurs(port));
  const isReaddressed = kept.some((port, position) => port && lacksAddress(port, want.nics?.[position]?.address));
  return { kept, surplus, isDisruptive: surplus.length > 0 || isReaddressed };
}

export function isWantedFloatingIp(ip: FloatingIp, { resolved: { floatingIp } }: Want): boolean {
  return (
    !!floatingIp && ("id" in floatingIp ? ip.id === floatingIp.id : ip.floating_network_id === floatingIp.networkId)
  );
}
