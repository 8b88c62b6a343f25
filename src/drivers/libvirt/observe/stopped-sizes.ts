import type { Session } from "../connect/session.js";
import { type Domain, isActive } from "../domain/domain.js";
import type { DiskLayout } from "../domain/layout.js";
import { STATS, STATS_OF } from "../rpc/constants.js";
import { unlessFault } from "../rpc/errors.js";
import { CALL, type Params } from "../rpc/procedures.js";
import { type Pool, volumeOf } from "../storage/pools.js";

/** The sizes of a domain's disks in bytes, by target. */
export type Sizes = ReadonlyMap<string, number>;

// One worker of the daemon reads a call's files in turn, and the others should have some too.
const DOMAINS_A_CALL = 50;

/** A disk whose file cannot be read has a name and no capacity. */
function sizesIn(params: Params): Sizes {
  const sizes = new Map<string, number>();
  let target = "";
  for (const [name, value] of params) {
    if (name.endsWith(".name")) target = String(value);
    else if (name.endsWith(".capacity")) sizes.set(target, Number(value));
  }
  return sizes;
}

const isEmptyDrive = ({ type, path }: DiskLayout): boolean => type === "file" && path === undefined;

async function readBatch(session: Session, batch: readonly Domain[]): Promise<Map<string, Sizes>> {
  const refs = batch.map(({ ref }) => ref);
  const stats = await unlessFault(
    session.read(CALL.domainStats, refs, STATS.block, STATS_OF.inactive | STATS_OF.noWait),
  );
  return new Map(stats?.map(({ domain, params }) => [domain.uuid, sizesIn(params)]));
}

/**
 * Measures the disks of Drover's stopped domains, many to a call. For a running domain the daemon would ask QEMU, which
 * may hang. It opens every drive, so a domain with one outside the pools is left out too.
 */
export async function measureStopped(
  session: Session,
  domains: readonly Domain[],
  pools: readonly Pool[],
): Promise<Map<string, Sizes>> {
  const isInPools = ({ disks }: Domain): boolean => disks.every((disk) => isEmptyDrive(disk) || volumeOf(disk, pools));
  const stopped = domains.filter((domain) => domain.mark && !isActive(domain) && isInPools(domain));
  const batches = Array.from({ length: Math.ceil(stopped.length / DOMAINS_A_CALL) }, (_, index) =>
    readBatch(session, stopped.slice(index * DOMAINS_A_CALL, (index + 1) * DOMAINS_A_CALL)),
  );
  return new Map((await Promise.all(batches)).flatMap((sizes) => [...sizes]));
}
