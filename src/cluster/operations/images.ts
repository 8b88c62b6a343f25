import type { CallOptions, WriteOptions } from "../../base/call.js";
import { DroverError, isDroverError } from "../../base/errors.js";
import type { FoundImage } from "../../drivers/capabilities.js";
import { whilePlacing } from "../execute/reserve.js";
import { logged } from "../history/logged.js";
import { readReservations } from "../observe/world.js";
import type { Runtime } from "../runtime.js";
import { type Session, withSession } from "../session.js";
import { checkOptions, flag } from "./call-options.js";

/** One copy of an image that Drover put on a platform. */
export interface StoredImage extends FoundImage {
  driver: string;
}

/** The options of `cluster.images.prune`. */
export interface PruneOptions extends WriteOptions {
  dryRun?: boolean | undefined;
}

/** The result of `cluster.images.prune`. In a dry run, `removed` are those that would be. */
export interface PruneResult {
  dryRun: boolean;
  removed: StoredImage[];
  /** Each has its `neededBy`. */
  kept: StoredImage[];
}

/** The images that fleets' `images` have put on the platforms. Drover never lists or removes any other. */
export interface ClusterImages {
  list(options?: CallOptions): Promise<StoredImage[]>;
  /** Removes the copies that no disk or snapshot needs. A later apply fetches one again if it must. */
  prune(options?: PruneOptions): Promise<PruneResult>;
}

async function listImages(session: Session): Promise<StoredImage[]> {
  const lists = [...session.runtime.drivers.keys()].map(async (driver) => {
    const found = await session.read(driver, "the list of images", async (it, context) =>
      it.capabilities?.images?.list(context),
    );
    return (found ?? []).map((image) => ({ driver, ...image }));
  });
  return (await Promise.all(lists)).flat();
}

/** Why the image must stay after all, if it must. */
async function remove(session: Session, { driver, ...image }: StoredImage): Promise<string | undefined> {
  try {
    // A removal can be repeated, so it is retried like a read.
    await session.read(driver, "the removal of an image", async (it, context) =>
      it.capabilities?.images?.remove(image, context),
    );
    return undefined;
  } catch (error) {
    if (isDroverError(error, "busy")) return error.message;
    throw error;
  }
}

async function prune(session: Session): Promise<PruneResult> {
  // Until its VM exists, nothing shows that a running apply needs an image. No other can begin under this lock.
  const working = new Set((await readReservations(session)).map(({ driver }) => driver));
  const result: PruneResult = { dryRun: session.isReadOnly, removed: [], kept: [] };
  for (const image of await listImages(session)) {
    const neededBy =
      image.neededBy ??
      (working.has(image.driver)
        ? "an operation that is under way"
        : session.isReadOnly
          ? undefined
          : await remove(session, image));
    if (neededBy === undefined) result.removed.push(image);
    else result.kept.push({ ...image, neededBy });
  }
  return result;
}

export function imagesOf(runtime: Runtime): ClusterImages {
  function assertAble(): void {
    if ([...runtime.drivers.values()].some(({ capabilities }) => capabilities?.images)) return;
    throw new DroverError("unsupported", "No driver of this cluster stores images by URL.");
  }
  return {
    async list(options = {}) {
      checkOptions("images.list", options);
      assertAble();
      return withSession(runtime, { fleets: [], readOnly: true, signal: options.signal }, listImages);
    },
    prune: (options = {}) =>
      logged(runtime, { operation: "images.prune", isAlwaysLogged: true }, options, async (it, own) => {
        checkOptions("images.prune", own, { dryRun: flag });
        assertAble();
        const scope = { fleets: [], readOnly: own.dryRun, signal: own.signal };
        return withSession(it, scope, (session) => whilePlacing(session, () => prune(session)));
      }),
  };
}
