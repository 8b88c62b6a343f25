import { DroverError, type Problem } from "../../../base/errors.js";
import type { ResolveRequest } from "../../driver.js";
import type { Session } from "../connect/session.js";
import type { Site } from "../connect/site.js";
import { type Domain, readDomain } from "../domain/domain.js";
import type { LibvirtVmOptions } from "../domain/hatch.js";
import { type Layout, readLayout } from "../domain/layout.js";
import type { Detail } from "../observe/found.js";
import { chainOf } from "../storage/chain.js";
import { type Pool, poolsOf, volumeAt } from "../storage/pools.js";
import { isSameFolder, looksShared } from "../storage/sharing.js";
import { parseXml } from "../xml.js";
import { isStandbyStale, standbyPool } from "./standby.js";

export interface Eligibility {
  refused: Problem[];
  excluded: Record<string, string>;
  isStandbyStale: boolean;
}

/** What a definition has, files aside, that dies with its host. */
export function whyMortal({ hasTpm, hostDevices }: Layout): string | undefined {
  if (hasTpm) return "the state of its TPM is on its host";
  return hostDevices[0] && `it has a device of its host passed through (<${hostDevices[0]}>)`;
}

/** Every file that the guest needs in order to start. */
export async function filesOf({ disks, nvram }: Layout, pools: readonly Pool[]): Promise<string[]> {
  const chains = await Promise.all(disks.map((disk) => chainOf(disk, pools)));
  return [...chains.flat(), ...(nvram === undefined ? [] : [nvram])];
}

export async function poolsUnder(domain: Domain): Promise<Pool[]> {
  const pools = await poolsOf(domain.session);
  return [...new Set((await filesOf(domain, pools)).flatMap((path) => volumeAt(path, pools)?.pool ?? []))];
}

/** Whether some other host has all these pools at the same paths, and `isShared` holds of each pair. */
async function hasPeer(
  pools: readonly Pool[],
  peers: readonly Session[],
  isShared: (a: Pool, b: Pool) => Promise<boolean>,
): Promise<boolean> {
  for (const peer of peers) {
    const theirs = await poolsOf(peer);
    let hasAll = true;
    for (const pool of pools) {
      const other = pool.session === peer ? undefined : theirs.find(({ path }) => path === pool.path);
      hasAll &&= other !== undefined && (await isShared(pool, other));
    }
    if (hasAll) return true;
  }
  return false;
}

const unshared = (pools: readonly Pool[]): string =>
  `no other host shares ${[...new Set(pools.map(({ name }) => `the pool "${name}"`))].join(" and ")} at the same path`;

/** Proves with a file what a plan could only infer, before a VM is said to fail over. */
export async function assertShared(site: Site, pools: readonly Pool[], uid: string): Promise<void> {
  const { answers: peers, silent } = await site.poll(async (session) => (await poolsOf(session)) && session);
  const distinct = [...new Map(pools.map((pool) => [pool.name, pool])).values()];
  if (silent.length > 0 || (await hasPeer(distinct, peers, (a, b) => isSameFolder(a, b, uid)))) return;
  throw new DroverError("unsupported", `The VM cannot have failover: ${unshared(pools)}.`);
}

async function whyNotExisting(domain: Domain): Promise<string | undefined> {
  const pools = await poolsOf(domain.session);
  const outside = (await filesOf(domain, pools)).find((path) => !volumeAt(path, pools));
  if (outside) return `${outside} is in no pool that hosts could share`;
  return (
    whyMortal(domain) ??
    ((await standbyPool(domain)) ? undefined : "it has no disk in a pool of files, where its definition could be kept")
  );
}

/** Checks that all of a VM with `failover: true` would outlive its host. Only reads. */
export async function checkFailover(
  site: Site,
  { vm, have, inventory }: ResolveRequest<Detail>,
  hatch: LibvirtVmOptions | undefined,
  storage: string,
): Promise<Eligibility> {
  const answering = site.sessions.filter(({ name }) => inventory.hosts.some((host) => host.name === name));
  const domain = have && !have.detail.isShell ? await readDomain(site.on(have.host), have.id) : undefined;
  const declared = [storage, ...(vm.disks ?? []).map((disk) => disk.storage ?? storage)];
  const excluded: Record<string, string> = {};
  const homes = answering.filter(({ name }) => name === (have?.host ?? vm.placement.host ?? name));
  // A silent host may be the one that shares them.
  for (const session of inventory.silent.length > 0 ? [] : homes) {
    const named = (await poolsOf(session)).filter(({ name }) => declared.includes(name));
    const pools = [...named, ...(domain ? await poolsUnder(domain) : [])];
    const mayBeShared = async (a: Pool, b: Pool): Promise<boolean> => (await looksShared(a, b)) !== false;
    if (!(await hasPeer(pools, answering, mayBeShared))) excluded[session.name] = unshared(pools);
  }
  const reason =
    ((vm.autostart ?? have?.autostart)
      ? "autostart would start its stale copy when its host returns, so declare autostart: false"
      : undefined) ??
    (hatch?.xml === undefined ? undefined : whyMortal(readLayout(parseXml(hatch.xml)))) ??
    (domain && (await whyNotExisting(domain))) ??
    (homes.every(({ name }) => name in excluded) ? Object.values(excluded)[0] : undefined);
  return {
    refused:
      reason === undefined ? [] : [{ path: "failover", message: `It could not start on another host: ${reason}.` }],
    excluded,
    isStandbyStale: Boolean(domain?.mark?.rules.failover && (await isStandbyStale(domain))),
  };
}
