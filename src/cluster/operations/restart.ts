import * as z from "zod/mini";
import type { CallOptions } from "../../base/call.js";
import type { Fleet } from "../../model/fleet.js";
import { nameSelection, restartTaskFor, selectKeys } from "../../plan/restart.js";
import type { FleetState } from "../../plan/world.js";
import { carryOut, rehearse, tasksOf } from "../execute/execute.js";
import { whilePlacing } from "../execute/reserve.js";
import type { Result } from "../result.js";
import type { Runtime } from "../runtime.js";
import { withSession } from "../session.js";
import { beginFleetWork, noteRestart } from "./apply.js";
import { checkOptions, flag, word } from "./call-options.js";
import { declare, planFleet } from "./plan-fleet.js";

/** The options of `cluster.restart`. With neither `group` nor `keys`, the whole fleet restarts. */
export interface RestartOptions extends CallOptions {
  group?: string | undefined;
  keys?: readonly string[] | undefined;
  dryRun?: boolean | undefined;
}

export async function restart(runtime: Runtime, fleet: Fleet, options: RestartOptions = {}): Promise<Result> {
  checkOptions("restart", options, { group: z.optional(word), keys: z.optional(z.array(word)), dryRun: flag });
  const declared = declare(fleet);
  const { name } = declared.fleet;
  const keys = declared.problems.length > 0 ? new Set<string>() : selectKeys(declared.fleet, options);
  const selection = nameSelection(options);
  const scope = { fleets: [name], readOnly: options.dryRun || declared.problems.length > 0, signal: options.signal };

  return withSession(runtime, scope, async (session) => {
    const begun = await whilePlacing(session, async () => {
      let earlier: FleetState["restart"];
      const { seen, work } = await planFleet(session, declared, {
        restart: ({ world }, findings) => {
          const noted = world.fleets.get(name)?.state.restart;
          earlier = noted?.selection === selection ? noted : undefined;
          return (candidate) => (keys.has(candidate.vm.key) ? restartTaskFor(candidate, earlier, findings) : undefined);
        },
      });
      work.plan.blocked = work.plan.blocked.filter(({ key }) => keys.has(key));
      if (options.dryRun) return rehearse(session, work);
      const members = work.members.filter(({ key }) => keys.has(key));
      const generations = members.map(
        ({ uid, guest, record }) => [uid, (guest?.mark ?? record?.mark)?.generation ?? 0] as const,
      );
      if (tasksOf(work).length > 0)
        await noteRestart(session, name, earlier ?? { selection, generations: Object.fromEntries(generations) });
      return beginFleetWork(session, seen, work);
    });
    if ("steps" in begun) return begun;
    const result = await carryOut(begun);
    await noteRestart(session, name, undefined);
    return result;
  });
}
