import { isDroverError, throwIfAborted } from "../../../base/errors.js";
import type { Inventory, Sighting, Silence, VmRef } from "../../observed.js";
import { getVolume, listFloatingIps, listVolumes, PORTS, SERVERS } from "../api/collections.js";
import { namedSchema, type Port, type Server, type Volume } from "../api/wire.js";
import type { Call } from "../connection.js";
import { labelOf, markIn, markKeys, UID } from "../labels.js";
import { type Detail, describeLeftovers, describeServer, type Guest, networksByMac, type Parts } from "./found.js";
import { listHosts } from "./hosts.js";
import { attachmentsOf, isGone, isStub, uidOf } from "./server-state.js";

const DOWN_CELL: Silence = { host: null, reason: "a cell of Nova does not answer" };

/** Turns "no answer" into a silence. Wrong credentials and the like are thrown on. */
function asSilence(error: unknown, { context }: Call): Silence {
  throwIfAborted(context.signal);
  if (isDroverError(error) && error.retryable) return { host: null, reason: error.message };
  throw error;
}

const hasVolumes = (server: Server): boolean =>
  attachmentsOf(server).length > 0 || !!markIn(server.metadata).mark?.disks.length;

// Nova's listing has the names, but lags behind a port that was just attached.
async function nameNetworks({ api, context }: Call, servers: readonly Server[], ports: readonly Port[]) {
  const byMac = new Map(servers.flatMap((server) => [...networksByMac(server)]));
  const ids = new Set(servers.map(({ id }) => id));
  const names: Record<string, string> = {};
  for (const { mac_address, network_id, device_id } of ports) {
    if (!ids.has(device_id)) continue;
    const read = () => api.find("network", `/networks/${network_id}`, "network", namedSchema);
    names[network_id] ??= byMac.get(mac_address) ?? (await context.once(`network ${network_id}`, read))?.name ?? "";
  }
  return names;
}

/** The volumes of these servers and uids. For one VM that is a filtered listing, and for more the project's. */
async function readVolumes({ api }: Call, servers: readonly Server[], uids: readonly string[]): Promise<Volume[]> {
  const owners = servers.filter(hasVolumes);
  const wanted = [...owners.map(uidOf), ...uids];
  const [uid] = wanted;
  if (wanted.length === 0) return [];
  if (wanted.length > 1 || uid === undefined) return listVolumes(api);
  const listed = await listVolumes(api, { [UID]: uid });
  const attached = owners.flatMap((server) => attachmentsOf(server));
  const rest = attached.filter(({ id }) => !listed.some((volume) => volume.id === id));
  const fetched = await Promise.all(rest.map(({ id }) => getVolume(api, id)));
  return [...listed, ...fetched.filter((volume) => volume !== undefined)];
}

type Networking = Pick<Parts, "ports" | "floatingIps">;

async function readNetworking(call: Call, ids: readonly string[], uids: readonly string[]): Promise<Networking> {
  const refs = [...ids.map((server) => ({ server })), ...uids.map((uid) => ({ uid }))];
  const [ports, floatingIps] = await Promise.all([
    call.ports.look(refs, call.context),
    call.floatingIps.look([], call.context),
  ]);
  return { ports, floatingIps };
}

/** One server with its ports and volumes as they are now. */
export async function inspect(call: Call, server: Server): Promise<Guest> {
  const [networking, volumes] = await Promise.all([
    readNetworking(call, [server.id], []),
    readVolumes(call, [server], []),
  ]);
  const networkNames = await nameNetworks(call, [server], networking.ports);
  return describeServer(server, { ...networking, networkNames, volumes });
}

/** Without Cinder's answer a server with volumes would seem to have lost them, so it is not reported at all. */
function sight(listed: Server[], uids: string[], parts: Omit<Parts, "volumes">, volumes: Volume[] | Silence) {
  const silent = [...(listed.some(isStub) ? [DOWN_CELL] : []), ...(Array.isArray(volumes) ? [] : [volumes])];
  const servers = listed.filter((server) => !isStub(server) && (Array.isArray(volumes) || !hasVolumes(server)));
  const all = { ...parts, volumes: Array.isArray(volumes) ? volumes : [] };
  // Leftovers are such only if their server is known to be gone.
  const leftovers = silent.length > 0 ? [] : uids.flatMap((uid) => describeLeftovers(uid, all) ?? []);
  return { found: [...servers.map((server) => describeServer(server, all)), ...leftovers], silent };
}

function withoutServer(uids: readonly string[], servers: readonly Server[]): string[] {
  // The tag still tells whose a server is when its mark is damaged.
  const taken = new Set(servers.flatMap((server) => [labelOf(uidOf(server) ?? ""), ...server.tags]));
  return [...new Set(uids)].filter((uid) => !taken.has(labelOf(uid)));
}

export async function observe(call: Call): Promise<Inventory<Detail>> {
  const { api } = call;
  try {
    const { projectId } = await api.access();
    const [listed, ports, floatingIps, volumes, hosts] = await Promise.all([
      api.list(SERVERS),
      api.list(PORTS, { project_id: projectId }),
      listFloatingIps(api),
      listVolumes(api).catch((error: unknown) => asSilence(error, call)),
      listHosts(api),
    ]);
    const servers = listed.filter((server) => !isGone(server));
    const marked = (Array.isArray(volumes) ? volumes : []).filter(({ metadata }) =>
      markKeys(metadata).some((key) => metadata[key]),
    );
    const uids = marked.flatMap(({ metadata }) => metadata[UID] || []);
    const parts = { ports, floatingIps, networkNames: await nameNetworks(call, servers, ports) };
    return { hosts, ...sight(servers, withoutServer(uids, servers), parts, volumes) };
  } catch (error) {
    return { hosts: [], found: [], silent: [asSilence(error, call)] };
  }
}

export async function lookup(call: Call, refs: readonly VmRef[]): Promise<Sighting<Detail>> {
  if (refs.length === 0) return { found: [], silent: [] };
  const uids = refs.map(({ uid }) => uid);
  const [wanted, ids] = [new Set<string | undefined>(uids), new Set(refs.map(({ id }) => id))];
  const isAsked = (server: Server): boolean =>
    ids.has(server.id) || wanted.has(uidOf(server)) || uids.some((uid) => server.tags.includes(labelOf(uid)));
  try {
    // Most looks find each server where it was, so its ports are asked for at the same time.
    const known = refs.flatMap(({ id }) => id ?? []);
    const [all, early] = await Promise.all([
      call.servers.look(refs, call.context),
      known.length === refs.length ? readNetworking(call, known, []) : undefined,
    ]);
    const listed = all.filter((server) => !isGone(server));
    const servers = listed.filter(isAsked);
    const absent = withoutServer(uids, servers);
    const bound = new Set(early?.ports.map(({ device_id, mac_address }) => `${device_id} ${mac_address}`));
    const isCovered = (server: Server): boolean =>
      ids.has(server.id) && [...networksByMac(server).keys()].every((mac) => bound.has(`${server.id} ${mac}`));
    const present = servers.map(({ id }) => id);
    const [networking, volumes] = await Promise.all([
      early && absent.length === 0 && servers.every(isCovered) ? early : readNetworking(call, present, absent),
      readVolumes(call, servers, absent).catch((error: unknown) => asSilence(error, call)),
    ]);
    const parts = { ...networking, networkNames: await nameNetworks(call, servers, networking.ports) };
    return sight(absent.length > 0 ? [...servers, ...listed.filter(isStub)] : servers, absent, parts, volumes);
  } catch (error) {
    return { found: [], silent: [asSilence(error, call)] };
  }
}
