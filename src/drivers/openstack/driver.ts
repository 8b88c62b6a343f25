import type { Driver, DriverContext, Verdict } from "../driver.js";
import type { Found } from "../observed.js";
import { createCapabilities } from "./capabilities.js";
import { thisMachine } from "./config/cloud.js";
import { parseOptions } from "./config/options-schema.js";
import { createConnection } from "./connection.js";
import type { OpenStackOptions } from "./options.js";
import { diff } from "./plan/diff.js";
import { resolve } from "./plan/resolve.js";
import type { Resolved } from "./plan/resolved.js";
import { review } from "./plan/review.js";
import { asGuest, type Detail, type Guest } from "./read/found.js";
import { lookup, observe } from "./read/inspect.js";
import { converge } from "./write/converge.js";
import { writeMark } from "./write/marking.js";
import { assessMove, finishMigration, migrate } from "./write/migrate.js";
import { setPower } from "./write/power.js";
import { remove } from "./write/remove.js";
import { confirm, revert } from "./write/resize.js";
import { ServerHandle } from "./write/server-handle.js";

async function settle(handle: ServerHandle, verdict: Verdict): Promise<Guest> {
  const wasReverting = handle.server.status === "REVERT_RESIZE";
  const { flavor } = handle.found;
  await handle.ready();
  if (verdict.action === "confirm") {
    await confirm(handle);
    return handle.found;
  }
  // A revert that was cut off has been finished by Nova, and only the mark is left to do.
  if (!wasReverting && handle.found.flavor === flavor) await revert(handle);
  await handle.putMark(verdict.mark);
  return handle.found;
}

/**
 * A driver for one project of an OpenStack cloud. It checks its options at once, and logs in at its first call.
 *
 * @example
 * ```ts
 * import { openstack } from "drover/openstack";
 *
 * const driver = openstack({ cloud: "prod" }); // an entry of clouds.yaml
 * ```
 */
export function openstack(options: OpenStackOptions = {}): Driver {
  const checked = parseOptions(options);
  const { bind, close } = createConnection(checked, thisMachine);
  const handleOn = (have: Found<Detail>, context: DriverContext): ServerHandle =>
    new ServerHandle(bind(context), asGuest(have));
  const driver: Driver<Detail, Resolved> = {
    type: "openstack",
    name: checked.name ?? "openstack",
    traits: { placement: "platform", uniqueIds: true, concurrency: checked.concurrency ?? 10 },
    capabilities: createCapabilities(bind),
    observe: (context) => observe(bind(context)),
    lookup: (refs, context) => lookup(bind(context), refs),
    resolve: (request, context) => resolve(bind(context), request),
    diff,
    review: (work, context) => review(bind(context), work),
    converge: (have, want, context) => converge(bind(context), have, want),
    settle: async (have, verdict, context) => settle(handleOn(have, context), verdict),
    writeMark: (have, mark, context) => writeMark(bind(context), have, mark),
    async power(have, state, context) {
      const handle = handleOn(have, context);
      await handle.ready();
      await setPower(handle, state);
      return handle.found;
    },
    assessMove: (have, context) => assessMove(bind(context), have),
    migrate: async (have, to, context) => migrate(handleOn(have, context), to),
    finishMigration: async (have, _move, context) => finishMigration(handleOn(have, context)),
    remove: (have, keep, context) => remove(bind(context), have, keep),
    close,
  };
  return driver;
}
