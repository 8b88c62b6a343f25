import { Mutex } from "async-mutex";
import { parseDuration } from "../../base/units.js";
import type { DriverContext } from "../driver.js";
import { Api } from "./api/api.js";
import { getServer, getVolume, listVolumes, SERVERS } from "./api/collections.js";
import { Session } from "./api/session.js";
import type { Server, Volume } from "./api/wire.js";
import type { Surroundings } from "./config/clouds-file.js";
import { labelOf } from "./labels.js";
import type { OpenStackOptions } from "./options.js";
import { Watch } from "./read/watch.js";

/** A server to look for. With only a uid, every server of the project is listed. */
export interface ServerRef {
  uid?: string | undefined;
  id?: string | undefined;
}

/** What one driver call works with. */
export interface Call {
  api: Api;
  context: DriverContext;
  servers: Watch<ServerRef, Server[]>;
  volumes: Watch<string, Volume[]>;
  /** Held while a member of this server group is built, and while the group is deleted. */
  lockOf(group: string): Mutex;
  /** The uid of each create request that this driver sent and has not yet seen through, by its token. */
  attempts: Map<string, string>;
}

export interface Connection {
  bind(context: DriverContext): Call;
  close(): Promise<void>;
}

/** More would make a URL that proxies refuse. */
export const MOST_FILTERS = 50;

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

async function readVolumes(api: Api, ids: readonly string[]): Promise<Volume[]> {
  const listed = ids.length > 2 ? await listVolumes(api) : [];
  const missing = ids.filter((id) => !listed.some((volume) => volume.id === id));
  const fetched = await Promise.all(missing.map((id) => getVolume(api, id)));
  return [...listed, ...fetched.filter((volume) => volume !== undefined)];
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
    volumes: watch<string, Volume[]>(readVolumes),
    attempts: new Map<string, string>(),
    lockOf(group: string): Mutex {
      const lock = locks.get(group) ?? new Mutex();
      locks.set(group, lock);
      return lock;
    },
  };
  return {
    bind: (context) => ({ ...shared, api: new Api(session, context), context }),
    close() {
      shared.servers.close();
      shared.volumes.close();
      return session.close();
    },
  };
}
