import { setImmediate } from "node:timers/promises";
import type { Clock } from "../../../base/clock.js";
import { DroverError, throwIfAborted } from "../../../base/errors.js";
import { linkSignals, untilAborted } from "../../../base/wait.js";

interface Caller<Key, Answer> {
  keys: readonly Key[];
  clock: Clock;
  isDue: boolean;
  resolve(answer: Answer): void;
  reject(error: unknown): void;
  /** Set while a read is under way for this caller. */
  onLeave?(): void;
}

interface Waiting {
  clock: Clock;
  signal: AbortSignal;
}

const SHORTEST_PAUSE_MS = 200;

/** Answers all who are waiting with one read. That read always starts after they asked, so it is never stale. */
export class Watch<Key, Answer> {
  private readonly waiting = new Set<Caller<Key, Answer>>();
  private isReading = false;
  private lastReadMs = 0;

  constructor(
    private readonly read: (keys: Key[], waiting: Waiting) => Promise<Answer>,
    private readonly longestPauseMs: number,
  ) {}

  /** Joins the next read, which starts within `patienceMs` or when the one under way has ended. */
  async look(keys: readonly Key[], { clock, signal }: Waiting, patienceMs = 0): Promise<Answer> {
    throwIfAborted(signal);
    let leave = (): void => undefined;
    const answer = new Promise<Answer>((resolve, reject) => {
      const caller: Caller<Key, Answer> = { keys, clock, isDue: false, resolve, reject };
      const fallDue = (): void => {
        caller.isDue = true;
        void this.serve();
      };
      this.waiting.add(caller);
      const cancel = patienceMs > 0 ? clock.setTimer(patienceMs, fallDue) : queueMicrotask(fallDue);
      leave = () => {
        cancel?.();
        this.waiting.delete(caller);
        caller.onLeave?.();
      };
    });
    return untilAborted(answer, signal).finally(leave);
  }

  /** Looks until `judge` gives something: often at first, since most tasks are short, and then less so. */
  async until<T>(keys: readonly Key[], waiting: Waiting, judge: (answer: Answer) => T | undefined): Promise<T> {
    const began = waiting.clock.now();
    for (;;) {
      // A cloud that is slow to list is not asked without a break.
      const pauseMs = Math.max((waiting.clock.now() - began) / 8, 2 * this.lastReadMs, SHORTEST_PAUSE_MS);
      const verdict = judge(await this.look(keys, waiting, Math.min(pauseMs, this.longestPauseMs)));
      if (verdict !== undefined) return verdict;
    }
  }

  /** Rejects all who wait for a read that has not begun. */
  close(): void {
    for (const { reject } of this.waiting) reject(new DroverError("closed", "The driver was closed during a wait."));
    this.waiting.clear();
  }

  private async serve(): Promise<void> {
    const callers = [...this.waiting];
    const due = callers.find(({ isDue }) => isDue);
    if (this.isReading || !due) return;
    this.waiting.clear();
    this.isReading = true;
    const { signal, abort } = linkSignals();
    const began = due.clock.now();
    let interested = callers.length;
    for (const caller of callers) caller.onLeave = () => --interested === 0 && abort();
    try {
      const keys = callers.flatMap((caller) => caller.keys);
      const answer = await this.read(keys, { clock: due.clock, signal });
      for (const { resolve } of callers) resolve(answer);
    } catch (error) {
      for (const { reject } of callers) reject(error);
    }
    this.lastReadMs = due.clock.now() - began;
    // Those who go on waiting ask again first, or two sets of waiters would take turns for ever.
    await setImmediate();
    this.isReading = false;
    void this.serve();
  }
}
