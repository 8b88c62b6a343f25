import { Mutex } from "async-mutex";
import { DroverError } from "../../../base/errors.js";
import type { ImageSource } from "../../../model/image.js";
import type { ImageFile } from "../../capabilities.js";
import type { Site } from "../connect/site.js";
import type { Settings } from "../options.js";
import { imageTooLarge } from "../plan/needs.js";
import type { Want } from "../plan/resolve.js";
import { inspectImage, type LocalImage, uploadVerified } from "../storage/local-image.js";
import { MIB, poolNamed } from "../storage/pools.js";
import { copyIn, findStored, receiptIn } from "./stored.js";

// One upload at a time for each driver. Hosts that share a pool then find the first one's copy.
const turns = new WeakMap<Settings, Mutex>();

function assertFits({ vm }: Want, bytes: number): void {
  const imageMiB = Math.ceil(bytes / MIB);
  if (imageMiB <= (vm.rootDiskMiB ?? imageMiB)) return;
  throw new DroverError("invalid-input", `The rootDisk of ${vm.name} is too small: ${imageTooLarge(imageMiB)}.`);
}

async function inspect({ path }: ImageFile): Promise<LocalImage> {
  const image = await inspectImage(path);
  if (typeof image === "string") throw new DroverError("damaged-data", image);
  return image;
}

/** Puts an image by URL in the pool that the VM's root disk is to be made in. */
export async function ensureImage(
  site: Site,
  { checksum }: ImageSource,
  want: Want,
  fetch: () => Promise<ImageFile>,
): Promise<void> {
  const { rootStorage } = want.resolved;
  if (rootStorage === undefined) return;
  const pool = await poolNamed(site.on(want.host), rootStorage);
  const stored = await findStored(pool, checksum);
  if (stored) return assertFits(want, stored.bytes);

  const image = await inspect(await fetch());
  assertFits(want, image.bytes);
  const turn = turns.get(site.settings) ?? new Mutex();
  turns.set(site.settings, turn);
  await turn.runExclusive(() => uploadVerified(image, copyIn(pool, checksum, image.format), receiptIn(pool, checksum)));
}
