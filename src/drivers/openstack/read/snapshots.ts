import * as z from "zod/mini";
import { printable } from "../../../base/text.js";
import type { FoundSnapshot } from "../../capabilities.js";
import type { Api } from "../api/api.js";
import { IMAGES, listVolumeSnapshots } from "../api/collections.js";
import { parseBody } from "../api/errors.js";
import type { Image, VolumeSnapshot } from "../api/wire.js";
import { markIn, markKeys, PREFIX, SNAPSHOT, snapshotTitle, UID } from "../labels.js";
import type { Guest } from "./found.js";

// A snapshot is a Glance image of a local root disk, and a Cinder snapshot of each volume.

/** On the root disk's part, which is taken last: a `Summary` in JSON. The mark stands beside it. */
export const SUMMARY = `${PREFIX}summary`;

const summarySchema = z.object({
  consistency: z.enum(["stopped", "crash"]),
  /** How many Cinder snapshots belong to it. */
  volumes: z.number(),
  /** How many pieces the mark has. An image may have inherited more. */
  pieces: z.number(),
  /** A digest of the name of the server's key pair. */
  keyPair: z.string(),
});
export type Summary = z.infer<typeof summarySchema>;

export interface Snapshot extends FoundSnapshot {
  image: Image | undefined;
  volumes: VolumeSnapshot[];
  /** Absent if it was taken by hand, or its last part is missing. */
  summary: Summary | undefined;
  isWhole: boolean;
}

/** Such as `the snapshot nightly`, by Drover's names where it took them. */
export function nameSnapshots(parts: readonly VolumeSnapshot[]): string {
  const names = [...new Set(parts.map(({ id, name, metadata }) => metadata[SNAPSHOT] ?? (name || id)))];
  return printable(`the snapshot${names.length > 1 ? "s" : ""} ${names.join(", ")}`);
}

const propertiesOf = (image: Image | undefined): Record<string, string> =>
  Object.fromEntries(
    Object.entries(image ?? {}).flatMap(([key, value]) => (typeof value === "string" ? [[key, value]] : [])),
  );

const toIso = (time: string | null | undefined): string => new Date(time ? time.replace(/Z?$/, "Z") : 0).toISOString();

function assemble(name: string, image: Image | undefined, volumes: VolumeSnapshot[]): Snapshot {
  const last = volumes.find(({ metadata }) => metadata[SUMMARY]);
  const properties = last?.metadata ?? propertiesOf(image);
  const summary = summarySchema.safeParse(parseBody(properties[SUMMARY] ?? "")).data;
  const pieces = markKeys(properties).filter((key) => Number(key.split(".").pop()) < (summary?.pieces ?? 0));
  const isUsable = ({ status }: VolumeSnapshot): boolean => /^(available|restoring|backing-up)$/.test(status);
  return {
    ...{ name, image, volumes, summary },
    createdAt: toIso((image ?? last ?? volumes[0])?.created_at),
    consistency: summary?.consistency ?? "unknown",
    mark: markIn(Object.fromEntries(pieces.map((key) => [key, properties[key] ?? ""]))).mark,
    isWhole: summary?.volumes === volumes.length && volumes.every(isUsable) && (image?.status ?? "active") === "active",
  };
}

const isPartOf = (image: Image, uid: string): boolean => image.name === snapshotTitle(uid, String(image[SNAPSHOT]));

/** The snapshots that Drover took of a uid, half-made ones included. `volumeSnapshots` are the project's. */
export async function listOwnSnapshots(api: Api, uid: string, volumeSnapshots?: VolumeSnapshot[]): Promise<Snapshot[]> {
  const { projectId } = await api.access();
  const [listed, all] = await Promise.all([
    api.list(IMAGES, { [UID]: uid, owner: projectId }),
    volumeSnapshots ?? listVolumeSnapshots(api),
  ]);
  const images = listed.filter((image) => isPartOf(image, uid));
  const volumes = all.filter(({ metadata }) => metadata[UID] === uid && metadata[SNAPSHOT]);
  const names = [...images.map((image) => image[SNAPSHOT]), ...volumes.map(({ metadata }) => metadata[SNAPSHOT])];
  return [...new Set(names.map(String))].flatMap((name) => {
    const [image, ...doubles] = images
      .filter((one) => one[SNAPSHOT] === name)
      .sort((a, b) => Number(b.status === "active") - Number(a.status === "active"));
    const parts = volumes.filter(({ metadata }) => metadata[SNAPSHOT] === name);
    // A request whose reply was lost may have left a second image.
    return [assemble(name, image, parts), ...doubles.map((one) => ({ ...assemble(name, one, []), isWhole: false }))];
  });
}

/** The images that someone took of the server by hand. The one that holds a shelved server's disk is no snapshot. */
async function listOthers(api: Api, { id, mark }: Guest): Promise<Snapshot[]> {
  const isSnapshot = (image: Image): boolean =>
    image.instance_uuid === id &&
    image.block_device_mapping === undefined &&
    !image.name?.endsWith("-shelved") &&
    !isPartOf(image, mark?.uid ?? "");
  return (await api.list(IMAGES, { instance_uuid: id, status: "active" })).filter(isSnapshot).map((image) => ({
    ...{ name: image.name || image.id, image, volumes: [], summary: undefined, isWhole: true },
    ...{ createdAt: toIso(image.created_at), consistency: "unknown" },
  }));
}

/** Every snapshot of a server, oldest first. */
export async function listSnapshots(api: Api, have: Guest, volumeSnapshots?: VolumeSnapshot[]): Promise<Snapshot[]> {
  const lists = await Promise.all([
    have.mark ? listOwnSnapshots(api, have.mark.uid, volumeSnapshots) : [],
    listOthers(api, have),
  ]);
  return lists.flat().sort((a, b) => a.createdAt.localeCompare(b.createdAt));
}

export const toFound = ({ name, createdAt, consistency, mark }: Snapshot): FoundSnapshot => ({
  ...{ name, createdAt, consistency },
  ...(mark && { mark }),
});
