import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import { Readable } from "node:stream";
import { DroverError, throwIfAborted } from "../../../base/errors.js";
import { untilAborted } from "../../../base/wait.js";
import type { ImageSource } from "../../../model/image.js";
import type { FoundImage, ImageFile } from "../../capabilities.js";
import { getImage } from "../api/collections.js";
import { hasStatus } from "../api/errors.js";
import { type Image, imageSchema } from "../api/wire.js";
import type { Call } from "../connection.js";
import { PREFIX } from "../labels.js";
import type { Want } from "../plan/resolved.js";
import { CHECKSUM, CONTENT, IMAGE_TAG, isDamaged, isUsable, listUploads, readImageUsers } from "../read/images.js";
import { deleteImage } from "./delete-snapshot.js";

// How long another runner's upload is waited for. One that Glance lost track of stays "saving" for ever.
const OTHER_UPLOAD_MS = 120_000;
const POLL_MS = 2000;

function assertFits({ vm, resolved }: Want, { name }: ImageSource, neededGiB: number): void {
  const hasLocalRoot = !resolved.options.bootFromVolume;
  const roomGiB = hasLocalRoot ? resolved.flavor.disk : (vm.rootDiskMiB ?? 0) / 1024;
  if (roomGiB === 0 || roomGiB >= neededGiB) return;
  const message = `The image ${name} needs a root disk of ${neededGiB}GiB, and ${vm.name} has ${roomGiB}GiB.`;
  throw new DroverError("invalid-input", `${message} Declare rootDisk: "${neededGiB}GiB".`, { vm: vm.key });
}

async function createRecord({ api, context }: Call, { name, checksum }: ImageSource, file: ImageFile): Promise<Image> {
  const hash = createHash("sha512");
  for await (const chunk of createReadStream(file.path, { signal: context.signal })) hash.update(chunk);
  const image = {
    name: `${PREFIX}${name.slice(0, 200)}:${checksum.replace(/^\w+:/, "").slice(0, 12)}`,
    ...{ disk_format: file.format, container_format: "bare", visibility: "private" },
    min_disk: Math.ceil(file.virtualMiB / 1024),
    tags: [IMAGE_TAG],
    [CHECKSUM]: checksum,
    [CONTENT]: hash.digest("hex"),
  };
  return (await api.send("image", "POST", "/images", image)).read(undefined, imageSchema);
}

async function send({ api, context }: Call, { id }: Image, { path, bytes }: ImageFile): Promise<void> {
  async function* counted(): AsyncGenerator<Buffer> {
    let done = 0;
    for await (const chunk of createReadStream(path, { highWaterMark: 2 ** 20 })) {
      yield chunk;
      done += chunk.length;
      context.progress("upload", done, bytes);
    }
  }
  const upload = { bytes, open: () => Readable.from(counted(), { objectMode: false }) };
  await api.send("image", "PUT", `/images/${id}/file`, undefined, { upload });
}

/** Fills an empty record. Answers false if another runner has got to it first. */
async function upload(call: Call, record: Image, file: ImageFile): Promise<boolean> {
  try {
    await send(call, record, file);
    const stored = await getImage(call.api, record.id);
    if (stored && isUsable(stored) && stored.size === file.bytes) return true;
    const fault = stored?.status === "active" ? "other bytes than were sent" : `it as ${stored?.status ?? "deleted"}`;
    throw new DroverError("platform", `After the upload of ${record.name}, Glance has ${fault}. Apply again.`);
  } catch (error) {
    if (hasStatus(error, 409)) return false;
    // The reply may have been lost. Otherwise the record goes, or is used by the next upload.
    const now = await getImage(call.api, record.id).catch(() => undefined);
    if (now && isUsable(now) && now.size === file.bytes) return true;
    await deleteImage(call, record.id).catch(() => undefined);
    throw error;
  }
}

async function provide(call: Call, source: ImageSource, want: Want, fetch: () => Promise<ImageFile>): Promise<void> {
  const { clock, signal } = call.context;
  for (const patience = clock.now() + OTHER_UPLOAD_MS; ; await clock.sleep(POLL_MS, signal)) {
    const copies = await listUploads(call.api, source.checksum);
    const usable = copies.find(isUsable);
    if (usable) return assertFits(want, source, usable.min_disk);
    if (copies.some(({ status }) => status === "saving") && clock.now() < patience) continue;
    const file = await fetch();
    assertFits(want, source, Math.ceil(file.virtualMiB / 1024));
    // Another runner may have begun during the download.
    const now = await listUploads(call.api, source.checksum);
    const isNews = (image: Image): boolean =>
      !copies.some(({ id, status }) => id === image.id && status === image.status);
    if (now.some((image) => isNews(image) && image.status !== "queued")) continue;
    for (const { id } of now.filter((image) => isDamaged(image) || image.status === "killed"))
      await deleteImage(call, id);
    const record = now.find(({ status }) => status === "queued") ?? (await createRecord(call, source, file));
    if (await upload(call, record, file)) return;
  }
}

export function ensureImage(
  call: Call,
  source: ImageSource,
  want: Want,
  fetch: () => Promise<ImageFile>,
): Promise<void> {
  const { signal } = call.context;
  const turn = call.lockOf(source.checksum).runExclusive(() => {
    throwIfAborted(signal);
    return provide(call, source, want, fetch);
  });
  return untilAborted(turn, signal);
}

export async function removeImage(call: Call, { id, checksum }: FoundImage): Promise<void> {
  const image = (await listUploads(call.api, checksum)).find((one) => one.id === id);
  if (!image) return;
  const user = (await readImageUsers(call.api))(image);
  if (user === undefined && (await deleteImage(call, id))) return;
  throw new DroverError("busy", `The image ${image.name} is needed by ${user ?? "a disk that was cloned from it"}.`);
}
