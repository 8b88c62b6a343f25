import { DroverError } from "../../../base/errors.js";
import type { Session } from "../connect/session.js";
import { type BaseImage, findStored } from "../images/stored.js";
import { ensureUploaded, type LocalImage } from "./local-image.js";
import { MIB, pathOf, poolsOf, type Volume } from "./pools.js";
import { describe, findSize, growVolume, recreateVolume } from "./volumes.js";

/** Looks for an image in the VM's own pool, then in the driver's. */
export async function findImage(session: Session, name: string, storage: string): Promise<BaseImage | undefined> {
  const pools = await poolsOf(session);
  for (const poolName of new Set([storage, session.settings.pool])) {
    const pool = pools.find((candidate) => candidate.name === poolName);
    const facts = pool && (await findSize({ pool, name })) !== undefined ? await describe({ pool, name }) : undefined;
    if (pool && facts)
      return { volume: { pool, name }, format: facts.format === "iso" ? "raw" : facts.format, bytes: facts.bytes };
  }
  return undefined;
}

export interface RootSpec {
  image: string;
  localImage: LocalImage | undefined;
  /** `image` is the checksum of an image by URL. */
  isDownloaded: boolean;
  clone: "linked" | "full" | undefined;
  sizeMiB: number | undefined;
}

/** Makes a root disk, in place of any unfinished one of that name. */
export async function createRoot(volume: Volume, spec: RootSpec): Promise<void> {
  const { image, localImage, isDownloaded, clone, sizeMiB = 0 } = spec;
  const { pool } = volume;
  const { session } = pool;
  const base = localImage
    ? { ...localImage, volume: await ensureUploaded(pool, localImage) }
    : await (isDownloaded ? findStored(pool, image) : findImage(session, image, pool.name));
  if (!base) {
    const message = `The image ${image} is no longer on ${session.name}. Put it back, or plan again.`;
    throw new DroverError("not-found", message, { host: session.name });
  }
  const bytes = Math.max(base.bytes, sizeMiB * MIB);
  // An overlay in a shared pool must not lean on a file that only this host has.
  if (clone === "full" || base.volume.pool.name !== pool.name) {
    await recreateVolume(volume, { format: "qcow2", bytes: base.bytes }, base.volume);
    await growVolume(volume, bytes);
  } else {
    await recreateVolume(volume, {
      format: "qcow2",
      bytes,
      backing: { path: pathOf(base.volume), format: base.format },
    });
  }
}
