import * as z from "zod/mini";
import type { CallOptions } from "../../base/call.js";
import { ValidationError } from "../../base/errors.js";
import { parse } from "../../base/schema.js";
import type { Fleet } from "../../model/fleet.js";
import type { Census } from "../../plan/census.js";
import { planDestroy } from "../../plan/destroy.js";
import { beginWork, carryOut, rehearse } from "../execute/execute.js";
import { survey } from "../observe/world.js";
import type { Result } from "../result.js";
import type { Runtime } from "../runtime.js";
import { withSession } from "../session.js";
import { checkOptions, claimantOf, flag, word } from "./call-options.js";
import { declare } from "./plan-fleet.js";

/** The options of `cluster.destroy`. */
export interface DestroyOptions extends CallOptions {
  /** Deletes only the VMs that carry this token. */
  owner?: string | undefined;
  /** Also deletes the disks that are marked `keep`, and those that earlier deletions kept. */
  deleteKeptDisks?: boolean | undefined;
  dryRun?: boolean | undefined;
}

export async function destroy(runtime: Runtime, fleet: Fleet | string, options: DestroyOptions = {}): Promise<Result> {
  checkOptions("destroy", options, { owner: z.optional(word), deleteKeptDisks: flag, dryRun: flag });
  const declared = typeof fleet === "string" ? undefined : declare(fleet);
  if (declared?.problems.length) throw new ValidationError("The fleet", declared.problems);
  const name = declared?.fleet.name ?? parse(word, fleet, "The fleet's name");
  const { deleteKeptDisks = false, dryRun, signal } = options;
  const owner = claimantOf(options);

  return withSession(runtime, { fleets: [name], readOnly: dryRun, signal }, async (session) => {
    const seen = await survey(session);
    const work = planDestroy(seen.censuses.get(name) as Census, declared?.fleet, { owner, deleteKeptDisks });
    if (dryRun) return rehearse(session, work);
    return carryOut(await beginWork(session, seen, work));
  });
}
