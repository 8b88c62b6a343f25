import type { Mobility } from "../../driver.js";
import type { Session } from "../connect/session.js";
import type { Site } from "../connect/site.js";
import { type Domain, isActive, listIds } from "../domain/domain.js";
import { domainTypesOf, networkOf, noNetwork } from "../plan/abilities.js";
import { LIST_DOMAINS } from "../rpc/constants.js";
import { CALL } from "../rpc/procedures.js";
import { noPool } from "../storage/pools.js";
import { findSize } from "../storage/volumes.js";
import { cargoOf, counterpart, localDisks } from "./cargo.js";

/** Why a domain cannot leave its host at all. */
export async function whyBound(domain: Domain): Promise<string | undefined> {
  const { session, ref, hostDevices, notes } = domain;
  const cargo = await cargoOf(domain);
  const outside = localDisks(domain).find((disk) => !cargo.some((load) => load.disk === disk));
  const snapshotted = await listIds(session, LIST_DOMAINS.withSnapshots);
  if (hostDevices.length > 0) return `it has a device of its host passed through (<${hostDevices[0]}>)`;
  if (outside) return `its disk ${outside.name} is in no dir, fs or netfs pool`;
  if (snapshotted.has(ref.uuid)) return "it has snapshots, which libvirt does not migrate";
  if (domain.isSaved) return "its memory is saved on its host, so it must be started first";
  if (notes.building || notes.previous) return "a change of it is unfinished, so it must be applied first";
  return undefined;
}

/** Why a host cannot take a domain. */
export async function whyNotTo(domain: Domain, target: Session): Promise<string | undefined> {
  const { ref, type, nics } = domain;
  const present = await target.read(CALL.listDomains, 1, 0);
  if (present.some(({ uuid }) => uuid === ref.uuid)) return "it has a stale copy of the VM (see cluster.resolve)";
  if (present.some(({ name }) => name === ref.name)) return `it has another domain called ${ref.name}`;
  if (!(await domainTypesOf(target)).includes(type)) return `it cannot run domains of type ${type}`;
  for (const { network, isManaged } of nics) {
    const [here, there] = await Promise.all([networkOf(domain.session, network), networkOf(target, network)]);
    if (here && (!there || (isManaged && !there.isManaged))) return noNetwork(network);
  }
  for (const { disk, from, copyName } of await cargoOf(domain)) {
    const pool = await counterpart(from.pool, target);
    if (!pool) return noPool(from.pool.name);
    if (copyName === undefined && (await findSize({ pool, name: from.name })) === undefined)
      return notShared(disk.name);
  }
  return undefined;
}

export const notShared = (disk: string): string =>
  `the disk ${disk} is not Drover's to copy, and is not on shared storage`;

export async function assessMove(site: Site, domain: Domain): Promise<Mobility> {
  const reason = await whyBound(domain);
  if (reason) return { how: "never", reason };
  // A migration that was cut off may have a copy at each end. It is finished first, and `migrate` then asks again.
  const ends = [domain.session.name, domain.mark?.pending?.from, domain.mark?.pending?.to];
  const { answers, silent } = await site.poll(async (session) => ({
    host: session.name,
    reason: ends.includes(session.name) ? undefined : await whyNotTo(domain, session),
  }));
  const excluded = Object.fromEntries(
    [...answers, ...silent].flatMap(({ host, reason }) => (reason ? [[host, reason]] : [])),
  );
  return { how: "live", excluded, ...(!isActive(domain) && { reason: "it is stopped, so it moves as it is" }) };
}
