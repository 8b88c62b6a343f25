import { randomUUID } from "node:crypto";
import * as z from "zod/mini";
import type { WriteOptions } from "../../base/call.js";
import type { Fleet } from "../../model/fleet.js";
import { nameSelection, restartRun, restartTaskFor, selectKeys } from "../../plan/fleet/restart.js";
import { tasksOf } from "../../plan/graph.js";
import { readRehearsal } from "../../plan/review.js";
import { noteRestart } from "../execute/restart-progress.js";
import { type Proposal, perform } from "../execute/run.js";
import type { Result } from "../result.js";
import type { Runtime } from "../runtime.js";
import { withSession } from "../session.js";
import { noteRoundRobin } from "./apply.js";
import { checkOptions, type ReviewOptions, reviewShape, word } from "./call-options.js";
import { declare, planFleet } from "./plan-fleet.js";

/** The options of `cluster.restart`. With neither `group` nor `keys`, the whole fleet restarts. */
export interface RestartOptions extends WriteOptions, ReviewOptions {
  group?: string | undefined;
  keys?: readonly string[] | undefined;
  dryRun?: boolean | undefined;
}

export async function restart(runtime: Runtime, fleet: Fleet, options: RestartOptions = {}): Promise<Result> {
  checkOptions("restart", options, { group: z.optional(word), keys: z.optional(z.array(word)), ...reviewShape });
  const reviewed = readRehearsal(options.plan);
  const declared = declare(fleet);
  const { name } = declared.fleet;
  const keys = declared.problems.length > 0 ? new Set<string>() : selectKeys(declared.fleet, options);
  const selection = nameSelection(options);
  const scope = { fleets: [name], readOnly: options.dryRun || declared.problems.length > 0, signal: options.signal };

  return withSession(runtime, scope, async (session) => {
    const { signal } = session;
    const { restart: noted } = (await runtime.books.fleets.get(name, { signal })) ?? {};
    const earlier = noted?.selection === selection ? noted : undefined;
    const run = restartRun(earlier, await runtime.books.restarted(name).list({ signal }), randomUUID());

    const result = await perform(session, async (): Promise<Proposal> => {
      const { seen, work } = await planFleet(session, declared, {
        restart: { keys, taskFor: (candidate, findings) => restartTaskFor(candidate, run, findings) },
      });
      const begin = async (): Promise<void> => {
        const generations = work.members
          .filter(({ key }) => keys.has(key))
          .map(({ uid, guest, record }) => [uid, (guest?.mark ?? record?.mark)?.generation ?? 0] as const);
        if (!earlier && tasksOf(work).length > 0)
          await noteRestart(session, name, { selection, id: run.id, generations: Object.fromEntries(generations) });
        await noteRoundRobin(session, work);
      };
      return { seen, work, consent: { declared: declared.fleet, reviewed }, begin };
    });
    if (!session.isReadOnly) await noteRestart(session, name, undefined);
    return result;
  });
}
