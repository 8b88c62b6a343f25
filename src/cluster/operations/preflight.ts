import { pause } from "../../base/pause.js";
import type { DesiredFleet } from "../../model/desired.js";
import { guestsOn } from "../../plan/hosts/drain.js";
import { planUnfinished } from "../../plan/hosts/recover.js";
import { Roster } from "../../plan/hosts/roster.js";
import { planWaves, type WaveOutline } from "../../plan/hosts/waves.js";
import { type Proposal, perform, rehearse } from "../execute/run.js";
import { survey } from "../observe/world.js";
import type { Result } from "../result.js";
import type { Runtime } from "../runtime.js";
import type { Session } from "../session.js";
import { assertAnswering } from "./cordon.js";
import { fleetsOn } from "./drain.js";
import { askMobility, requireFleets, withFleetsFound } from "./host-operation.js";
import type { MaintainOptions } from "./host-types.js";

export interface Preflight {
  /** The result of finishing the moves that were cut off, if there were any. */
  repairs: Result | undefined;
  /** Each with the dry run of its drain. */
  waves: (WaveOutline & { rehearsal: Result })[];
}

type Options = MaintainOptions & { declared: readonly DesiredFleet[] };

async function underLocks(session: Session, hosts: readonly string[], options: Options): Promise<Preflight> {
  const { declared, atOnce = 1, unmovable = "refuse", relaxSpread = false } = options;
  const look = async (): Promise<Proposal & { roster: Roster }> => {
    const seen = await survey(session);
    assertAnswering("maintain", hosts, seen.world);
    requireFleets(session, await fleetsOn(hosts, seen.world, session));
    const roster = new Roster(seen.world, seen.censuses, declared);
    return { seen, roster, work: planUnfinished(roster) };
  };
  const first = await look();
  const repairs = first.work.nodes.length > 0 ? await perform(session, look) : undefined;
  const { roster } = repairs ? await look() : first;
  await askMobility(
    session,
    roster,
    guestsOn(roster.world, hosts).filter((guest) => roster.memberOf(guest)),
  );

  const waves: Preflight["waves"] = [];
  const { placement } = session.runtime.settings;
  for (const { drain, ...wave } of planWaves(roster, { hosts, atOnce, unmovable, relaxSpread, placement })) {
    // Each wave would list every VM again.
    waves.push({
      ...wave,
      rehearsal: rehearse(session, { ...drain, members: waves.length === 0 ? drain.members : [] }),
    });
    await pause();
  }
  return { repairs, waves };
}

/** Checks every host before the first is touched. It holds the fleets' locks, so as not to judge an apply halfway. */
export function preflight(runtime: Runtime, hosts: readonly string[], options: Options): Promise<Preflight> {
  const scope = { fleets: [], readOnly: options.dryRun, signal: options.signal };
  return withFleetsFound(runtime, scope, (session) => underLocks(session, hosts, options));
}
