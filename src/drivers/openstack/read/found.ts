import { DroverError } from "../../../base/errors.js";
import type { Mark } from "../../../model/mark.js";
import type { Found, FoundDisk, FoundNic } from "../../observed.js";
import type { FloatingIp, Port, Server, Volume } from "../api/wire.js";
import { decodeDescription } from "../description.js";
import { diskName, isKept, isLabel, labelOf, markIn, readPortName, UID } from "../labels.js";
import { attachmentsOf, bootsFromVolume, conditionOf, hostOf } from "./server-state.js";

/** What hangs on servers, as Neutron and Cinder list it. */
export interface Parts {
  ports: Port[];
  floatingIps: FloatingIp[];
  volumes: Volume[];
  /** By network id. */
  networkNames: Record<string, string>;
}

/** One VM's share of the parts. Its ports are in the order of its interfaces. */
export interface Detail extends Parts {
  server?: Server;
  rootVolume?: Volume | undefined;
}

export type Guest = Found<Detail & { server: Server }>;

export const isGuest = (found: Found<Detail>): found is Guest => found.detail.server !== undefined;

export function asGuest(found: Found<Detail>): Guest {
  if (isGuest(found)) return found;
  throw new DroverError("not-found", `${found.name} has no server. Apply its fleet to make one.`);
}

export const isAttached = (volume: Volume, server: Server): boolean =>
  attachmentsOf(server).some(({ id }) => id === volume.id);

const toDisk = (volume: Volume): FoundDisk => ({ name: diskName(volume), id: volume.id, sizeMiB: volume.size * 1024 });

export function imageIdOf({ detail: { server, rootVolume } }: Guest): string | undefined {
  const id = typeof server.image === "object" ? server.image?.id : rootVolume?.volume_image_metadata?.image_id;
  return id ?? undefined;
}

/** The ids of the attached volumes that are neither the root disk nor a disk that Drover can name. */
export const unnamedVolumeIds = ({ detail: { server, rootVolume, volumes } }: Guest): string[] =>
  attachmentsOf(server).flatMap(({ id }) => ([rootVolume, ...volumes].some((one) => one?.id === id) ? [] : id));

/** Nova's name for the network of each MAC, in the order in which it lists them. */
export function networksByMac(server: Server): Map<string, string> {
  return new Map(
    Object.entries(server.addresses).flatMap(([network, addresses]) =>
      addresses.map((address): [string, string] => [address["OS-EXT-IPS-MAC:mac_addr"] ?? "", network]),
    ),
  );
}

function orderPorts(server: Server, ports: readonly Port[], mark: Mark | undefined): Port[] {
  const macs = [...(mark?.nics.map(({ mac }) => mac) ?? []), ...networksByMac(server).keys()];
  const rank = (port: Port): number => {
    const listed = macs.indexOf(port.mac_address);
    return readPortName(port)?.position ?? (listed < 0 ? macs.length : listed + 0.5);
  };
  return ports.toSorted((a, b) => rank(a) - rank(b) || a.id.localeCompare(b.id));
}

function toNic(port: Port, { floatingIps, networkNames }: Parts): FoundNic {
  const fixed = port.fixed_ips.map(({ ip_address }) => ip_address);
  const floating = floatingIps.filter(({ port_id }) => port_id === port.id).map((ip) => ip.floating_ip_address);
  return {
    network: networkNames[port.network_id] || port.network_id,
    mac: port.mac_address.toLowerCase(),
    addresses: [...fixed.toSorted((a, b) => Number(a.includes(":")) - Number(b.includes(":"))), ...floating],
  };
}

function isDataDisk(volume: Volume, server: Server, mark: Mark | undefined): boolean {
  const [name, uid] = [diskName(volume), volume.metadata[UID]];
  if (!name) return false;
  // One without a uid was disowned, or named by hand so that it can be adopted.
  if (isAttached(volume, server)) return !uid || uid === mark?.uid;
  return uid === mark?.uid && volume.attachments.length === 0 && !!mark?.disks.some((disk) => disk.name === name);
}

const isRootOf = (volume: Volume, server: Server): boolean =>
  volume.attachments.some(({ server_id, device }) => server_id === server.id && /\/[a-z]+da$/.test(device ?? ""));

