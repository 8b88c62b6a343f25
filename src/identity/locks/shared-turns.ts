import type { Clock } from "../../base/clock.js";
import { abortError } from "../../base/errors.js";
import { shared } from "../../base/signals.js";
import { linkSignals } from "../../base/wait.js";
import type { HeldLock, Locks } from "./locks.js";

/** Runs `work` under one lock, after the work that was given earlier. */
export type SharedTurns = <T>(signal: AbortSignal | undefined, work: (lock: HeldLock) => Promise<T>) => Promise<T>;

interface Job {
  signal: AbortSignal | undefined;
  /** Never rejects. Resolves with the function that tells the caller the outcome. */
  run(lock: HeldLock): Promise<() => void>;
  reject(error: unknown): void;
}

const LONGEST_TURN_MS = 1000;

/**
 * Handing a lock to another runner costs far more than a short job does, so the jobs that wait here share a turn for as
 * long as is fair. The lock's timeout then also counts only the wait for other runners.
 */
export function sharedTurns(locks: Locks, name: string, clock: Clock): SharedTurns {
  const jobs: Job[] = [];
  let isWorking = false;

  /** Passes over aborted jobs, whose callers have left and would not wait for the lock's release. */
  function nextJob(): Job | undefined {
    for (let job = jobs.shift(); job; job = jobs.shift()) {
      if (!job.signal?.aborted) return job;
      job.reject(abortError(job.signal));
    }
    return undefined;
  }

  async function takeTurn(first: Job): Promise<void> {
    let tell: (() => void) | undefined;
    const work = async (lock: HeldLock): Promise<void> => {
      const begunAt = clock.now();
      tell = await first.run(lock);
      while (!lock.signal.aborted && Math.abs(clock.now() - begunAt) < LONGEST_TURN_MS) {
        const job = nextJob();
        if (!job) return;
        tell();
        tell = await job.run(lock);
      }
    };
    const wait = linkSignals(shared(first.signal));
    const enter = (lock: HeldLock): Promise<void> => {
      // From here on, the first job's signal must end only that job.
      wait.release();
      return work(lock);
    };
    await locks.withLock(name, enter, { signal: wait.signal }).catch((error: unknown) => tell ?? first.reject(error));
    wait.release();
    // The last caller hears only now, so that a program which then exits leaves no lock behind.
    tell?.();
  }

  async function workOff(): Promise<void> {
    isWorking = true;
    for (let job = nextJob(); job; job = nextJob()) await takeTurn(job);
    isWorking = false;
  }

  return (signal, work) =>
    new Promise((resolve, reject) => {
      async function run({ assertHeld, signal: lost }: HeldLock): Promise<() => void> {
        const link = linkSignals(lost, shared(signal));
        const outcome = work({ assertHeld, signal: link.signal });
        await outcome.catch(() => undefined);
        link.release();
        return () => resolve(outcome);
      }
      jobs.push({ signal, run, reject });
      if (!isWorking) void workOff();
    });
}
