import * as z from "zod/mini";
import type { CallOptions, WriteOptions } from "../../base/call.js";
import { DroverError } from "../../base/errors.js";
import { fields, parse } from "../../base/schema.js";
import { suggest } from "../../base/text.js";
import { planDestroy } from "../../plan/fleet/destroy.js";
import { type AllowDataLoss, allowDataLossSchema } from "../../plan/permission.js";
import { readRehearsal } from "../../plan/review.js";
import { byKeyOrder, type Census } from "../../plan/state/census.js";
import { isCopy, isMarked, type Presence } from "../../plan/state/presence.js";
import { guestsOf } from "../../plan/state/world.js";
import { memberOf } from "../../plan/task.js";
import { perform } from "../execute/run.js";
import { planAssessedRemovals } from "../observe/removals.js";
import { keptDisksOf } from "../observe/views.js";
import { observeWorld, survey } from "../observe/world.js";
import type { KeptDisk, Result } from "../result.js";
import type { Runtime } from "../runtime.js";
import { withSession } from "../session.js";
import { checkOptions, type ReviewOptions, reviewShape, word } from "./call-options.js";

/** A kept disk, and the fleet whose VM left it. */
export interface FleetKeptDisk extends KeptDisk {
  fleet: string;
}

/** The options of `cluster.keptDisks`. */
export interface KeptDisksOptions extends CallOptions {
  /** By default, every fleet. */
  fleet?: string | undefined;
}

/** The options of `cluster.deleteKeptDisk`. */
export interface DeleteKeptDiskOptions extends WriteOptions, ReviewOptions {
  dryRun?: boolean | undefined;
  /** Needed only if the platform would lose more than the disk and its snapshots. */
  allowDataLoss?: AllowDataLoss | undefined;
}

export async function keptDisks(runtime: Runtime, options: KeptDisksOptions = {}): Promise<FleetKeptDisk[]> {
  checkOptions("keptDisks", options, { fleet: z.optional(word) });
  const scope = { fleets: [], readOnly: true, needsAddresses: () => false, signal: options.signal };
  const guests = guestsOf(await withSession(runtime, scope, observeWorld)).filter(isMarked);
  return guests
    .filter((guest) => !isCopy(guest) && guest.mark.fleet === (options.fleet ?? guest.mark.fleet))
    .flatMap((guest) => keptDisksOf(memberOf(guest, undefined)).map((disk) => ({ fleet: guest.mark.fleet, ...disk })))
    .sort((a, b) => byKeyOrder(a.fleet, b.fleet) || byKeyOrder(a.key, b.key));
}

/** What is left of the VM that kept the disk, and the disk's name. Its id tells two of one name apart. */
function findKeeper(census: Census, key: string, disk: string): { presence: Presence; name: string } {
  const all = [...census.byKey, ...census.superseded].flatMap(([its, presence]) => (its === key ? [presence] : []));
  const disksIn = (status: "present" | "retained") =>
    all.flatMap((presence) =>
      presence.status === status ? presence.guest.disks.map(({ name, id }) => ({ presence, name, id })) : [],
    );
  const [found, second] = disksIn("retained").filter(({ name, id }) => name === disk || id === disk);
  if (found && !second) return found;
  const details = { vm: key };
  if (second)
    throw new DroverError("conflict", `${key} has left several disks "${disk}". Give the id of one.`, details);
  if (disksIn("present").some(({ name }) => name === disk)) {
    const message = `The disk "${disk}" is in use by ${key}. Apply it with keep: false, and then remove it from the fleet.`;
    throw new DroverError("conflict", message, details);
  }
  const [doubt = census.doubt] = all.flatMap((presence) => ("reason" in presence ? [presence.reason] : []));
  if (doubt !== undefined)
    throw new DroverError("blocked", `The disks of ${key} cannot be seen now. ${doubt}`, details);
  const choices = disksIn("retained").map(({ name }) => name);
  const hint = choices.length > 0 ? suggest(disk, choices) : "keptDisks() lists those that there are.";
  throw new DroverError(
    "not-found",
    `The fleet "${census.fleet}" has no kept disk "${disk}" of ${key}. ${hint}`,
    details,
  );
}

export async function deleteKeptDisk(
  runtime: Runtime,
  fleet: string,
  key: string,
  disk: string,
  options: DeleteKeptDiskOptions = {},
): Promise<Result> {
  checkOptions("deleteKeptDisk", options, { ...reviewShape, allowDataLoss: z.optional(allowDataLossSchema) });
  parse(fields({ fleet: word, key: word, disk: word }), { fleet, key, disk }, "The call to deleteKeptDisk");
  const { dryRun, signal, allowDataLoss: given = false } = options;
  return withSession(runtime, { fleets: [fleet], readOnly: dryRun, signal }, (session) =>
    perform(
      session,
      async () => {
        const seen = await survey(session);
        const census = seen.censuses.get(fleet) as Census;
        // A kept disk has no record, so any host that is silent may hold it.
        const isWhole = census.wholeOn.length === seen.world.platforms.size;
        const doubt = isWhole ? undefined : "A host does not answer.";
        const { presence, name } = findKeeper({ ...census, doubt }, key, disk);
        const removals = await planAssessedRemovals(session, [[key, presence]], {
          owner: undefined,
          deleteKeptDisks: [name],
        });
        const work = planDestroy({ ...census, doubt: undefined }, undefined, removals);
        const allowDataLoss = given === true || [...(given || []), { key, disks: [name], snapshots: true }];
        return { seen, work, consent: { allowDataLoss, reviewed: readRehearsal(options.plan) } };
      },
      { places: false },
    ),
  );
}
