import { createHash } from "node:crypto";
import type { Session } from "../connect/session.js";
import { type Domain, ownersOf, readDefinition } from "../domain/domain.js";
import { type DomainRecord, readRecord } from "../domain/record.js";
import { unlessFault } from "../rpc/errors.js";
import { editionOf, nextEdition, readName, volumeName } from "../storage/names.js";
import { MIB, type Pool, poolsOf, refresh, refreshOnce, type Volume, volumeOf } from "../storage/pools.js";
import { ownedVolumes } from "../storage/sweep.js";
import { deleteVolume, listVolumes, readStart, sizeOf, writeFile } from "../storage/volumes.js";
import { childOf, element, formatXml, parseXml, type XmlElement } from "../xml.js";

const LARGEST_BYTES = 8 * MIB;

/** A VM's definition, kept beside its disks so that it outlives the host. */
export interface Standby extends DomainRecord {
  host: string;
  autostart: boolean;
  definition: XmlElement;
  edition: number;
}

/** What the file should hold, and the start of the label that says so. */
async function draft(domain: Domain): Promise<{ content: Buffer; digest: string }> {
  const facts = { host: domain.session.name, autostart: `${domain.autostart}` };
  const content = Buffer.from(formatXml(element("standby", facts, await readDefinition(domain))));
  return { content, digest: createHash("sha256").update(content).digest("hex").slice(0, 16) };
}

/** The pool of the root disk, or else of the first disk that is in one. */
export async function standbyPool({ disks, session }: Domain): Promise<Pool | undefined> {
  const pools = await poolsOf(session);
  const ordered = disks.toSorted((a, b) => Number(b.role === "root") - Number(a.role === "root"));
  return ordered.map((disk) => volumeOf(disk, pools)?.pool).find(Boolean);
}

const filesOf = async (domain: Domain): Promise<Volume[]> =>
  (await ownedVolumes(domain.session, ownersOf(domain))).filter(({ role }) => role === "standby");

async function isCurrent(
  [file, other]: readonly Volume[],
  { content, digest }: Awaited<ReturnType<typeof draft>>,
): Promise<boolean> {
  // A kill can leave a file that has its name and not yet its content.
  return Boolean(
    file && !other && readName(file.name)?.label.startsWith(digest) && (await sizeOf(file)) === content.length,
  );
}

/** Whether a hand edit or a migration by hand has outdated the standby definition. Only reads. */
export async function isStandbyStale(domain: Domain): Promise<boolean> {
  const pool = await standbyPool(domain);
  if (pool) await refreshOnce(pool);
  return !(await isCurrent(await filesOf(domain), await draft(domain)));
}

/** Brings the standby definition of a VM that fails over up to date. The new file is whole before the old one goes. */
export async function keepStandby(domain: Domain): Promise<void> {
  const { mark, notes } = domain;
  const pool = mark?.rules.failover && !notes.building && !notes.retired && (await standbyPool(domain));
  if (!mark || !pool) return;
  const wanted = await draft(domain);
  if (await isCurrent(await filesOf(domain), wanted)) return;
  await refresh(pool);
  const earlier = await filesOf(domain);
  const label = `${wanted.digest}-${nextEdition(
    "standby",
    earlier.map(({ name }) => name),
  )}`;
  await writeFile({ pool, name: volumeName({ uid: mark.uid, role: "standby", label }) }, wanted.content);
  for (const file of earlier) await deleteVolume(file);
}

export async function dropStandby(domain: Domain): Promise<void> {
  const pool = await standbyPool(domain);
  if (pool) await refresh(pool);
  for (const file of await filesOf(domain)) await deleteVolume(file);
}

async function readStandby(file: Volume): Promise<Standby[]> {
  const text = (await unlessFault(readStart(file, LARGEST_BYTES)))?.toString() ?? "";
  if (!text.endsWith("</standby>")) return [];
  const root = parseXml(text);
  const definition = childOf(root, "domain");
  const { host, autostart } = root.attributes;
  if (!definition || host === undefined) return [];
  return [
    { ...readRecord(definition), host, autostart: autostart === "true", definition, edition: editionOf(file.name) },
  ];
}

/** The standby files of every VM that a host sees. */
export async function listStandbyFiles(session: Session): Promise<Volume[]> {
  const pools = await poolsOf(session);
  await Promise.all(pools.map((pool) => refresh(pool)));
  return (await Promise.all(pools.map(listVolumes))).flat().filter(({ name }) => readName(name)?.role === "standby");
}

/** The newest whole definition of each VM among the files. */
export async function readStandbys(files: readonly Volume[]): Promise<Standby[]> {
  const distinct = [...new Map(files.map((file) => [file.name, file])).values()];
  const all = (await Promise.all(distinct.map(readStandby))).flat().sort((a, b) => a.edition - b.edition);
  return [...new Map(all.map((standby) => [standby.mark?.uid, standby])).values()];
}
