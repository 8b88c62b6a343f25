import { mapLimited } from "../../base/concurrency.js";
import { abortError, DroverError, isDroverError, messageOf } from "../../base/errors.js";
import { renewSummaries } from "../../identity/summary.js";
import { isPending, restingOn } from "../../model/pending.js";
import { tasksOf, type Work, type WorkNode } from "../../plan/graph.js";
import { type Consent, guard } from "../../plan/guard.js";
import type { Survey } from "../observe/world.js";
import { ApplyError, type Result } from "../result.js";
import { fleetLock, type Session } from "../session.js";
import { runGraph } from "./graph.js";
import { welcomeBack } from "./outages.js";
import { Progress } from "./progress.js";
import { reserveFor, whilePlacing, withdrawReservations } from "./reserve.js";
import { type Contested, reclaim } from "./restore-claims.js";
import { runGroupRollout } from "./rollout.js";
import { noteKeys, syncStore } from "./sync.js";
import { type Executing, recordSettled, updateMark } from "./writes.js";

const REFRESHES_AT_ONCE = 8;
const MOVES_PER_HOST = 2;

/** What an operation means to do, and the look that it decided from. */
export interface Proposal {
  seen: Survey;
  work: Work;
  /** Without it, nothing may be lost. */
  consent?: Consent;
  /** The operation's own first writes, such as a cordon. It may throw to refuse the work. */
  begin?(): Promise<void>;
}

export interface RunOptions {
  /** The most migrations that one host sends and receives at once. */
  movesPerHost?: number | undefined;
  /** With `false`, the work takes no room and no id, so other runners may choose hosts while it is planned. */
  places?: boolean;
}

interface Execution {
  seen: Survey;
  work: Work;
  executing: Executing;
  progress: Progress;
  contested: Contested[];
}

/** Makes the first writes, to the store alone: it learns the marks, and other runners the room that the work takes. */
async function begin(session: Session, proposal: Proposal): Promise<Execution> {
  const { seen, work } = proposal;
  await proposal.begin?.();
  const { storeId, contested } = await syncStore(session, seen, work);
  const executing = await reserveFor(session, storeId, seen.world, tasksOf(work));
  const progress = new Progress(work, session.runtime.events);
  session.runtime.events.emit("plan", work.plan);
  return { seen, work, executing, progress, contested };
}

/** Whether the node succeeded. */
async function runNode({ executing, progress }: Execution, { rollout }: WorkNode): Promise<boolean> {
  if (!rollout) return true;
  const { signal } = executing.session;
  const stop = signal.aborted
    ? { reason: "aborted" as const, error: abortError(signal) }
    : await runGroupRollout(executing, rollout, progress).catch((cause: unknown) => ({
        reason: "callback" as const,
        error: isDroverError(cause) ? cause : new DroverError("apply-failed", messageOf(cause), { cause }),
      }));
  if (stop) progress.stop(rollout, stop);
  return !stop;
}

async function refreshMarks({ work, executing, progress }: Execution): Promise<void> {
  await mapLimited(work.refreshes, REFRESHES_AT_ONCE, async ({ member, mark, isHandover }) => {
    if (executing.session.signal.aborted) return;
    try {
      const guest = await updateMark(executing, member, (have) => {
        if (isHandover) return { ...have.mark, owner: mark.owner, stack: mark.stack, coOwners: mark.coOwners };
        return isPending(have.mark) || have.phase !== "settled" ? undefined : restingOn(mark, have.host);
      });
      await recordSettled(executing.session, member, guest);
    } catch (error) {
      progress.warnings.push(
        `The rules in the mark of ${member.key} are out of date until the next apply: ${messageOf(error)}`,
      );
    }
  });
}

/** The result of a dry run: every step skipped, and nothing written. */
export function rehearse(session: Session, work: Work): Result {
  const progress = new Progress(work, session.runtime.events);
  progress.warnings.push(...session.warnings);
  return progress.result();
}

/**
 * The one way from a plan to the platform: guard, sync, reserve, run, conclude. `propose` observes and plans, while no
 * other runner chooses hosts. A read-only session gets a dry run. Work that falls short rejects with an `ApplyError`.
 */
export async function perform(
  session: Session,
  propose: () => Promise<Proposal>,
  { movesPerHost = MOVES_PER_HOST, places = true }: RunOptions = {},
): Promise<Result> {
  const prepare = async (): Promise<Execution | Result> => {
    const proposal = await propose();
    const { seen, work, consent } = proposal;
    // A dry run is how a caller learns which losses to allow.
    guard(work, seen.world, { ...consent, ...(session.isReadOnly && { allowDataLoss: true }) });
    return session.isReadOnly ? rehearse(session, work) : begin(session, proposal);
  };
  const execution = await (places ? whilePlacing(session, prepare) : prepare());
  if ("steps" in execution) return execution;

  const { seen, work, progress } = execution;
  const { journal } = session.runtime;
  const [lock] = session.fleets.map(fleetLock);
  await journal?.beginSteps(work.plan.steps, lock, session.signal);
  progress.warnings.push(...(await welcomeBack(session, seen)));
  const perDriver = (name: string): number => session.runtime.driver(name).traits.concurrency;
  await runGraph(work.nodes, { perHost: movesPerHost, perDriver }, (node) => runNode(execution, node));
  await refreshMarks(execution);
  progress.warnings.push(...(await reclaim(session, execution.contested, work.members)));
  // A reservation that is left behind lapses with the fleet's lock, and the next run lists the keys again.
  await withdrawReservations(session).catch(() => {});
  await noteKeys(session, tasksOf(work), work.members).catch(() => {});
  // Without a summary the next run only reads more.
  await renewSummaries(session.runtime.store, { signal: session.signal }).catch(() => {});
  progress.warnings.push(...session.warnings);
  session.warnings.clear();
  // The entry ends while the lock is held, or a reader would take the runner for dead.
  try {
    const result = progress.conclude();
    await journal?.endSteps(work.plan.steps, result.steps, session.signal);
    return result;
  } catch (error) {
    if (error instanceof ApplyError)
      await journal?.endSteps(work.plan.steps, error.result.steps, session.signal, error);
    throw error;
  }
}
