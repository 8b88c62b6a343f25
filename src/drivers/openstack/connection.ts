import { Mutex } from "async-mutex";
import { parseDuration } from "../../base/units.js";
import type { DriverContext } from "../driver.js";
import { Api } from "./api/api.js";
import { getServer, getVolume, listFloatingIps, listVolumes, PORTS, SERVER_IDS, SERVERS } from "./api/collections.js";
import { PortOrders } from "./api/port-orders.js";
import { Session } from "./api/session.js";
import type { FloatingIp, Port, Server, Volume } from "./api/wire.js";
import type { Surroundings } from "./config/clouds-file.js";
import { labelOf } from "./labels.js";
import type { OpenStackOptions } from "./options.js";
import { Watch } from "./read/watch.js";

/** A server to look for. With only a uid, every server of the project is listed. */
export interface ServerRef {
  uid?: string | undefined;
  id?: string | undefined;
}

/** Ports to look for: those that are attached to a server, or those that were made for a uid. */
export type PortRef = { server: string } | { uid: string };

/** What one driver call works with. */
export interface Call {
  api: Api;
  context: DriverContext;
  servers: Watch<ServerRef, Server[]>;
  /** Gives `STATUS id` for each server that has one of these statuses. */
  statuses: Watch<string, Set<string>>;
  volumes: Watch<string, Volume[]>;
  ports: Watch<PortRef, Port[]>;
  floatingIps: Watch<never, FloatingIp[]>;
  portOrders: PortOrders;
  /** Held while a server group gains a member or is deleted, and while an image is uploaded. */
  lockOf(name: string): Mutex;
  /** The uid of each create request that this driver sent and has not yet seen through, by its token. */
  attempts: Map<string, string>;
}

export interface Connection {
  bind(context: DriverContext): Call;
  close(): Promise<void>;
}

/** More would make a URL that proxies refuse. */
const MOST_FILTERS = 50;

async function readServers(api: Api, refs: readonly ServerRef[]): Promise<Server[]> {
  const tags = [...new Set(refs.flatMap(({ uid }) => (uid ? labelOf(uid) : [])))];
  // A filtered listing leaves out the cells that are down without a word, so it cannot show that a uid is absent.
  const isWhole = refs.length > MOST_FILTERS || refs.some(({ id }) => id === undefined);
  const listed = isWhole || tags.length > 0 ? await api.list(SERVERS, isWhole ? {} : { "tags-any": tags.join() }) : [];
  const missing = new Set(refs.flatMap(({ id }) => id ?? []));
  for (const { id } of listed) missing.delete(id);
  const fetched = await Promise.all([...missing].map((id) => getServer(api, id)));
  return [...listed, ...fetched.filter((server) => server !== undefined)];
}

// Unlike a detailed listing, this one does not make Nova ask Neutron for every server's security groups.
async function readStatuses(api: Api, statuses: readonly string[]): Promise<Set<string>> {
  const lists = [...new Set(statuses)].map(async (status) =>
    (await api.list(SERVER_IDS, { status })).map(({ id }) => `${status} ${id}`),
  );
  return new Set((await Promise.all(lists)).flat());
}

async function readVolumes(api: Api, ids: readonly string[]): Promise<Volume[]> {
  const listed = ids.length > 2 ? await listVolumes(api) : [];
  const missing = ids.filter((id) => !listed.some((volume) => volume.id === id));
  const fetched = await Promise.all(missing.map((id) => getVolume(api, id)));
  return [...listed, ...fetched.filter((volume) => volume !== undefined)];
}

async function readPorts(api: Api, refs: readonly PortRef[]): Promise<Port[]> {
  const filters = {
    device_id: [...new Set(refs.flatMap((ref) => ("server" in ref ? ref.server : [])))],
    description: [...new Set(refs.flatMap((ref) => ("uid" in ref ? labelOf(ref.uid) : [])))],
  };
  if (Object.values(filters).some(({ length }) => length > MOST_FILTERS)) {
    return api.list(PORTS, { project_id: (await api.access()).projectId });
  }
  const lists = await Promise.all(
    Object.entries(filters).map(([key, values]) => (values.length > 0 ? api.list(PORTS, { [key]: values }) : [])),
  );
  return [...new Map(lists.flat().map((port) => [port.id, port])).values()];
}

/** What the calls of one driver share: the login, the listings and the locks. */
export function createConnection(options: OpenStackOptions, surroundings: () => Surroundings): Connection {
  const session = new Session(options, surroundings);
  const pauseMs = parseDuration(options.pollInterval ?? "1s");
  const watch = <Key, Answer>(read: (api: Api, keys: Key[]) => Promise<Answer>): Watch<Key, Answer> =>
    new Watch((keys, waiting) => read(new Api(session, waiting), keys), pauseMs);
  const locks = new Map<string, Mutex>();
  const shared = {
    servers: watch<ServerRef, Server[]>(readServers),
    statuses: watch<string, Set<string>>(readStatuses),
    volumes: watch<string, Volume[]>(readVolumes),
    ports: watch<PortRef, Port[]>(readPorts),
    floatingIps: watch<never, FloatingIp[]>((api) => listFloatingIps(api)),
    portOrders: new PortOrders((context) => new Api(session, context)),
    attempts: new Map<string, string>(),
    lockOf(name: string): Mutex {
      const lock = locks.get(name) ?? new Mutex();
      locks.set(name, lock);
      return lock;
    },
  };
  return {
    bind: (context) => ({ ...shared, api: new Api(session, context), context }),
    close() {
      for (const one of [shared.servers, shared.statuses, shared.volumes, shared.ports, shared.floatingIps])
        one.close();
      return session.close();
    },
  };
}
