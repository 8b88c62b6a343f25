import * as z from "zod/mini";
import type { CallOptions } from "../../base/call.js";
import { mapLimited } from "../../base/concurrency.js";
import { isDroverError } from "../../base/errors.js";
import { callback } from "../../base/schema.js";
import { vmShape } from "../../model/fleet-schema.js";
import type { Vm } from "../../model/vm.js";
import {
  type Described,
  type Discovery,
  draftFleet,
  type SkippedGuest,
  skip,
  whyNotAdoptable,
} from "../../plan/fleet/discover.js";
import { describeSilence } from "../../plan/state/presence.js";
import { appendTo, type Guest, guestsOf } from "../../plan/state/world.js";
import { observeWorld } from "../observe/world.js";
import type { Runtime } from "../runtime.js";
import { type Session, withSession } from "../session.js";
import { checkOptions } from "./call-options.js";

const READS_AT_ONCE = 16;

/** What `discover` tells its filter of a guest. */
export type DiscoveredGuest = Pick<Vm, "name" | "id" | "driver" | "host" | "state" | "cpus" | "memoryMiB" | "tags">;

/** The options of `cluster.discover`. */
export interface DiscoverOptions extends CallOptions {
  /** The name of the new fleet. */
  name: string;
  /** Chooses the guests to take. By default, all that no fleet has. */
  filter?: ((guest: DiscoveredGuest) => boolean) | undefined;
}

async function describe(session: Session, guest: Guest, copies: number): Promise<Described | SkippedGuest> {
  const reason = whyNotAdoptable(guest, copies);
  if (reason !== undefined) return skip(guest, reason);
  try {
    const description = await session.read(guest.driver, `the description of ${guest.name}`, async (it, context) =>
      it.capabilities?.discovery?.describe(guest, context),
    );
    if (!description)
      return skip(guest, `The driver "${guest.driver}" cannot describe guests. Declare it by hand, with adopt.`);
    return "refused" in description
      ? skip(guest, description.refused.map(({ message }) => message).join(" "))
      : { guest, ...description };
  } catch (error) {
    if (isDroverError(error, "unreachable") || isDroverError(error, "not-found")) return skip(guest, error.message);
    throw error;
  }
}

export async function discover(runtime: Runtime, options: DiscoverOptions): Promise<Discovery> {
  checkOptions("discover", options, { name: vmShape.name, filter: z.optional(callback()) });
  const { name, filter = () => true, signal } = options;
  return withSession(runtime, { fleets: [], readOnly: true, signal }, async (session) => {
    const world = await observeWorld(session);
    const guests = guestsOf(world).filter(({ phase }) => phase !== "retained" && phase !== "remnant");
    const byId = new Map<string, Guest[]>();
    for (const guest of guests) appendTo(byId, `${guest.driver}/${guest.id}`, guest);
    const chosen = guests.filter(({ name, id, driver, host, state, cpus, memoryMiB, tags }) =>
      filter({ name, id, driver, host, state, cpus, memoryMiB, tags: [...tags] }),
    );
    const answers = await mapLimited(chosen, READS_AT_ONCE, (guest) =>
      describe(session, guest, byId.get(`${guest.driver}/${guest.id}`)?.length ?? 0),
    );
    const draft = draftFleet(
      name,
      answers.filter((it) => "guest" in it),
      runtime.drivers.size > 1,
    );

    const warnings = [...session.warnings];
    const silent = [...world.platforms.values()].flatMap((platform) => platform.silent);
    if (silent.length > 0) warnings.push(`Some guests may be missing: ${describeSilence(silent)}.`);
    if (guests.some(({ mark }) => mark?.fleet === name))
      warnings.push(
        `The fleet "${name}" has VMs already, which this one does not list. Join the two, or choose another name.`,
      );
    return { ...draft, skipped: [...answers.filter((it) => "reason" in it), ...draft.skipped], warnings };
  });
}
