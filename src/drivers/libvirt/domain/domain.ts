import type { Session } from "../connect/session.js";
import { LIST_DOMAINS, PAUSED, STATE, STATS, STOPPED, XML } from "../rpc/constants.js";
import { FAULT, unlessFault } from "../rpc/errors.js";
import { CALL, type DomainRef, paramOf } from "../rpc/procedures.js";
import { readName } from "../storage/names.js";
import { parseXml, type XmlElement } from "../xml.js";
import { pinNvram } from "./firmware.js";
import { withoutFittings } from "./fittings.js";
import { type Layout, readLayout } from "./layout.js";
import { type DomainRecord, readRecord } from "./record.js";

/** One domain on one host, as it runs, or as it is saved if it is stopped. */
export interface Domain extends Layout, DomainRecord {
  session: Session;
  ref: DomainRef;
  state: number;
  reason: number;
  isTransient: boolean;
  autostart: boolean;
  /** It is stopped with its memory on disk, and a start resumes it. */
  isSaved: boolean;
}

export const isActive = ({ state }: Domain): boolean => state !== STATE.stopped;

export const isRunning = ({ state }: Domain): boolean =>
  state === STATE.running || state === STATE.blocked || state === STATE.stopping;

export const isPausedFor = ({ state, reason }: Domain, ...reasons: number[]): boolean =>
  state === STATE.paused && reasons.includes(reason);

/** Either end of a migration that is under way or was cut off. A target that is still starting looks the same. */
export const isInTransit = (domain: Domain): boolean =>
  isPausedFor(domain, PAUSED.migration, PAUSED.postCopy) ||
  (domain.isTransient && isPausedFor(domain, PAUSED.starting));

export const hasMigratedAway = (domain: Domain): boolean => !isActive(domain) && domain.reason === STOPPED.migrated;

/** The VM's name, which a running domain cannot take until it stops. */
export const nameOf = ({ ref, notes: { alias } }: Domain): string =>
  alias?.domain === ref.name ? alias.name : ref.name;

/** The uids that its volumes are named for. One that was disowned and adopted again has kept its first as its uuid. */
export const ownersOf = ({ mark, ref }: Domain): string[] => (mark ? [mark.uid, ref.uuid] : [ref.uuid]);

export const isOwnFile = (domain: Domain, path: string | undefined): boolean =>
  ownersOf(domain).includes(readName(path)?.uid ?? "");

export async function listIds(session: Session, flags: number): Promise<Set<string>> {
  return new Set((await session.read(CALL.listDomains, 1, flags)).map(({ uuid }) => uuid));
}

/** Reads a host's domains, or those with the given uuids. No call here waits for a guest or for QEMU. */
export async function readDomains(session: Session, ids?: ReadonlySet<string>): Promise<Domain[]> {
  const [stats, transient, autostart, saved] = await Promise.all([
    session.read(CALL.domainStats, [], STATS.state, 0),
    listIds(session, LIST_DOMAINS.transient),
    listIds(session, LIST_DOMAINS.autostart),
    listIds(session, LIST_DOMAINS.managedSave),
  ]);
  const read = async ({ domain: ref, params }: (typeof stats)[number]): Promise<Domain> => {
    const definition = parseXml(withoutFittings(await session.read(CALL.domainXml, ref, 0)));
    const id = Number(definition.attributes.id ?? -1);
    const { state, reason } =
      id === ref.id
        ? { state: paramOf(params, "state.state"), reason: paramOf(params, "state.reason") }
        : await session.read(CALL.domainState, ref, 0);
    const layout = readLayout(definition);
    if (id >= 0 && layout.nics.some(({ type, vlan }) => type === "network" && vlan !== undefined)) {
      await dropInheritedVlans(session, ref, layout);
    }
    const record = readRecord(definition);
    // What stands first among the kept disks of a deleted VM is no root disk.
    if (record.notes.retired) for (const disk of layout.disks) if (disk.role === "root") disk.role = "data";
    return Object.assign(layout, record, {
      session,
      ref: { ...ref, id },
      state,
      reason,
      isTransient: transient.has(ref.uuid),
      autostart: autostart.has(ref.uuid),
      isSaved: saved.has(ref.uuid),
    });
  };
  const wanted = stats.filter(({ domain }) => ids?.has(domain.uuid) ?? true);
  const domains = await Promise.all(wanted.map((entry) => unlessFault(read(entry), FAULT.noDomain)));
  return domains.filter((domain) => domain !== undefined);
}

// A running interface shows its network's VLAN as if it were its own, which would look like drift.
async function dropInheritedVlans(session: Session, ref: DomainRef, { nics }: Layout): Promise<void> {
  const saved = readLayout(parseXml(await session.read(CALL.domainXml, ref, XML.inactive))).nics;
  for (const nic of nics) nic.vlan = (saved.find(({ mac }) => mac === nic.mac) ?? nic).vlan;
}

export async function readDomain(session: Session, id: string): Promise<Domain | undefined> {
  return (await readDomains(session, new Set([id])))[0];
}

/** The saved definition, with its secrets, so that defining it again loses nothing. */
export async function readDefinition({ session, ref, isTransient }: Domain): Promise<XmlElement> {
  const flags = XML.secure | XML.inactive | (isTransient ? XML.migratable : 0);
  const definition = parseXml(await session.read(CALL.domainXml, ref, flags));
  pinNvram(definition);
  return definition;
}
