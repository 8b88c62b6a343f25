import { posix } from "node:path";
import { DroverError } from "../../../base/errors.js";
import { retry } from "../../../base/retry.js";
import type { Session } from "../connect/session.js";
import type { DiskLayout } from "../domain/layout.js";
import { LIST_ACTIVE } from "../rpc/constants.js";
import { FAULT, isFault, unlessFault } from "../rpc/errors.js";
import { CALL, type NamedRef } from "../rpc/procedures.js";
import { childOf, parseXml, textOf } from "../xml.js";

export const MIB = 2 ** 20;
/** The pool that `withFile` opens for a moment. */
export const BORROWED = "drover-temporary";
const FILE_POOLS = ["dir", "fs", "netfs"];

/** An active pool whose volumes are files. */
export interface Pool {
  session: Session;
  ref: NamedRef;
  name: string;
  path: string;
  type: string;
  freeMiB: number;
}

/** A place in a pool, where there may or may not be a file. */
export interface Volume {
  pool: Pool;
  name: string;
}

export async function readPools(session: Session): Promise<Pool[]> {
  const refs = (await unlessFault(session.read(CALL.listPools, 1, LIST_ACTIVE))) ?? [];
  const read = async (ref: NamedRef): Promise<Pool[]> => {
    const xml = await unlessFault(session.read(CALL.poolXml, ref, 0), FAULT.noPool);
    const pool = xml === undefined ? undefined : parseXml(xml);
    if (!pool || !FILE_POOLS.includes(pool.attributes.type ?? "")) return [];
    const path = posix.resolve("/", textOf(childOf(childOf(pool, "target"), "path")) ?? "");
    const freeMiB = Math.floor(Number(textOf(childOf(pool, "available"))) / MIB);
    return [{ session, ref, name: ref.name, path, type: pool.attributes.type ?? "", freeMiB }];
  };
  return (await Promise.all(refs.map(read))).flat();
}

/** The host's pools, read once an operation. */
export async function poolsOf(session: Session): Promise<Pool[]> {
  const pools = await session.once("pools", () => readPools(session));
  return pools.filter(({ name }) => name !== BORROWED).map((pool) => ({ ...pool, session }));
}

export const noPool = (name: string): string =>
  `it has no active pool "${name}" of type dir, fs or netfs (see virsh pool-list)`;

export async function poolNamed(session: Session, name = session.settings.pool): Promise<Pool> {
  const pool = (await poolsOf(session)).find((candidate) => candidate.name === name);
  if (pool) return pool;
  throw new DroverError("not-found", `${session.name} cannot hold the disk: ${noPool(name)}.`, { host: session.name });
}

export const pathOf = ({ pool, name }: Volume): string => posix.join(pool.path, name);

/** The volume at a path, if that is in one of `pools`. */
export function volumeAt(path: string, pools: readonly Pool[]): Volume | undefined {
  const folder = posix.dirname(path);
  const pool = pools.find((candidate) => candidate.path === folder);
  return pool && { pool, name: posix.basename(path) };
}

/** The volume behind a disk, if it is in one of `pools`. */
export function volumeOf({ path, volume }: DiskLayout, pools: readonly Pool[]): Volume | undefined {
  if (!volume) return path === undefined ? undefined : volumeAt(path, pools);
  const pool = pools.find(({ name }) => name === volume.pool);
  return pool && { pool, name: volume.name };
}

/** The pool of another host that stands for `pool`: the one at the same path, else the one of the same name. */
export async function counterpart(pool: Pool, session: Session): Promise<Pool | undefined> {
  const pools = await poolsOf(session);
  return pools.find(({ path }) => path === pool.path) ?? pools.find(({ name }) => name === pool.name);
}

/** Has the daemon read the pool's folder again. It will not while it makes a volume there, and then this gives false. */
export async function refresh({ session, ref }: Pool, attempts = 3): Promise<boolean> {
  const shouldRetry = (error: unknown): boolean => isFault(error, FAULT.internal);
  const { clock, signal } = session.context;
  const patience = { clock, signal, attempts, firstDelayMs: 100, longestDelayMs: 2000, shouldRetry };
  const refreshing = retry(patience, () => session.send(CALL.refreshPool, ref, 0));
  return (await unlessFault(refreshing.then(() => true))) ?? false;
}

/** Like {@link refresh}, but once an operation. */
export const refreshOnce = (pool: Pool): Promise<boolean> =>
  pool.session.once(`refresh/${pool.name}`, () => refresh(pool));

export const isActivePool = async ({ session, name }: Pool): Promise<boolean> =>
  (await session.read(CALL.listPools, 1, LIST_ACTIVE)).some((pool) => pool.name === name);
