import type { Capabilities } from "../capabilities.js";
import type { DriverContext } from "../driver.js";
import type { Found } from "../observed.js";
import type { Connection } from "./connection.js";
import { describe } from "./plan/describe.js";
import { assessRemoval } from "./plan/removal.js";
import type { Resolved } from "./plan/resolved.js";
import { assessSnapshot } from "./plan/snapshot-cost.js";
import { readConsole } from "./read/console.js";
import { asGuest, type Detail } from "./read/found.js";
import { listImages } from "./read/images.js";
import { listSnapshots, toFound } from "./read/snapshots.js";
import { assessEvacuation, listPrepared, takeOver } from "./write/evacuate.js";
import { ensureImage, removeImage } from "./write/images.js";
import { ServerHandle } from "./write/server-handle.js";
import { removeSnapshot, restoreSnapshot, takeSnapshot } from "./write/snapshots.js";

/** All but `exec`: Nova has no way to run a program in a guest. */
export function createCapabilities(bind: Connection["bind"]): Capabilities<Detail, Resolved> {
  const handleOn = (have: Found<Detail>, context: DriverContext): ServerHandle =>
    new ServerHandle(bind(context), asGuest(have));
  return {
    removal: { assess: (have, keep, context) => assessRemoval(bind(context), have, keep) },
    snapshots: {
      assess: async (have, intent, context) => assessSnapshot(bind(context), asGuest(have), intent),
      async list(have, context) {
        const snapshots = await listSnapshots(bind(context).api, asGuest(have));
        return snapshots.filter(({ isWhole }) => isWhole).map(toFound);
      },
      take: async (have, name, context) => takeSnapshot(handleOn(have, context), name),
      // Drover freezes nothing, and Nova undoes a freeze of its own whatever becomes of the caller.
      thaw: async () => undefined,
      restore: async (have, name, mark, context) => restoreSnapshot(handleOn(have, context), name, mark),
      remove: async (have, name, context) => removeSnapshot(handleOn(have, context), name),
    },
    console: { read: async (have, context) => readConsole(bind(context).api, asGuest(have)) },
    images: {
      list: (context) => listImages(bind(context).api),
      ensure: (source, want, fetch, context) => ensureImage(bind(context), source, want, fetch),
      remove: (image, context) => removeImage(bind(context), image),
    },
    discovery: { describe: async (have, context) => describe(bind(context), asGuest(have)) },
    failover: {
      placement: "platform",
      list: (context) => listPrepared(bind(context)),
      assess: (lost, context) => assessEvacuation(bind(context), lost),
      takeOver: (lost, target, context) => takeOver(bind(context), lost, target),
    },
  };
}
