import type { Mobility } from "../../driver.js";
import type { Session } from "../connect/session.js";
import type { Site } from "../connect/site.js";
import { type Domain, isActive } from "../domain/domain.js";
import { type Traveller, whyNotRun } from "../plan/host-fit.js";
import { CALL } from "../rpc/procedures.js";
import { detachedVolumes, type Holdings, readHoldings } from "../storage/holdings.js";
import { counterpart, noPool, poolsOf, type Volume, volumeAt } from "../storage/pools.js";
import { looksShared } from "../storage/sharing.js";
import type { Freshness } from "../storage/sweep.js";
import { findSize } from "../storage/volumes.js";
import { parseXml } from "../xml.js";
import { cargoOf, type Load, localDisks } from "./cargo.js";

/** All that is read of a domain to judge a move. */
export interface Luggage {
  domain: Domain;
  traveller: Traveller;
  cargo: Load[];
  holdings: Holdings;
}

export async function readLuggage(domain: Domain, freshness: Freshness = "now"): Promise<Luggage> {
  const { session, ref } = domain;
  const holdings = await readHoldings(domain, freshness);
  const [cargo, xml] = await Promise.all([cargoOf(domain), session.read(CALL.domainXml, ref, 0)]);
  return { domain, cargo, holdings, traveller: { ...domain, definition: parseXml(xml), source: session } };
}

/** Why a domain cannot leave its host at all. */
export function whyBound({ domain, cargo, holdings }: Luggage): string | undefined {
  const { hostDevices, notes } = domain;
  const outside = localDisks(domain).find((disk) => !cargo.some((load) => load.disk === disk));
  if (hostDevices.length > 0) return `it has a device of its host passed through (<${hostDevices[0]}>)`;
  if (outside) return `its disk ${outside.name} is in no active dir, fs or netfs pool`;
  const snapshots = holdings.snapshots.map(({ ref }) => ref.name).sort();
  if (snapshots.length > 0) return `it has snapshots, which libvirt does not migrate (${snapshots.join(", ")})`;
  if (domain.isSaved) return "its memory is saved on its host, so it must be started first";
  if (domain.hasTpm && !isActive(domain))
    return "the state of its TPM moves only while it runs, so it must be started first";
  if (notes.building || notes.previous) return "a change of it is unfinished, so it must be applied first";
  return undefined;
}

/** Whether another host sees this very file. */
async function isSeenBy(target: Session, { pool, name }: Volume): Promise<boolean> {
  const other = await counterpart(pool, target);
  return Boolean(other && (await findSize({ pool: other, name })) !== undefined && (await looksShared(pool, other)));
}

async function whyNotDisks({ domain, cargo, holdings }: Luggage, target: Session): Promise<string | undefined> {
  for (const { disk, from, copy } of cargo) {
    if (!(await counterpart(from.pool, target))) return noPool(from.pool.name);
    const backing = holdings.stacks.find((stack) => stack.disk === disk)?.layers.slice(1) ?? [];
    if (!(await isSeenBy(target, from))) {
      if ("refusal" in copy) return copy.refusal;
      continue;
    }
    // A disk that is not copied is not flattened either.
    for (const path of backing.filter((it) => volumeAt(it, holdings.pools))) {
      const volume = volumeAt(path, await poolsOf(target));
      if (!volume || (await findSize(volume)) === undefined)
        return `it lacks ${path}, which the disk ${disk.name} is built on`;
    }
  }
  for (const volume of detachedVolumes(domain, holdings)) {
    if (!(await isSeenBy(target, volume)))
      return `the detached volume ${volume.name} would stay behind, so it must be attached or deleted first`;
  }
  return undefined;
}

/** Why a host cannot take a domain. */
export async function whyNotTo(luggage: Luggage, target: Session): Promise<string | undefined> {
  return (await whyNotRun(luggage.traveller, target)) ?? whyNotDisks(luggage, target);
}

export async function assessMove(site: Site, domain: Domain): Promise<Mobility> {
  const luggage = await readLuggage(domain, "operation");
  const reason = whyBound(luggage);
  if (reason) return { how: "never", reason };
  // A migration that was cut off may have a copy at each end. It is finished first, and `migrate` then asks again.
  const ends = [domain.session.name, domain.mark?.pending?.from, domain.mark?.pending?.to];
  const { answers, silent } = await site.poll(async (session) => ({
    host: session.name,
    reason: ends.includes(session.name) ? undefined : await whyNotTo(luggage, session),
  }));
  const excluded = Object.fromEntries(
    [...answers, ...silent].flatMap(({ host, reason }) => (reason ? [[host, reason]] : [])),
  );
  return { how: "live", excluded, ...(!isActive(domain) && { reason: "it is stopped, so it moves as it is" }) };
}
