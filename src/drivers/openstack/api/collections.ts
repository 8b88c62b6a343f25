import * as z from "zod/mini";
import type { Api, Collection, Query } from "./api.js";
import { tolerate } from "./errors.js";
import * as wire from "./wire.js";

const collection = <T>(service: Collection<T>["service"], path: string, schema: z.ZodMiniType<T>): Collection<T> => ({
  service,
  path,
  key: path.replace(/^\/|\/detail$/g, "").replace("-", "_"),
  schema,
});

export const SERVERS = collection("compute", "/servers/detail", wire.serverSchema);
export const SERVER_IDS = collection("compute", "/servers", wire.idSchema);
export const FLAVORS = collection("compute", "/flavors/detail", wire.flavorSchema);
export const IMAGES = collection("image", "/images", wire.imageSchema);
export const NETWORKS = collection("network", "/networks", wire.networkSchema);
export const SUBNETS = collection("network", "/subnets", wire.subnetSchema);
export const PORTS = collection("network", "/ports", wire.portSchema);
export const SECURITY_GROUPS = collection("network", "/security-groups", wire.namedSchema);
const FLOATING_IPS = collection("network", "/floatingips", wire.floatingIpSchema);
const VOLUMES = collection("volume", "/volumes/detail", wire.volumeSchema);
const VOLUME_SNAPSHOTS = collection("volume", "/snapshots/detail", wire.volumeSnapshotSchema);

/** A server by its id. One that is deleted but still shown is returned too. */
export const getServer = (api: Api, id: string): Promise<wire.Server | undefined> =>
  api.find("compute", `/servers/${encodeURIComponent(id)}`, "server", wire.serverSchema);

export const getVolume = (api: Api, id: string): Promise<wire.Volume | undefined> =>
  api.find("volume", `/volumes/${id}`, "volume", wire.volumeSchema);

export const getImage = (api: Api, id: string): Promise<wire.Image | undefined> =>
  api.find("image", `/images/${id}`, undefined, wire.imageSchema);

export async function listVolumeSnapshots(api: Api): Promise<wire.VolumeSnapshot[]> {
  return (await api.offers("volume")) ? api.list(VOLUME_SNAPSHOTS) : [];
}

const limitsSchema = z.object({ absolute: z.record(z.string(), z.number()) });

/** The project's quotas and their use, or nothing where they cannot be read. */
export async function readLimits(api: Api, service: "compute" | "volume"): Promise<Record<string, number>> {
  return (await tolerate([403, 404], api.get(service, "/limits", "limits", limitsSchema)))?.absolute ?? {};
}

/** A cloud without routers has no floating IPs. */
export async function listFloatingIps(api: Api, query: Query = {}): Promise<wire.FloatingIp[]> {
  const { projectId } = await api.access();
  return (await tolerate([404], api.list(FLOATING_IPS, { project_id: projectId, ...query }))) ?? [];
}

/** The project's volumes that have all of this metadata. A cloud without Cinder has none. */
export async function listVolumes(api: Api, metadata: Record<string, string> = {}): Promise<wire.Volume[]> {
  if (!(await api.offers("volume"))) return [];
  const wanted = Object.entries(metadata);
  const volumes = await api.list(VOLUMES, wanted.length > 0 ? { metadata: JSON.stringify(metadata) } : {});
  // An operator can switch the filter off, and it is then ignored.
  return volumes.filter((volume) => wanted.every(([key, value]) => volume.metadata[key] === value));
}

/** This listing is cut off without a link to the rest. */
export async function listServerGroups(api: Api): Promise<wire.ServerGroup[]> {
  const groups = new Map<string, wire.ServerGroup>();
  for (let offset = 0; ; ) {
    const path = `/os-server-groups?offset=${offset}`;
    const page = await api.get("compute", path, "server_groups", z.array(wire.serverGroupSchema));
    const known = groups.size;
    for (const group of page) groups.set(group.id, group);
    if (groups.size === known) return [...groups.values()];
    offset += page.length;
  }
}

const zoneSchema = z.object({ zoneName: z.string(), zoneState: z.object({ available: z.boolean() }) });

export async function listZones(api: Api, service: "compute" | "volume"): Promise<string[]> {
  const zones = await api.get(service, "/os-availability-zone", "availabilityZoneInfo", z.array(zoneSchema));
  return zones.filter(({ zoneState }) => zoneState.available).map(({ zoneName }) => zoneName);
}
