import type { Answers, Site } from "../connect/site.js";
import { type Domain, hasMigratedAway, isActive, isInTransit, isRunning, readDomains } from "../domain/domain.js";
import type { LibvirtFound } from "./found.js";

export interface Seen {
  domain: Domain;
  found: LibvirtFound;
}

export function groupById<T>(items: readonly T[], idOf: (item: T) => string): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const item of items) groups.get(idOf(item))?.push(item) ?? groups.set(idOf(item), [item]);
  return groups;
}

/** Hosts are not read at one instant, so a guest that moves meanwhile can seem to be nowhere, or to run twice. */
export function needsSecondLook(copies: readonly Domain[] = []): boolean {
  return copies.every(hasMigratedAway) || copies.filter(isRunning).length > 1;
}

/** Every copy of one domain on the hosts that answer. */
export async function findCopies(site: Site, id: string): Promise<Answers<Domain>> {
  const look = async (): Promise<Answers<Domain>> => {
    const { answers, silent } = await site.poll((session) => readDomains(session, new Set([id])));
    return { answers: answers.flat(), silent };
  };
  const first = await look();
  return needsSecondLook(first.answers) ? look() : first;
}

/** The copies of one domain as the core sees them: the two ends of a migration are one guest. */
export function mergeEnds(copies: readonly Seen[]): LibvirtFound[] {
  const all = copies.map(({ found }) => found);
  if (copies.length === 1) return all;
  const active = copies.filter(({ domain }) => isActive(domain));
  const [waiting, running] = [
    active.filter(({ domain }) => isInTransit(domain)),
    active.filter(({ domain }) => isRunning(domain)),
  ];
  if (waiting.length === 0 || active.length !== 2) return all;

  const main =
    running[0] ??
    active.find(({ domain }) => !isInTransit(domain)) ??
    waiting.find(({ domain }) => !domain.isTransient) ??
    waiting[0];
  if (!main) return all;
  const other = active.find((copy) => copy !== main)?.found.host;
  const guest: LibvirtFound = {
    ...main.found,
    state: waiting.length === 2 ? "running" : main.found.state,
    phase: "busy",
    reason: `it is migrating between ${main.found.host} and ${other}`,
  };
  return [guest, ...copies.filter((copy) => !active.includes(copy)).map(({ found }) => found)];
}
