import { linkSignals } from "../base/wait.js";
import type { RolloutAccount, RolloutJob } from "./job.js";
import { Run } from "./run.js";
import { Scheduler } from "./scheduler.js";

/** Changes the job's items within its budget, and accounts for each. Failures are in the account, never thrown. */
export async function runRollout<T>(job: RolloutJob<T>): Promise<RolloutAccount<T>> {
  const run = new Run(job);
  const link = linkSignals(job.signal);
  try {
    await new Scheduler(run, link.signal).finish();
  } finally {
    link.release();
    // Ends a look at the platform that a timed-out gate has left behind.
    link.abort();
  }
  const outcomes = run.changing.map(({ item, outcome }) => ({ item, ...outcome }));
  const isComplete = run.done === outcomes.length;
  return run.stopped && !isComplete ? { outcomes, stopped: run.stopped } : { outcomes };
}
