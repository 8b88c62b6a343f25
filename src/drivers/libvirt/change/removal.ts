import { DroverError } from "../../../base/errors.js";
import type { Loss } from "../../../model/loss.js";
import type { Removal } from "../../capabilities.js";
import type { Refusal } from "../../driver.js";
import type { Site } from "../connect/site.js";
import { type Domain, nameOf, readDomain } from "../domain/domain.js";
import { NVRAM_FOLDER } from "../domain/firmware.js";
import { type LibvirtFound, managedDisks } from "../observe/found.js";
import {
  detachedVolumes,
  type Holdings,
  overlaysAmong,
  readHoldings,
  type Stack,
  volumesOf,
} from "../storage/holdings.js";
import { readName } from "../storage/names.js";
import { pathOf, type Volume, volumeAt } from "../storage/pools.js";
import { describeSpared, type Freshness, findHolders, type OwnedVolume, ownedVolumes } from "../storage/sweep.js";

export function uidOf(have: LibvirtFound): string {
  const uid = have.mark?.uid ?? have.remnantOf;
  if (uid === undefined) throw new DroverError("not-owned", `${have.name} has no mark, so it was left alone.`);
  return uid;
}

const isKept = (name: string | undefined, keep: readonly string[]): boolean => {
  const owned = readName(name);
  return owned?.role === "data" && keep.includes(owned.label);
};

/** The stacks that a deletion takes out of the definition. */
export const leavingStacks = ({ stacks }: Holdings, keep: readonly string[]): Stack[] =>
  stacks.filter(({ disk, base }) => !isKept(base, keep) && !(disk?.role === "data" && keep.includes(disk.name)));

/** The files that a deletion removes, by path. An overlay outside every pool is out of Drover's reach. */
export function leavingFiles(domain: Domain, holdings: Holdings, keep: readonly string[]): string[] {
  const files = leavingStacks(holdings, keep).flatMap(({ overlays, base }) => [
    ...overlays.filter((path) => volumeAt(path, holdings.pools)),
    ...(base === undefined ? [] : [base]),
  ]);
  return [...new Set([...files, ...(domain.notes.leaving ?? [])])];
}

/** Why deleting the VM now would leave its volumes behind for good, or lose one that is kept. */
export function whyNotRemove(domain: Domain, holdings: Holdings, keep: readonly string[]): string | undefined {
  const { pools } = holdings;
  const host = domain.session.name;
  const stranded = leavingFiles(domain, holdings, keep).find((path) => !volumeAt(path, pools));
  if (stranded)
    return `Its volume ${stranded} is in no active pool of ${host}. Start the pool (virsh pool-start), then try again.`;
  const isAttached = (name: string): boolean => managedDisks(domain).some((disk) => disk.name === name);
  const unseen = domain.mark?.disks.find(
    ({ name, storage }) => storage && !isAttached(name) && !pools.some((pool) => pool.name === storage),
  );
  if (unseen)
    return `Its disk ${unseen.name} is in the pool "${unseen.storage}", which is not active on ${host}. Start the pool, then try again.`;
  const loose = detachedVolumes(domain, holdings).find(({ name, label }) => isKept(name, keep) && !isAttached(label));
  return (
    loose &&
    `Its kept disk ${loose.label} is detached (${pathOf(loose)}). Apply the fleet to attach it again, or give it up with deleteKeptDisks.`
  );
}

/** The VM's volumes that a deletion removes, on every host that answers, but not under another copy of the domain. */
export async function doomedVolumes(
  site: Site,
  have: LibvirtFound,
  domain: Domain | undefined,
  keep: readonly string[],
  freshness: Freshness,
): Promise<{ volumes: OwnedVolume[]; warnings: string[] }> {
  const home = site.on(have.host);
  const list = (session = home): Promise<OwnedVolume[]> =>
    domain ? volumesOf(domain, freshness, session) : ownedVolumes(session, [uidOf(have)], freshness);
  const { answers, silent } = await site.poll(async (session) =>
    session === home || (await readDomain(session, have.id)) ? [] : list(session),
  );
  return {
    volumes: [...(await list()), ...answers.flat()].filter(({ name }) => !isKept(name, keep)),
    warnings: silent.map(
      ({ host }) => `${host} does not answer, so any volume of ${have.name} that a migration left there stays.`,
    ),
  };
}

/** What is lost beside volumes. A domain that stays for its kept disks still has its firmware's state. */
function otherLosses(domain: Domain, { snapshots }: Holdings, isStaying: boolean): Loss[] {
  const { hasTpm, nvram, isSaved } = domain;
  const things = [
    hasTpm && !isStaying && "TPM state",
    (readName(nvram) !== undefined || (nvram?.startsWith(NVRAM_FOLDER) && !isStaying)) && "UEFI variables",
    isSaved && "saved memory",
  ];
  return [
    ...snapshots.map(({ ref }): Loss => ({ kind: "snapshot", name: ref.name })),
    ...things.flatMap((what): Loss[] => (what ? [{ kind: "other", what }] : [])),
  ];
}

/** The files that the VM wrote to and that are not Drover's to delete. */
function foreignFiles(holdings: Holdings, keep: readonly string[]): string[] {
  return leavingStacks(holdings, keep).flatMap(({ disk, layers, base, overlays }) =>
    base !== undefined
      ? overlays.filter((path) => !volumeAt(path, holdings.pools))
      : disk?.role === "media"
        ? []
        : layers.slice(0, 1),
  );
}

export async function assessRemoval(
  site: Site,
  have: LibvirtFound,
  keep: readonly string[],
): Promise<Removal | Refusal> {
  const seen = have.phase === "remnant" ? undefined : await readDomain(site.on(have.host), have.id);
  const domain = seen?.mark?.uid === uidOf(have) ? seen : undefined;
  const holdings = domain && (await readHoldings(domain, "operation"));
  const obstacle = domain && holdings && whyNotRemove(domain, holdings, keep);
  if (obstacle) return { refused: [{ path: "", message: obstacle }] };

  const { volumes, warnings } = await doomedVolumes(site, have, domain, keep, "operation");
  const overlays: Volume[] =
    domain && holdings ? overlaysAmong(leavingFiles(domain, holdings, keep), holdings.pools) : [];
  const holders = await findHolders(site, [...overlays, ...volumes], domain?.ref.uuid, "operation");
  warnings.push(...[...holders].map(([name, why]) => describeSpared(name, why)));
  const going = volumes.filter(({ name }) => !holders.has(name));
  const disks = new Set(going.filter(({ role }) => role === "data").map(({ label }) => label));
  const losses: Loss[] = [...disks].map((name) => ({ kind: "disk", name }));
  if (going.some(({ role }) => role === "root")) losses.unshift({ kind: "root-disk" });
  // Without some loss, deleting an adopted VM would need no permission.
  else if (domain && !domain.notes.retired) losses.unshift({ kind: "other", what: "definition" });
  if (!domain || !holdings) return { losses, warnings };

  const foreign = foreignFiles(holdings, keep);
  if (foreign.length > 0)
    warnings.push(`Deleting ${nameOf(domain)} leaves what Drover did not make on ${have.host}: ${foreign.join(", ")}.`);
  const isStaying = managedDisks(domain).some(({ name }) => keep.includes(name));
  return { losses: [...losses, ...otherLosses(domain, holdings, isStaying)], warnings };
}
