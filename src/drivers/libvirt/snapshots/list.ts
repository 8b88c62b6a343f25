import type { Consistency, FoundSnapshot } from "../../capabilities.js";
import type { Domain } from "../domain/domain.js";
import { type DiskLayout, readDisks } from "../domain/layout.js";
import { type DomainRecord, readRecord } from "../domain/record.js";
import { readSnapshots, type Snapshot } from "../domain/snapshots.js";
import { XML } from "../rpc/constants.js";
import { attributeOf, childOf, childrenOf, element, parseXml, textOf, type XmlElement } from "../xml.js";

/** How far a snapshot of Drover's has got. */
export type Stage = Exclude<Consistency, "unknown"> | "unfinished";

const OWN = /^Taken by Drover at (\d{4}-[\d-]+T[\d:.]+Z) \((stopped|quiesced|crash|unfinished)\)$/;

/** libvirt has no field for consistency, and keeps the time only to the second. */
export const describeStage = (stage: Stage, at: number): string =>
  `Taken by Drover at ${new Date(at).toISOString()} (${stage})`;

function readDescription({ definition }: Snapshot): { createdAt?: string; stage?: Stage } {
  const [, createdAt, stage] = OWN.exec(textOf(childOf(definition, "description")) ?? "") ?? [];
  return { createdAt, stage: stage as Stage | undefined };
}

export const isHalfMade = (snapshot: Snapshot): boolean => readDescription(snapshot).stage === "unfinished";

export const hasMemory = ({ definition }: Snapshot): boolean =>
  attributeOf(definition, "memory", "snapshot") === "internal";

const modesOf = ({ definition }: Snapshot): XmlElement[] => childrenOf(childOf(definition, "disks"), "disk");

export const isExternal = (snapshot: Snapshot): boolean =>
  [...modesOf(snapshot), ...childrenOf(snapshot.definition, "memory")].some(
    ({ attributes }) => attributes.snapshot === "external",
  );

/** The definition that the domain had saved at the time. */
export function savedIn({ definition }: Snapshot): XmlElement {
  const saved = childOf(definition, "inactiveDomain") ?? childOf(definition, "domain");
  return { ...(saved ?? element("domain")), name: "domain" };
}

/** The disks that have the snapshot inside them. */
export function disksIn(snapshot: Snapshot): DiskLayout[] {
  const inside = modesOf(snapshot).filter(({ attributes }) => attributes.snapshot === "internal");
  const disks = childrenOf(snapshot.definition, "domain").flatMap(readDisks);
  return disks.filter(({ target }) => inside.some(({ attributes }) => attributes.name === target));
}

/** The domain's metadata at the time. A restore puts today's in its place for a while. */
export function metadataIn(snapshot: Snapshot): XmlElement {
  const saved = savedIn(snapshot);
  const { restoring } = readRecord(saved).notes;
  return restoring ? parseXml(restoring.metadata) : (childOf(saved, "metadata") ?? element("metadata"));
}

export const recordIn = (snapshot: Snapshot): DomainRecord => readRecord(element("domain", {}, metadataIn(snapshot)));

export function toFoundSnapshot(snapshot: Snapshot): FoundSnapshot {
  const { ref, definition } = snapshot;
  const { stage, createdAt } = readDescription(snapshot);
  const { mark } = recordIn(snapshot);
  // A restore takes back no memory, so such a snapshot is as good as a power cut.
  const wasStopped = textOf(childOf(definition, "state")) === "shutoff";
  const seen = wasStopped ? "stopped" : hasMemory(snapshot) ? "crash" : "unknown";
  return {
    name: ref.name,
    createdAt: createdAt ?? new Date(Number(textOf(childOf(definition, "creationTime"))) * 1000).toISOString(),
    consistency: stage === undefined || stage === "unfinished" ? seen : stage,
    ...(mark && { mark }),
  };
}

export async function listSnapshots(domain: Domain): Promise<FoundSnapshot[]> {
  const whole = (await readSnapshots(domain)).filter((snapshot) => !isHalfMade(snapshot));
  return whole.map(toFoundSnapshot).sort((a, b) => Date.parse(a.createdAt) - Date.parse(b.createdAt));
}

/** One snapshot, even if half made, with its secrets, so that defining it again loses nothing. */
export const findSnapshot = async (domain: Domain, name: string): Promise<Snapshot | undefined> =>
  (await readSnapshots(domain, XML.secure)).find(({ ref }) => ref.name === name);
