import * as z from "zod/mini";
import type { WriteOptions } from "../../base/call.js";
import { ValidationError } from "../../base/errors.js";
import { parse } from "../../base/schema.js";
import type { Fleet } from "../../model/fleet.js";
import { declaredKeep, planDestroy } from "../../plan/fleet/destroy.js";
import type { Plan } from "../../plan/plan.js";
import { readRehearsal } from "../../plan/review.js";
import type { Census } from "../../plan/state/census.js";
import { type Proposal, perform } from "../execute/run.js";
import { planAssessedRemovals } from "../observe/removals.js";
import { survey } from "../observe/world.js";
import type { Result } from "../result.js";
import type { Runtime } from "../runtime.js";
import { type Session, withSession } from "../session.js";
import { checkOptions, claimantOf, flag, reviewShape, word } from "./call-options.js";
import { declare } from "./plan-fleet.js";

/** The options of `cluster.destroy`. */
export interface DestroyOptions extends WriteOptions {
  /** Deletes only the VMs that carry this token. */
  owner?: string | undefined;
  /** Also deletes the disks that are marked `keep`, and those that earlier deletions kept. */
  deleteKeptDisks?: boolean | undefined;
  dryRun?: boolean | undefined;
  /** The result of a dry run that was reviewed. Anything more than its steps is refused. */
  plan?: Pick<Plan, "steps"> | undefined;
}

export async function destroy(runtime: Runtime, fleet: Fleet | string, options: DestroyOptions = {}): Promise<Result> {
  checkOptions("destroy", options, {
    owner: z.optional(word),
    deleteKeptDisks: flag,
    ...reviewShape,
  });
  const reviewed = readRehearsal(options.plan);
  const declared = typeof fleet === "string" ? undefined : declare(fleet);
  if (declared?.problems.length) throw new ValidationError("The fleet", declared.problems);
  const name = declared?.fleet.name ?? parse(word, fleet, "The fleet's name");
  const { deleteKeptDisks = false, dryRun, signal } = options;
  const owner = claimantOf(options);

  const propose = async (session: Session): Promise<Proposal> => {
    const seen = await survey(session);
    const census = seen.censuses.get(name) as Census;
    const rules = { owner, deleteKeptDisks, declaredKeep: declaredKeep(declared?.fleet) };
    const removals = await planAssessedRemovals(session, [...census.byKey, ...census.superseded], rules);
    const work = planDestroy(census, declared?.fleet, removals);
    // The call is its own permission.
    const consent = { declared: declared?.fleet, allowDataLoss: true, reviewed };
    return { seen, work, consent };
  };
  return withSession(runtime, { fleets: [name], readOnly: dryRun, signal }, (session) =>
    perform(session, () => propose(session), { places: false }),
  );
}
