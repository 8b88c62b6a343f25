import { posix } from "node:path";
import { Mutex } from "async-mutex";
import type { Host } from "../connect/host.js";
import type { Session } from "../connect/session.js";
import { unlessFault } from "../rpc/errors.js";
import { CALL } from "../rpc/procedures.js";
import { element, formatXml } from "../xml.js";
import { BORROWED, readPools, type Volume, volumeAt } from "./pools.js";

const turns = new WeakMap<Host, Mutex>();

/**
 * Reaches any file of a host as a volume. If its folder is no pool, it is a transient one meanwhile, and one that a
 * killed run left is closed first.
 */
export function withFile<T>(session: Session, path: string, use: (volume: Volume) => Promise<T>): Promise<T> {
  const turn = turns.get(session.host) ?? new Mutex();
  turns.set(session.host, turn);
  return turn.runExclusive(async () => {
    const pools = await readPools(session);
    const leftover = pools.find(({ name }) => name === BORROWED);
    if (leftover) await session.send(CALL.stopPool, leftover.ref);
    const volume = volumeAt(
      path,
      pools.filter((pool) => pool !== leftover),
    );
    if (volume) return use(volume);

    const folder = posix.dirname(path);
    const xml = element(
      "pool",
      { type: "dir" },
      element("name", {}, BORROWED),
      element("target", {}, element("path", {}, folder)),
    );
    const ref = await session.send(CALL.startPool, formatXml(xml), 0);
    const pool = { session, ref, name: BORROWED, path: folder, type: "dir", freeMiB: 0 };
    return use({ pool, name: posix.basename(path) }).finally(() => unlessFault(session.send(CALL.stopPool, ref)));
  });
}
