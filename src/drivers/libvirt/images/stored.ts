import type { Pool, Volume } from "../storage/pools.js";
import { describe, findSize } from "../storage/volumes.js";

/** An image that is on a host. */
export interface BaseImage {
  volume: Volume;
  format: string;
  bytes: number;
}

const STORED = /^drover-image-(sha256|sha512)-([0-9a-f]+)\.(?:qcow2|img)$/;
const EXTENSIONS = { qcow2: "qcow2", raw: "img" } as const;

const stemOf = (checksum: string): string => `drover-image-${checksum.replace(":", "-")}`;

export const copyIn = (pool: Pool, checksum: string, format: keyof typeof EXTENSIONS): Volume => ({
  pool,
  name: `${stemOf(checksum)}.${EXTENSIONS[format]}`,
});

/** The empty volume that says that the pool's copy is whole. */
export const receiptIn = (pool: Pool, checksum: string): Volume => ({ pool, name: `${stemOf(checksum)}.verified` });

/** The checksum of the image that a volume of this name holds. */
export function checksumOf(name: string): string | undefined {
  const [, algorithm, digest] = STORED.exec(name) ?? [];
  return digest && `${algorithm}:${digest}`;
}

/** The pool's copy of an image by URL, if it has a whole one. */
export async function findStored(pool: Pool, checksum: string): Promise<BaseImage | undefined> {
  if ((await findSize(receiptIn(pool, checksum))) === undefined) return undefined;
  for (const format of ["qcow2", "raw"] as const) {
    const volume = copyIn(pool, checksum, format);
    const facts = (await findSize(volume)) === undefined ? undefined : await describe(volume);
    if (facts) return { volume, format, bytes: facts.bytes };
  }
  return undefined;
}
