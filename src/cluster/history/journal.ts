import { hostname, userInfo } from "node:os";
import type { Clock } from "../../base/clock.js";
import { isDroverError, messageOf } from "../../base/errors.js";
import { withDeadline } from "../../base/wait.js";
import type { Step } from "../../plan/plan.js";
import type { Books } from "../books.js";
import type { StepResult } from "../result.js";
import { keepSteps, MOST_ENTRIES, type StoredEntry } from "./entry.js";

const WRITE_TIMEOUT_MS = 5000;
// A call that is cut off, by its signal or by the store, is hardly kept waiting by a store that hangs.
const LAST_WRITE_TIMEOUT_MS = 300;

/** What a call is about, as far as its arguments say. */
export interface Subject {
  operation: string;
  fleet?: unknown;
  key?: unknown;
  hosts?: unknown;
  /** It changes something even without steps, as a cordon does. */
  isAlwaysLogged?: boolean;
  /** It goes on between its runs of steps, under this lock. */
  lock?: string;
}

function whoAmI(): string {
  try {
    return `${userInfo().username}@${hostname()}`;
  } catch {
    // A container's user may have no name.
    return `${process.getuid?.()}@${hostname()}`;
  }
}

const texts = (value: unknown): string[] => [value].flat().filter((it) => typeof it === "string");

/** One call's entry in the history. It is written before the first step, so that a kill leaves it. It never throws. */
export class Journal {
  /** Why the entry is missing or out of date, if it is. */
  warning: string | undefined;
  private readonly startedAt: string;
  private readonly steps = new Map<readonly Step[], readonly (Step & Partial<StepResult>)[]>();
  private id: number | undefined;
  private isBegun = false;
  private written: Partial<StoredEntry> | undefined;
  private queue: Promise<void> = Promise.resolve();

  constructor(
    private readonly store: { books: Books; clock: Clock },
    private readonly subject: Subject,
    private readonly call: { note: string | undefined; signal: AbortSignal | undefined },
  ) {
    this.startedAt = new Date(store.clock.now()).toISOString();
  }

  /** `lock` is one that the runner holds until `endSteps`. */
  async beginSteps(steps: readonly Step[], lock: string | undefined, signal: AbortSignal): Promise<void> {
    if (steps.length === 0 && !this.subject.isAlwaysLogged) return;
    this.isBegun = true;
    this.steps.set(steps, steps);
    const name = this.subject.lock ?? lock;
    await this.write({ outcome: "running", lock: name ? { name, heldAt: this.store.clock.now() } : undefined }, signal);
  }

  async endSteps(
    steps: readonly Step[],
    results: readonly StepResult[],
    signal: AbortSignal,
    error?: unknown,
  ): Promise<void> {
    if (!this.steps.has(steps)) return;
    this.steps.set(steps, results);
    await this.write(this.subject.lock ? { ...this.written } : this.endingOf(error), signal);
  }

  /** A call that was refused before it began leaves no entry. */
  async end(error?: unknown): Promise<void> {
    if (!this.isBegun && (error !== undefined || !this.subject.isAlwaysLogged)) return;
    const ending = this.endingOf(error);
    if (ending.outcome !== this.written?.outcome || ending.errorCode !== this.written?.errorCode)
      await this.write(ending);
  }

  private endingOf(error: unknown): Partial<StoredEntry> {
    const hasFailed = error !== undefined || [...this.steps.values()].some((steps) => steps.some((it) => it.error));
    const endedAt = new Date(this.store.clock.now()).toISOString();
    return { endedAt, outcome: hasFailed ? "failed" : "done", ...(isDroverError(error) && { errorCode: error.code }) };
  }

  private entryWith(id: number, state: Partial<StoredEntry>): StoredEntry {
    const { operation, fleet, key, hosts } = this.subject;
    const steps = [...this.steps.values()].flat();
    return {
      id,
      operation,
      who: whoAmI(),
      note: this.call.note ?? null,
      fleets: [...new Set([...texts(Object(fleet).name ?? fleet), ...steps.map((step) => step.fleet)])],
      hosts: texts(hosts),
      key: texts(key)[0] ?? null,
      startedAt: this.startedAt,
      endedAt: null,
      outcome: "running",
      ...state,
      ...keepSteps(steps),
    };
  }

  /** Entries take turns in a fixed number of records, so the log is bounded without ever being listed or pruned. */
  private write(state: Partial<StoredEntry>, signal = this.call.signal): Promise<void> {
    const { books, clock } = this.store;
    const isCutOff = signal?.aborted || state.errorCode === "lease-lost" || state.errorCode === "store-failed";
    const wait = isCutOff ? { timeoutMs: LAST_WRITE_TIMEOUT_MS } : { timeoutMs: WRITE_TIMEOUT_MS, signal };
    const deadline = { clock, what: "the store", ...wait };
    const store = async (signal: AbortSignal): Promise<void> => {
      this.id ??= await books.historyCount.update("count", (count = 0) => count + 1, { signal });
      const entry = this.entryWith(this.id, state);
      const replace = (current: StoredEntry | undefined): StoredEntry =>
        current && current.id > entry.id ? current : entry;
      await books.history.update(String(entry.id % MOST_ENTRIES), replace, { signal });
      [this.written, this.warning] = [state, undefined];
    };
    this.queue = this.queue
      .then(() => withDeadline(deadline, store))
      .catch((error: unknown) => {
        this.warning = `This operation is not wholly in the history. ${messageOf(error)}`;
      });
    return this.queue;
  }
}
