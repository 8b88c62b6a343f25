import type { Found, FoundHost, Inventory, Sighting, Silence, VmRef } from "../../observed.js";
import type { Session } from "../connect/session.js";
import type { Site } from "../connect/site.js";
import { type Domain, listIds, readDomains } from "../domain/domain.js";
import { CALL } from "../rpc/procedures.js";
import { type Pool, poolsOf, readPools } from "../storage/pools.js";
import { addAddresses } from "./addresses.js";
import { groupById, mergeEnds, needsSecondLook, type Seen } from "./copies.js";
import { type Detail, describeDomain, type LibvirtFound } from "./found.js";
import { findRemnants } from "./remnants.js";
import { measureStopped, type Sizes } from "./stopped-sizes.js";

// A well agent answers in milliseconds. A plan does not wait for any other; a rollout, which asks again, hardly does.
const AGENT_PATIENCE_MS = { observe: 250, lookup: 1500 };

type NeedsAddresses = (guest: Found) => boolean;

async function see(
  domain: Domain,
  pools: readonly Pool[],
  depth: keyof typeof AGENT_PATIENCE_MS,
  needsAddresses?: NeedsAddresses,
  sizes?: Sizes,
): Promise<Seen> {
  const found = await describeDomain(domain, pools, depth === "lookup", sizes);
  if (needsAddresses?.(found) ?? true) await addAddresses(domain, found, AGENT_PATIENCE_MS[depth]);
  return { domain, found };
}

/** A domain that was just read, as the result of a write. */
export async function report(domain: Domain): Promise<LibvirtFound> {
  return (await see(domain, await poolsOf(domain.session), "observe")).found;
}

async function readHost(session: Session, needsAddresses?: NeedsAddresses): Promise<{ host: FoundHost; seen: Seen[] }> {
  const [node, pools, domains] = await Promise.all([
    session.read(CALL.nodeInfo),
    readPools(session),
    readDomains(session),
  ]);
  const sizes = await measureStopped(session, domains, pools);
  const seen = await Promise.all(
    domains.map((domain) => see(domain, pools, "observe", needsAddresses, sizes.get(domain.ref.uuid))),
  );
  const free = pools.find(({ name }) => name === session.settings.pool)?.freeMiB;
  const host = {
    name: session.name,
    labels: { ...session.host.settings.labels },
    cpus: node.cpus,
    memoryMiB: Math.floor(node.memoryKiB / 1024),
    diskMiB: free === undefined ? null : seen.reduce((sum, { found }) => sum + found.hostDiskMiB, free),
  };
  return { host, seen };
}

interface Look {
  copies: Map<string, Seen[]>;
  silent: Silence[];
}

const byId = (seen: readonly Seen[]): Look["copies"] => groupById(seen, ({ found }) => found.id);

async function lookFor(site: Site, ids: ReadonlySet<string>, uids: ReadonlySet<string> = new Set()): Promise<Look> {
  const { answers, silent } = await site.poll(async (session) => {
    const [pools, domains] = await Promise.all([
      poolsOf(session),
      readDomains(session, uids.size > 0 ? undefined : ids),
    ]);
    const wanted = domains.filter(({ ref, mark }) => ids.has(ref.uuid) || (mark && uids.has(mark.uid)));
    return Promise.all(wanted.map((domain) => see(domain, pools, "lookup")));
  });
  return { copies: byId(answers.flat()), silent };
}

const joinSilences = (...lists: Silence[][]): Silence[] => [
  ...new Map(lists.flat().map((it) => [it.host, it])).values(),
];

/** Reads again those of `ids` that a migration may have blurred, and merges the ends of each migration. */
async function settleLook(site: Site, { copies, silent }: Look, ids: Iterable<string>): Promise<Sighting<Detail>> {
  const blurred = new Set([...ids].filter((id) => needsSecondLook(copies.get(id)?.map(({ domain }) => domain))));
  const second = blurred.size > 0 ? await lookFor(site, blurred) : undefined;
  for (const id of blurred) copies.set(id, second?.copies.get(id) ?? []);
  return { found: [...copies.values()].flatMap(mergeEnds), silent: joinSilences(silent, second?.silent ?? []) };
}

export async function observe(site: Site, needsAddresses?: NeedsAddresses): Promise<Inventory<Detail>> {
  const { answers, silent: first } = await site.survey((session) => readHost(session, needsAddresses));
  const copies = byId(answers.flatMap(({ seen }) => seen));
  const { found, silent } = await settleLook(site, { copies, silent: first }, copies.keys());
  const hosts = answers.map(({ host }) => host).filter(({ name }) => !silent.some(({ host }) => host === name));
  return { hosts, found, silent };
}

export async function listsOnly(site: Site, guests: readonly Pick<Found, "id" | "host">[]): Promise<boolean> {
  const { answers, silent } = await site.poll(async (session) =>
    [...(await listIds(session, 0))].map((id) => `${id} ${session.name}`),
  );
  const [listed, known] = [answers.flat(), new Set(guests.map(({ id, host }) => `${id} ${host}`))];
  return silent.length === 0 && listed.length === known.size && listed.every((entry) => known.has(entry));
}

export async function lookup(site: Site, refs: readonly VmRef[]): Promise<Sighting<Detail>> {
  const ids = new Set(refs.flatMap(({ id, uid }) => (id === undefined ? [uid] : [id, uid])));
  // Only a VM whose id is not known costs a read of every domain.
  const unplaced = new Set(refs.filter(({ id }) => id === undefined).map(({ uid }) => uid));
  const expected = refs.map(({ id, uid }) => id ?? uid);
  const { found, silent } = await settleLook(site, await lookFor(site, ids, unplaced), expected);
  const present = new Set(found.flatMap(({ mark, id }) => (mark && (mark.id ?? id) === id ? [mark.uid] : [])));
  const remnants = await findRemnants(
    site,
    refs.filter(({ uid }) => !present.has(uid)),
  );
  return { found: [...found, ...remnants.found], silent: joinSilences(silent, remnants.silent) };
}
