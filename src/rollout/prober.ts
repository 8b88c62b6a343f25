import { abortError, DroverError } from "../base/errors.js";
import { formatDuration } from "../base/units.js";
import { linkSignals } from "../base/wait.js";
import type { Run } from "./run.js";

/**
 * One sequence of probes and pauses, which ends when its signal fires. Making an AbortSignal, or listening to one,
 * costs far more than a quick probe, so this listens once and its probes share a signal until that fires.
 */
export class Prober<T> {
  private link = linkSignals();
  private ended: DroverError | undefined;
  private interrupt: (error: DroverError) => void = () => {};

  constructor(
    private readonly run: Run<T>,
    private readonly signal: AbortSignal,
  ) {
    if (signal.aborted) this.end();
    else signal.addEventListener("abort", this.end);
  }

  get isEnded(): boolean {
    return this.ended !== undefined;
  }

  /** Whatever `health` gives within its deadline, or `true` if there is none. */
  ask(item: T): Promise<unknown> {
    const { health, clock } = this.run.job;
    if (this.ended) return Promise.reject(this.ended);
    if (!health) return Promise.resolve(true);
    return new Promise((resolve, reject) => {
      const answer = Promise.resolve(health(item, { signal: this.link.signal }));
      const cancel = clock.setTimer(this.run.timings.probeTimeoutMs, this.timeOut);
      const fail = (error: unknown): void => {
        cancel();
        reject(error);
      };
      this.interrupt = fail;
      if (this.ended) fail(this.ended);
      answer.then((value) => {
        cancel();
        resolve(value);
      }, fail);
    });
  }

  pause(ms: number): Promise<void> {
    if (this.ended) return Promise.reject(this.ended);
    return new Promise((resolve, reject) => {
      const cancel = this.run.job.clock.setTimer(ms, resolve);
      this.interrupt = (error) => {
        cancel();
        reject(error);
      };
    });
  }

  release(): void {
    this.signal.removeEventListener("abort", this.end);
  }

  private readonly end = (): void => {
    this.ended = abortError(this.signal);
    this.interrupt(this.ended);
    this.link.abort(this.ended);
  };

  private readonly timeOut = (): void => {
    const waited = formatDuration(this.run.timings.probeTimeoutMs);
    const error = new DroverError("timeout", `The health check gave no answer in ${waited}.`);
    this.interrupt(error);
    this.link.abort(error);
    this.link = linkSignals();
  };
}
