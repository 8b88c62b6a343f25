import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import { open, stat } from "node:fs/promises";
import { resolve } from "node:path";
import { DroverError, messageOf } from "../../../base/errors.js";
import { HEADER_BYTES, readImageHeader } from "../../../model/image-header.js";
import { type Pool, refresh, type Volume } from "./pools.js";
import { createVolume, deleteVolume, download, findSize, sizeOf, upload } from "./volumes.js";

/** A disk image on the machine that runs Drover. */
export interface LocalImage {
  path: string;
  format: "qcow2" | "raw";
  fileBytes: number;
  /** The size that a guest sees. */
  bytes: number;
  modifiedMs: number;
}

export const isLocalImage = (image: string): boolean => /^(\.{0,2}[/\\]|[A-Za-z]:[/\\])/.test(image);

/** Reads an image's header, or says why it cannot be used. */
export async function inspectImage(image: string): Promise<LocalImage | string> {
  const path = resolve(image);
  const header = Buffer.alloc(HEADER_BYTES);
  try {
    const stats = await stat(path);
    if (!stats.isFile()) return `${path} is not a disk image.`;
    const file = await open(path);
    await file.read(header, 0, header.length, 0).finally(() => file.close());
    const read = readImageHeader(header, stats.size);
    if ("fault" in read) return `${path} ${read.fault}`;
    return { path, fileBytes: stats.size, modifiedMs: stats.mtimeMs, format: read.format, bytes: read.virtualBytes };
  } catch (error) {
    return `The image file cannot be read: ${messageOf(error)}.`;
  }
}

async function digestOf(path: string, signal: AbortSignal): Promise<string> {
  const hash = createHash("sha256");
  for await (const chunk of createReadStream(path, { signal, highWaterMark: 2 ** 20 })) hash.update(chunk as Buffer);
  return hash.digest("hex");
}

const digestOnce = ({ path, modifiedMs }: LocalImage, { session: { context } }: Pool): Promise<string> =>
  context.once(`libvirt/digest/${path}/${modifiedMs}`, () => digestOf(path, context.signal));

/**
 * Volumes cannot be renamed, so an empty `receipt` says that the image was read back and found whole. Two runners may
 * upload at once: they write the same bytes.
 */
export async function uploadVerified(image: LocalImage, volume: Volume, receipt: Volume): Promise<void> {
  const { pool } = volume;
  const { session } = pool;
  if ((await findSize(receipt)) !== undefined) {
    if ((await sizeOf(volume)) !== undefined) return;
    await deleteVolume(receipt);
  }
  const digest = await digestOnce(image, pool);
  const isNew = await createVolume(volume, { format: image.format, bytes: image.bytes });
  try {
    await upload(volume, readWithProgress(image, pool));
    const hash = createHash("sha256");
    await download(volume, image.fileBytes, (chunk) => hash.update(chunk));
    if (hash.digest("hex") !== digest) {
      const message = `${image.path} did not arrive whole on ${session.name}. Check the pool ${pool.name}, and try again.`;
      throw new DroverError("damaged-data", message, { host: session.name });
    }
  } catch (error) {
    // Disks may be built on a file that was there before, or that another runner has finished meanwhile.
    const discard = async (): Promise<unknown> => isNew && ((await findSize(receipt)) ?? deleteVolume(volume));
    await discard().catch(() => {});
    throw error;
  }
  await createVolume(receipt, { format: "raw", bytes: 0 });
  await refresh(pool);
}

/** The image as a volume of the pool, named for its content. */
export async function ensureUploaded(pool: Pool, image: LocalImage): Promise<Volume> {
  const digest = await digestOnce(image, pool);
  const stem = `drover-image-${digest.slice(0, 32)}`;
  const volume = { pool, name: `${stem}.${image.format === "raw" ? "img" : "qcow2"}` };
  const receipt = { pool, name: `${stem}.verified` };
  await pool.session.once(`upload/${pool.name}/${digest}`, () => uploadVerified(image, volume, receipt));
  return volume;
}

async function* readWithProgress({ path, fileBytes, modifiedMs }: LocalImage, pool: Pool): AsyncIterable<Buffer> {
  let sent = 0;
  for await (const chunk of createReadStream(path, { highWaterMark: 2 ** 22 })) {
    // Other bytes must never be written under this content's name.
    if ((await stat(path)).mtimeMs !== modifiedMs) {
      throw new DroverError("plan-changed", `${path} has changed since it was planned. Apply again.`);
    }
    yield chunk as Buffer;
    sent += (chunk as Buffer).length;
    pool.session.context.progress("upload", sent, fileBytes);
  }
}
