import type { FoundImage } from "../../capabilities.js";
import type { Api } from "../api/api.js";
import { IMAGES, listVolumes, SERVERS } from "../api/collections.js";
import type { Image } from "../api/wire.js";
import { PREFIX } from "../labels.js";
import { isGone, isStub } from "./server-state.js";

/** The tag of an image that Drover uploaded. A snapshot inherits an image's properties, but not its tags. */
export const IMAGE_TAG = `${PREFIX}image`;
/** Image properties: the checksum of the download, and the SHA-512 of the bytes that were to be uploaded. */
export const CHECKSUM = `${PREFIX}checksum`;
export const CONTENT = `${PREFIX}sha512`;

/** The images that Drover uploaded to this project, oldest first and half-made ones included. */
export async function listUploads(api: Api, checksum?: string): Promise<Image[]> {
  const { projectId } = await api.access();
  const images = await api.list(IMAGES, {
    tag: IMAGE_TAG,
    owner: projectId,
    ...(checksum && { [CHECKSUM]: checksum }),
  });
  const isIt = ({ tags, owner, [CHECKSUM]: its }: Image): boolean =>
    tags.includes(IMAGE_TAG) && owner === projectId && typeof its === "string" && its === (checksum ?? its);
  return images.filter(isIt).sort((a, b) => `${a.created_at}${a.id}`.localeCompare(`${b.created_at}${b.id}`));
}

/** Glance hashes what it receives, with SHA-512 unless the operator chose otherwise. */
export const isDamaged = (image: Image): boolean =>
  image.status === "active" && image.os_hash_algo === "sha512" && image.os_hash_value !== image[CONTENT];

export const isUsable = (image: Image): boolean => image.status === "active" && !isDamaged(image);

export const findUpload = async (api: Api, checksum: string): Promise<Image | undefined> =>
  (await listUploads(api, checksum)).find(isUsable);

/** Gives a function that says what needs an image. */
export async function readImageUsers(api: Api): Promise<(image: Image) => string | undefined> {
  const { projectId } = await api.access();
  const [servers, volumes, images] = await Promise.all([
    api.list(SERVERS),
    listVolumes(api),
    api.list(IMAGES, { owner: projectId }),
  ]);
  return ({ id, status }) => {
    if (status === "saving") return "an upload that is under way";
    const server = servers.find((one) => !isGone(one) && typeof one.image === "object" && one.image?.id === id);
    if (server) return `the server ${server.name ?? server.id}`;
    const volume = volumes.find(({ volume_image_metadata }) => volume_image_metadata?.image_id === id);
    if (volume) return `the volume ${volume.name || volume.id}`;
    const snapshot = images.find((one) => one.base_image_ref === id);
    if (snapshot) return `the snapshot ${snapshot.name || snapshot.id}`;
    return servers.some(isStub) ? "a cell of Nova that does not answer" : undefined;
  };
}

export async function listImages(api: Api): Promise<FoundImage[]> {
  const uploads = await listUploads(api);
  if (uploads.length === 0) return [];
  const userOf = await readImageUsers(api);
  return uploads.map((image) => ({
    checksum: String(image[CHECKSUM]),
    id: image.id,
    host: null,
    sizeMiB: Math.ceil((image.size ?? 0) / 2 ** 20),
    createdAt: image.created_at ?? undefined,
    neededBy: userOf(image),
  }));
}
