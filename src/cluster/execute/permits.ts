import { abortError } from "../../base/errors.js";

interface Waiter {
  signal: AbortSignal;
  grant(): void;
  refuse(error: unknown): void;
}

/** Holds one driver to its `concurrency`, over all of a cluster's operations. */
export class Permits {
  // A VM that has been written to goes first, so that work is finished before more is begun.
  private readonly returning = new Set<Waiter>();
  private readonly arriving = new Set<Waiter>();
  private readonly watched = new WeakSet<AbortSignal>();

  constructor(private free: number) {}

  async during<T>(signal: AbortSignal, isReturning: boolean, work: () => Promise<T>): Promise<T> {
    if (this.free > 0) this.free--;
    else await this.wait(signal, isReturning ? this.returning : this.arriving);
    try {
      return await work();
    } finally {
      this.handOn();
    }
  }

  private wait(signal: AbortSignal, queue: Set<Waiter>): Promise<void> {
    if (signal.aborted) return Promise.reject(abortError(signal));
    // One listener for all who share a signal, since each further one costs time in proportion to their number.
    if (!this.watched.has(signal)) signal.addEventListener("abort", () => this.dismiss(signal), { once: true });
    this.watched.add(signal);
    return new Promise((grant, refuse) => queue.add({ signal, grant, refuse }));
  }

  private dismiss(signal: AbortSignal): void {
    for (const queue of [this.returning, this.arriving]) {
      for (const waiter of queue)
        if (waiter.signal === signal && queue.delete(waiter)) waiter.refuse(abortError(signal));
    }
  }

  private handOn(): void {
    const queue = this.returning.size > 0 ? this.returning : this.arriving;
    const [next] = queue;
    if (next && queue.delete(next)) next.grant();
    else this.free++;
  }
}