/** Of two volumes with one name, left by a lost reply, the one in use counts, and else the older. */
export function onePerName(volumes: readonly Volume[]): Volume[] {
  const ranked = volumes.toSorted(
    (a, b) => b.attachments.length - a.attachments.length || `${a.created_at}`.localeCompare(`${b.created_at}`),
  );
  const chosen = ranked.filter((one) => ranked.find((other) => diskName(other) === diskName(one)) === one);
  return chosen.sort((a, b) => diskName(a).localeCompare(diskName(b)));
}

/** `parts` may be the detail of an earlier description, which has the root volume apart from the others. */
export function describeServer(server: Server, parts: Omit<Detail, "server">): Guest {
  const marked = markIn(server.metadata);
  const { mark } = marked;
  const attached = parts.ports.filter(({ device_id }) => device_id === server.id);
  const ports = orderPorts(server, attached, mark);
  const floatingIps = parts.floatingIps.filter(({ port_id }) => ports.some(({ id }) => id === port_id));
  const volumes = onePerName(parts.volumes.filter((volume) => isDataDisk(volume, server, mark)));
  const root = parts.volumes.find((volume) => isRootOf(volume, server)) ?? parts.rootVolume;
  const rootVolume = bootsFromVolume(server) ? root : undefined;
  const rootGiB = bootsFromVolume(server) ? rootVolume?.size : server.flavor?.disk;

  const condition = conditionOf(server);
  const loose = volumes.find((volume) => !isAttached(volume, server));
  const unfinished = mark?.notes?.rebuild ? "a rebuild" : loose && `its disk ${diskName(loose)} is detached`;
  return {
    id: server.id,
    name: server.name ?? server.id,
    host: hostOf(server),
    ...condition,
    ...(condition.phase === "settled" && unfinished && { phase: "partial", reason: unfinished }),
    ...marked,
    cpus: server.flavor?.vcpus ?? 0,
    memoryMiB: server.flavor?.ram ?? 0,
    hostDiskMiB: 0,
    flavor: server.flavor?.original_name,
    rootDiskMiB: rootGiB ? rootGiB * 1024 : undefined,
    description: decodeDescription(server.description),
    tags: server.tags.filter((tag) => !isLabel(tag)).sort(),
    disks: volumes.map(toDisk),
    nics: ports.map((port) => toNic(port, parts)),
    detail: { server, ports, floatingIps, volumes, rootVolume, networkNames: parts.networkNames },
  };
}

/** What is left of a uid that has no server, if anything. What some other server now uses is not part of it. */
export function describeLeftovers(uid: string, parts: Parts): Found<Detail> | undefined {
  const ports = parts.ports.filter((port) => port.description === labelOf(uid) && !port.device_id);
  const floatingIps = parts.floatingIps.filter(
    ({ description, port_id }) => description === labelOf(uid) && (!port_id || ports.some(({ id }) => id === port_id)),
  );
  const volumes = parts.volumes.filter(
    (volume) => volume.metadata[UID] === uid && (volume.attachments.length === 0 || isKept(volume)),
  );
  const first = volumes[0] ?? ports[0] ?? floatingIps[0];
  if (!first) return undefined;

  const marks = volumes.map(({ metadata }) => markIn(metadata));
  const newest = marks.toSorted((a, b) => (b.mark?.generation ?? -1) - (a.mark?.generation ?? -1));
  const marked = newest.find(({ mark, unreadableMark }) => mark ?? unreadableMark);
  const status: Pick<Found, "phase" | "reason" | "remnantOf"> = !marked
    ? { phase: "remnant", remnantOf: uid }
    : volumes.every(isKept) && ports.length + floatingIps.length === 0
      ? { phase: "retained" }
      : { phase: "partial", reason: "it has no server" };
  return {
    id: marked?.mark?.id ?? first.id,
    name: marked?.mark?.key ?? labelOf(uid),
    host: null,
    state: "stopped",
    ...status,
    ...marked,
    ...{ cpus: 0, memoryMiB: 0, hostDiskMiB: 0, tags: [], nics: [] },
    disks: onePerName(volumes).map(toDisk),
    detail: { ports, floatingIps, volumes, networkNames: {} },
  };
}
